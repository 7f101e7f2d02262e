"""The built kernels of the library's gradients, against PyTorch's autograd on PyTorch's own operators."""

import subprocess
import sys

import numpy as np
import pytest

import tilewright
from compiler.frontend import parse
from compiler.library import operators
from tests.compiler.library.test_library import OWN_SIZES, SIZES, drawn
from tests.service.processes import CHECKOUT
from tests.tools import require


def counterparts(torch):
    F = torch.nn.functional

    def channels_last(function):
        return lambda x, *others: function(x.movedim(-1, 1), *others).movedim(1, -1)

    def conv(rank, dilation=1, groups=1):
        function = getattr(F, f"conv{rank}d")
        return channels_last(lambda x, f: function(x, f.movedim((-1, -2), (0, 1)), None, 2, 1, dilation, groups))

    def depthwise(x, f):
        return conv(2, groups=f.shape[-1])(x, f.unsqueeze(2))

    def bags(table, tokens, starts, weights=None):
        tokens = tokens.long().clamp(0, len(table) - 1)
        return F.embedding_bag(tokens, table, starts[:-1].long(), mode="sum", per_sample_weights=weights)

    def iir_filter(x, forward, back):
        def lagged(taps):
            return sum(tap * torch.ones(x.shape[1] - lag).diag(lag) for lag, tap in enumerate(taps))

        return torch.linalg.solve_triangular(lagged([1, *back]), x @ lagged(forward), upper=True, left=False)

    from benchmarks.formulas.layers import LAYERS

    return {
        "attention": F.scaled_dot_product_attention,
        "avg_pool2d": channels_last(lambda x: F.avg_pool2d(x, (3, 4), 2, 1)),
        "batch_flatten": lambda x: x.flatten(1),
        "batch_matmul": torch.matmul,
        "batch_matmul_transposed": lambda a, b: a @ b.mT,
        "bias_gelu": lambda x, b: F.gelu(x + b),
        "blur": lambda x: F.avg_pool2d(x[None], 3, 1)[0],
        "causal_attention": lambda q, k, v: F.scaled_dot_product_attention(q, k, v, is_causal=True),
        "conv1d": conv(1, dilation=2),
        "conv2d": conv(2),
        "conv2d_bias_relu": lambda x, f, b: (conv(2)(x, f) + b).relu(),
        "conv2d_depthwise": depthwise,
        "conv2d_dilated": conv(2, dilation=2),
        "conv2d_grouped": conv(2, groups=2),
        "conv2d_nchw": lambda x, f: F.conv2d(x, f, None, 2, 1),
        "conv2d_transposed": channels_last(lambda x, f: F.conv_transpose2d(x, f.permute(2, 3, 0, 1), None, 2, 1)),
        "conv3d": conv(3),
        "dense": lambda x, w, b: x @ w + b,
        "dense_gelu": lambda x, w, b: F.gelu(x @ w + b),
        "dense_relu": lambda x, w, b: (x @ w + b).relu(),
        "dense_silu": lambda x, w, b: F.silu(x @ w + b),
        "embedding": lambda table, tokens: F.embedding(tokens.clamp(0, len(table) - 1), table),
        "embedding_bag": bags,
        "global_avg_pool": lambda x: x.mean((1, 2)),
        "iir_filter": iir_filter,
        "layer_norm": lambda x, g, b: F.layer_norm(x, g.shape, g, b, 0.25),
        "lstm": LAYERS["lstm"].function,
        "matmul": torch.matmul,
        "matvec": torch.matmul,
        "max_pool2d": channels_last(lambda x: F.max_pool2d(x, (3, 4), 2, 1)),
        "norm": torch.linalg.norm,
        "rms_norm": lambda x, g: F.rms_norm(x, g.shape, g, 0.25),
        "selective_scan": LAYERS["selective-scan"].function,
        "softmax": lambda x: x.softmax(1),
        "sparse_matvec": lambda values, columns, starts, x: bags(x[:, None], columns, starts, values)[:, 0],
        "transpose": torch.t,
    }


def small(name):
    sizes = SIZES | OWN_SIZES.get(name, {"N": 3})
    return {key: sizes[key] for key in operators()[name].defaults}


def has_gradient(name):
    program = parse(operators()[name].source, small(name))
    return program.tensors[program.outputs[0]].dtype.is_float


def assert_agrees(torch, name, **fields):
    def argument(tensor):
        if tensor.name == "starts":
            return torch.from_numpy(drawn(tensor, np.random.default_rng(0)).astype(tensor.dtype.numpy_name))
        if not tensor.dtype.is_float:
            return torch.randint(-2, 12, tensor.shape, dtype=getattr(torch, tensor.dtype.numpy_name))
        return torch.randn(tensor.shape, dtype=getattr(torch, tensor.dtype.numpy_name), requires_grad=True)

    program = parse(operators()[name].source, small(name))
    inputs = list(map(argument, program.inputs))
    floats = {tensor.name: x for tensor, x in zip(program.inputs, inputs, strict=True) if x.requires_grad}
    result = counterparts(torch)[name](*inputs)
    wanted = torch.autograd.grad(result, [*floats.values()], seed := torch.randn_like(result))
    with torch.no_grad():
        found = tilewright.jit(name, small(name), gradient=list(floats), **fields)(*inputs, seed)
    torch.testing.assert_close(found if isinstance(found, tuple) else (found,), wanted, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("name", [name for name in operators() if has_gradient(name)])
def test_every_float_operator_has_pytorchs_gradient(torch, name):
    assert_agrees(torch, name)


@pytest.mark.parametrize("dtype", ["f32", "f64"])
def test_functions_for_small_values_and_angles_have_pytorchs_values_and_gradients(torch, dtype):
    formula = "Y[i:N] = atan2(A[i], B[i]) + log1p(abs(A[i])) * expm1(B[i])"
    op = tilewright.jit(f"def f(A: {dtype}[N], B: {dtype}[N]):\n    {formula}\n    return Y")
    a, b = (torch.randn(37, dtype=getattr(torch, f"float{dtype[1:]}"), requires_grad=True) for _ in "ab")
    found, wanted = op(a, b), a.atan2(b) + a.abs().log1p() * b.expm1()
    torch.testing.assert_close(*([y, *torch.autograd.grad(y.sum(), (a, b))] for y in (found, wanted)))


def test_a_gradient_is_tuned_like_any_other_kernel(torch):
    assert_agrees(torch, "conv2d_bias_relu", trials=4)


@pytest.mark.parametrize("target", ["opencl", "hexagon-sim"])
def test_gradients_on_other_targets(torch, target, request):
    require("qemu-hexagon") if target == "hexagon-sim" else request.getfixturevalue("opencl_device")
    script = f"import torch, {__name__} as own; own.assert_agrees(torch, 'dense_relu', target='{target}')"
    subprocess.run([sys.executable, "-c", script], cwd=CHECKOUT, check=True)  # this process loads no OpenCL platform
