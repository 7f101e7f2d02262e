"""PyTorch: its public operators, and the prepacked, fused oneDNN and MKL ones that its own compiler calls."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from benchmarks.case import Case, Way, blank

VERSION = torch.__version__

_onednn = torch.ops.mkldnn


def configure_process(threads: int) -> None:
    torch.set_num_threads(threads)
    torch.set_grad_enabled(False)


def ways(case: Case, threads: int) -> Iterator[Way]:
    yield from _OPERATORS[case.operator](case, *map(torch.from_numpy, [blank(case.expected), *case.inputs]))


def _matmul(case: Case, y: Tensor, a: Tensor, b: Tensor) -> Iterator[Way]:
    yield Way("mm", partial(torch.mm, a, b, out=y))
    yield Way("oneDNN", partial(_onednn._linear_pointwise.default, a, b.T, None, "none", [], ""))


def _linear(y: Tensor, x: Tensor, w: Tensor, bias: Tensor | None, read: Callable[[Any], Any]) -> Iterator[Way]:
    """With a bias comes a ReLU."""
    transposed = w.T.contiguous()
    for name, weights in ("row-major", w), ("column-major", transposed.T):
        if bias is None:
            yield Way(f"mm, {name} weights", partial(torch.mm, x, weights, out=y), read)
        else:
            yield Way(f"addmm, {name} weights", partial(torch._addmm_activation, bias, x, weights, out=y), read)
    packed, activation = _onednn._reorder_linear_weight(transposed, len(x)), "none" if bias is None else "relu"
    yield Way(
        "oneDNN, prepacked", partial(_onednn._linear_pointwise.default, x, packed, bias, activation, [], ""), read
    )
    packed = torch.ops.mkl._mkl_reorder_linear_weight(transposed, len(x))
    product = partial(torch.ops.mkl._mkl_linear.default, x, packed, transposed, bias, len(x))
    yield Way("MKL, prepacked", product if bias is None else lambda: product().relu_(), read)


def _dense_relu(case: Case, y: Tensor, x: Tensor, w: Tensor, bias: Tensor) -> Iterator[Way]:
    return _linear(y, x, w, bias, lambda result: result)


def _matvec(case: Case, y: Tensor, x: Tensor, w: Tensor) -> Iterator[Way]:
    yield Way("mv", partial(torch.mv, w.T.contiguous(), x, out=y))
    yield from _linear(y[None], x[None], w, None, lambda result: result[0])


def _batch_matmul_transposed(case: Case, y: Tensor, q: Tensor, k: Tensor) -> Iterator[Way]:
    yield Way("bmm", partial(torch.bmm, q, k.mT, out=y))


def _matmul_int8(case: Case, y: Tensor, a: Tensor, b: Tensor) -> Iterator[Way]:
    # f32 is exact while sums stay under 2**24, as the check confirms.
    wide_a, wide_b, wide_y = a.float(), b.float(), y.float()
    yield Way("through f32", lambda: y.copy_(torch.mm(wide_a.copy_(a), wide_b, out=wide_y)))
    yield Way("_int_mm", partial(torch._int_mm, a, b, out=y))
    quantized, ones, zeros = torch.ops.onednn, torch.ones(b.shape[1]), torch.zeros(b.shape[1], dtype=torch.int64)
    packed = quantized.qlinear_prepack(b.T.contiguous(), list(a.shape))
    arguments = a, 1.0, 0, packed, ones, zeros, None, 1.0, 0, torch.float32, "none", [], ""
    yield Way("oneDNN, prepacked", partial(quantized.qlinear_pointwise.default, *arguments), Tensor.int)


def _to_nhwc(image: Tensor) -> Tensor:
    return image.to_dense().permute(0, 2, 3, 1)


def _convolution(case: Case, x: Tensor, filters: Tensor, bias: Tensor | None, groups: int) -> Iterator[Way]:
    """`filters` are OIHW. With a bias comes a ReLU."""
    x, channels = x.permute(0, 3, 1, 2), x.shape[3]
    padding, stride = [int(case.params["P"])] * 2, [int(case.params["T"])] * 2
    geometry = padding, stride, [1, 1], groups

    def activated(convolve: Callable[[], Tensor]) -> Callable[[], Tensor]:
        return convolve if bias is None else lambda: convolve().relu_()

    for name, layout in ("channels last", torch.channels_last), ("channels first", torch.contiguous_format):
        image, weights = x.contiguous(memory_format=layout), filters.contiguous(memory_format=layout)
        yield Way(name, activated(partial(torch.conv2d, image, weights, bias, stride, padding, 1, groups)), _to_nhwc)

    packed = _onednn._reorder_convolution_weight(filters.contiguous(), *geometry, list(x.shape))
    fused = _onednn._convolution_pointwise.default, x, packed, bias, *geometry, "none" if bias is None else "relu"
    yield Way("oneDNN, prepacked and fused", partial(*fused, [], ""), _to_nhwc)

    # Only a convolution gives oneDNN's blocked layout, so an identity stands in for the layer before this one.
    image = x.contiguous().to_mkldnn()
    if channels >= 8:
        image = torch.conv2d(image, torch.eye(channels)[:, :, None, None].to_mkldnn())
    packed = torch._C._nn.mkldnn_reorder_conv2d_weight(filters.contiguous().to_mkldnn(), *geometry)
    blocked = partial(torch.mkldnn_convolution, image, packed, None if bias is None else bias.to_mkldnn(), *geometry)
    yield Way("oneDNN, blocked", activated(blocked), _to_nhwc)


def _conv2d_bias_relu(case: Case, y: Tensor, x: Tensor, f: Tensor, bias: Tensor) -> Iterator[Way]:
    return _convolution(case, x, f.permute(3, 2, 0, 1), bias, 1)


def _conv2d_depthwise(case: Case, y: Tensor, x: Tensor, f: Tensor) -> Iterator[Way]:
    return _convolution(case, x, f.permute(2, 0, 1)[:, None], None, f.shape[2])


def _conv2d_transposed(case: Case, y: Tensor, x: Tensor, f: Tensor) -> Iterator[Way]:
    x, filters = x.permute(0, 3, 1, 2), f.permute(2, 3, 0, 1)
    padding, stride = [int(case.params["P"])] * 2, [int(case.params["T"])] * 2
    for name, layout in ("channels last", torch.channels_last), ("channels first", torch.contiguous_format):
        image, weights = x.contiguous(memory_format=layout), filters.contiguous(memory_format=layout)
        yield Way(name, partial(torch.conv_transpose2d, image, weights, None, stride, padding), _to_nhwc)
    geometry = padding, [0, 0], stride, [1, 1], 1
    packed = _onednn._reorder_convolution_transpose_weight(filters.contiguous(), *geometry, list(x.shape))
    convolve = _onednn._convolution_transpose_pointwise.default
    yield Way("oneDNN, prepacked", partial(convolve, x, packed, None, *geometry, "none", [], ""), _to_nhwc)


def _softmax(case: Case, y: Tensor, x: Tensor) -> Iterator[Way]:
    yield Way("softmax", partial(torch.softmax, x, -1, out=y))
    yield Way("oneDNN", partial(torch.softmax, x.to_mkldnn(), -1), Tensor.to_dense)


def _layer_norm(case: Case, y: Tensor, x: Tensor, gain: Tensor, bias: Tensor) -> Iterator[Way]:
    yield Way("layer_norm", partial(torch.layer_norm, x, gain.shape, gain, bias, case.params["epsilon"]))


def _bias_gelu(case: Case, y: Tensor, x: Tensor, bias: Tensor) -> Iterator[Way]:
    yield Way("add and gelu", lambda: functional.gelu(torch.add(x, bias, out=y), out=y))


def _causal_attention(case: Case, y: Tensor, q: Tensor, k: Tensor, v: Tensor) -> Iterator[Way]:
    fused = partial(functional.scaled_dot_product_attention, q[None], k[None], v[None], is_causal=True)
    yield Way("scaled_dot_product_attention", fused, lambda result: result[0])
    scores, keys, scale = q @ k.mT, k.mT, q.shape[2] ** -0.5
    mask = torch.full(scores.shape[1:], -torch.inf).triu(1)

    def in_steps() -> Tensor:
        torch.baddbmm(mask, q, keys, alpha=scale, out=scores)
        return torch.bmm(torch.softmax(scores, -1, out=scores), v, out=y)

    yield Way("baddbmm, softmax and bmm", in_steps)


def _transpose(case: Case, y: Tensor, x: Tensor) -> Iterator[Way]:
    yield Way("copy_", partial(y.copy_, x.T))
    yield Way("copy_ in three dimensions", partial(y[None].copy_, x.T[None]), lambda result: result[0])


def _norm(case: Case, y: Tensor, x: Tensor) -> Iterator[Way]:
    flat = x.ravel()
    yield Way("vector_norm", partial(torch.linalg.vector_norm, x, out=y))
    yield Way("vector_norm of rows", lambda: torch.linalg.vector_norm(torch.linalg.vector_norm(x, dim=1), out=y))
    yield Way("dot", lambda: torch.dot(flat, flat, out=y).sqrt_())


_FUNCTIONS: list[Callable[..., Iterator[Way]]] = [
    *(_matmul, _matvec, _dense_relu, _batch_matmul_transposed, _matmul_int8),
    *(_conv2d_bias_relu, _conv2d_depthwise, _conv2d_transposed),
    *(_softmax, _layer_norm, _bias_gelu, _causal_attention, _transpose, _norm),
]
_OPERATORS = {function.__name__[1:]: function for function in _FUNCTIONS}
