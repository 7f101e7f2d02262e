import math
from itertools import product

import numpy as np
import pytest
from scipy import signal, sparse, special

from compiler.frontend import parse
from compiler.library import operators
from tuner.reference import evaluate

OPERATORS = operators()
# Small, and unlike each other, so that two axes cannot be swapped unnoticed.
SIZES = {
    "B": 2,
    "C": 3,
    "D": 4,
    "G": 2,
    "H": 9,
    "K": 5,
    "L": 6,
    "M": 7,
    "N": 2,
    "Q": 2,
    "R": 3,
    "S": 4,
    "V": 9,
    "W": 11,
}
SIZES |= {"P": 1, "T": 2, "NNZ": 12, "epsilon": 0.25, "low": -1.0, "high": 2.0}
OWN_SIZES = {"conv1d": {"D": 2}, "conv2d_dilated": {"D": 2}, "embedding_bag": {"N": 12}, "histogram": {"N": 90, "B": 5}}
OWN_SIZES |= {name: {"T": 8} for name in ("iir_filter", "lstm", "selective_scan")}
SIZES |= {"Z": 90, "ZA": 100, "ZB": 120, "ZX": 110, "ZY": 130, "SA": 50, "SB": 70, "SHIFT": 8, "LOW": 20, "HIGH": 200}


def windows(x, taps, dilation=1, fill=0):
    """Axes: batch, positions, channel, taps. Padded by 1, with a stride of 2."""
    x = np.pad(x, [(0, 0), *[(1, 1)] * len(taps), (0, 0)], constant_values=fill)
    spans = [(n - 1) * dilation + 1 for n in taps]
    view = np.lib.stride_tricks.sliding_window_view(x, spans, range(1, 1 + len(taps)))
    return view[:, *[np.s_[::2]] * len(taps), :, *[np.s_[::dilation]] * len(taps)]


def conv(x, f, dilation=1):
    return np.tensordot(windows(x, f.shape[:-2], dilation), np.moveaxis(f, -2, 0), f.ndim - 1)


def transposed_conv(x, f):
    (n, height, width, _), (rows, columns, _, k) = x.shape, f.shape
    full = np.zeros((n, 2 * height - 2 + rows, 2 * width - 2 + columns, k))
    for r, s in product(range(rows), range(columns)):
        full[:, r : r + 2 * height : 2, s : s + 2 * width : 2] += x @ f[r, s]
    return full[:, 1:-1, 1:-1]


def softmax(x):
    return np.exp(x) / np.exp(x).sum(-1, keepdims=True)


def gelu(x):
    return x * (1 + np.vectorize(math.erf)(x / 2**0.5)) / 2


def requantised(total, scale=2**31):
    return np.clip(np.floor(np.floor(total * (scale / 2**31) + 0.5) / 2**8 + 0.5) + 130, 0, 255)


def lstm(xs, w, u, bias):
    h = cell = np.zeros((xs.shape[1], u.shape[1]))
    for x in xs:
        i, f, g, o = np.split(x @ w.T + h @ u.T + bias, 4, -1)
        cell = special.expit(f) * cell + special.expit(i) * np.tanh(g)
        yield (h := special.expit(o) * np.tanh(cell))


def selective_scan(x, delta, a, into, out):
    """In closed form: what step `s` added has decayed by the deltas since."""
    since = delta.cumsum(1)[:, :, None] - delta.cumsum(1)[:, None]
    decay = np.exp(since[..., None] * a) * np.tri(x.shape[1])[..., None, None]
    return np.einsum("btsdn,bsd,bsn,btn->btd", decay, delta * x, into, out)


def compressed_rows(values, columns, starts, width):
    return sparse.csr_array((values, columns.clip(0, width - 1), starts), (len(starts) - 1, width))


EXPECTED = {
    "argmax": lambda x: x.argmax(1),
    "attention": lambda q, k, v: softmax(q @ k.mT / 2) @ v,
    "avg_pool2d": lambda x: windows(x, (3, 4)).mean((-1, -2)),
    "batch_flatten": lambda x: x.reshape(2, -1),
    "batch_flatten_u8": lambda x: x.reshape(2, -1),
    "batch_matmul": np.matmul,
    "batch_matmul_transposed": lambda a, b: a @ b.mT,
    "bias_gelu": lambda x, b: gelu(x + b),
    "blur": lambda x: np.lib.stride_tricks.sliding_window_view(x, (3, 3)).mean((2, 3)),
    "causal_attention": lambda q, k, v: softmax(np.where(np.tri(6), q @ k.mT / 2, -np.inf)) @ v,
    "conv1d": lambda x, f: conv(x, f, 2),
    "conv2d": conv,
    "conv2d_bias_relu": lambda x, f, b: np.maximum(conv(x, f) + b, 0),
    "conv2d_depthwise": lambda x, f: np.einsum("nhwcrs,rsc->nhwc", windows(x, (3, 4)), f),
    "conv2d_dilated": lambda x, f: conv(x, f, 2),
    "conv2d_grouped": lambda x, f: np.concatenate([*map(conv, np.split(x, 2, -1), np.split(f, 2, -1))], -1),
    "conv2d_nchw": lambda x, f: conv(x.transpose(0, 2, 3, 1), f.transpose(2, 3, 1, 0)).transpose(0, 3, 1, 2),
    "conv2d_transposed": transposed_conv,
    "conv3d": conv,
    "dense": lambda x, w, b: x @ w + b,
    "dense_gelu": lambda x, w, b: gelu(x @ w + b),
    "dense_relu": lambda x, w, b: np.maximum(x @ w + b, 0),
    "dense_silu": lambda x, w, b: (x @ w + b) / (1 + np.exp(-(x @ w + b))),
    "embedding": lambda table, tokens: table.take(tokens, 0, mode="clip"),
    "embedding_bag": lambda table, tokens, starts: compressed_rows(np.ones(12), tokens, starts, len(table)) @ table,
    "global_avg_pool": lambda x: x.mean((1, 2)),
    "histogram": lambda x: np.histogram(x, 5, (-1, 2))[0],
    "iir_filter": lambda x, forward, back: signal.lfilter(forward, [1, *back], x),
    "layer_norm": lambda x, g, b: (x - x.mean(1, keepdims=True)) / np.sqrt(x.var(1, keepdims=True) + 0.25) * g + b,
    "lstm": lambda *inputs: np.stack(list(lstm(*inputs))),
    "matmul": np.matmul,
    "matmul_int8": np.matmul,
    "matvec": np.matmul,
    "max_pool2d": lambda x: windows(x, (3, 4), fill=-np.inf).max((-1, -2)),
    "norm": np.linalg.norm,
    "quantised_add": lambda a, b: requantised((a - 100) * 50 + (b - 120) * 70),
    "quantised_avg_pool2d": lambda x: np.floor(windows(x, (3, 4), fill=90).mean((-1, -2)) + 0.5),
    "quantised_clip": lambda x: x.clip(20, 200),
    "quantised_conv2d": lambda x, f, b, scale: requantised(conv(x - 110, f) + b, scale),
    "quantised_conv2d_depthwise": lambda x, f, b, scale: requantised(
        np.einsum("nhwcrs,rsc->nhwc", windows(x - 110, (3, 4)), f) + b, scale
    ),
    "quantised_dense": lambda x, f, b, scale: requantised((x - 110) @ f + b, scale),
    "quantised_max_pool2d": lambda x: windows(x, (3, 4)).max((-1, -2)),
    "quantised_relu": lambda x: np.maximum(x, 90),
    "rms_norm": lambda x, g: x / np.sqrt((x**2).mean(1, keepdims=True) + 0.25) * g,
    "selective_scan": selective_scan,
    "softmax": softmax,
    "sparse_matvec": lambda values, columns, starts, x: compressed_rows(values, columns, starts, len(x)) @ x,
    "transpose": np.transpose,
}


def drawn(tensor, rng):
    if tensor.name == "starts":
        return np.sort([0, 12, *rng.integers(0, 12, tensor.size - 2)])
    if tensor.dtype.is_float:
        return rng.standard_normal(tensor.shape)
    return rng.integers(-99, 99, tensor.shape) << 24 * (tensor.name == "scale")


@pytest.mark.parametrize("name", OPERATORS)
def test_against_numpy(name):
    operator, rng = OPERATORS[name], np.random.default_rng(0)
    sizes = SIZES | (OWN_SIZES | {"embedding": {"N": 200}}).get(name, {})
    program = parse(operator.source, {key: sizes[key] for key in operator.defaults})
    arrays = [drawn(tensor, rng).astype(tensor.dtype.numpy_name) for tensor in program.inputs]
    [result] = evaluate(program, arrays)
    expected = EXPECTED[name](*(array.astype("float64" if array.dtype.kind == "f" else "int64") for array in arrays))
    assert result.shape == expected.shape
    np.testing.assert_allclose(result, expected, rtol=1e-5, atol=1e-5)


def test_every_operator_is_described_and_ready_to_tune():
    assert list(OPERATORS) == sorted(EXPECTED)
    for name, operator in OPERATORS.items():
        assert parse(operator.source, operator.defaults).name == operator.name == name
        assert operator.summary.endswith(".")
