import math
import random
import tracemalloc
from contextlib import suppress

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

from compiler.frontend import parse
from compiler.library import operators
from compiler.reference import blocks, evaluator
from tests.strategies.definitions import random_definition
from tuner.reference import UncheckableError, draw_samples, evaluate

nan, inf = math.nan, math.inf
rng = np.random.default_rng(0)


def program(inputs, *stages, outputs="Y"):
    return parse(f"def op({inputs}):\n" + "".join(f"    {line}\n" for line in (*stages, f"return {outputs}")), {})


@pytest.mark.parametrize(
    ("dtype", "body", "a", "b", "expected"),
    [
        ("i32", "A[i] // B[i]", [7, -7, 5, -(2**31)], [-2, 2, 0, -1], [-4, -4, 0, -(2**31)]),
        ("i32", "A[i] % B[i]", [7, -7, 5, -(2**31)], [-2, 2, 0, -1], [-1, 1, 0, 0]),
        ("i32", "A[i] * B[i]", [2**16, 2**31 - 1], [2**16, 2], [0, -2]),
        ("i32", "A[i] << B[i]", [1, 1, 1], [33, -1, 31], [2, -(2**31), -(2**31)]),
        ("i32", "A[i] >> B[i]", [-8, 8], [33, 64], [-4, 8]),
        ("i32", "A[i] ** B[i]", [2, -1, -1, 0, 3, 2], [-1, -3, -2, -1, 3, 32], [0, -1, 1, 0, 27, 0]),
        ("i64", "A[i] + B[i]", [2**62 + 1], [2], [2**62 + 3]),
        ("i32", "i8(A[i]) + u8(B[i])", [200, -129], [-1, 256], [199, 127]),
        ("u8", "A[i] * B[i]", [255], [255], [65025]),
        ("f32", "i8(A[i] + B[i])", [1.9, -1.9, 300, -inf, nan], [0] * 5, [1, -1, 127, -128, 0]),
        ("f64", "i64(A[i] * B[i])", [1e19, -1e19], [1, 1], [2**63 - 1, -(2**63)]),
        ("f32", "max(A[i], B[i])", [nan, 1, -inf], [1, nan, 2], [nan, nan, 2]),
        ("f32", "round(A[i]) + B[i]", [0.5, 1.5, -2.5], [0] * 3, [0, 2, -2]),
        ("f32", "A[i] % B[i]", [-1, 1], [3, -3], [2, -2]),
        ("f32", "f32(f16(A[i])) - B[i]", [2049, 1e6], [2048, 0], [0, inf]),
        ("f32", "f32(bf16(A[i])) - B[i]", [257, 259], [256, 256], [0, 4]),
        ("f32", "A[i] * B[i] / B[i]", [1e30], [1e30], [inf]),
        ("f32", "argmax[k:4](A[k]) + argmin[k:4](B[k]) * 10", [1, nan, 9, nan], [3, 2, 1, 1], [21] * 4),
        ("i64", "A[B[i]]", [5, 6, 7], [-4, 10**12, 1], [5, 7, 6]),
        ("i32", "A[i - 2] if i >= 2 else pad(B[i - 1], 9)", [1, 2, 3], [4, 5, 6], [9, 4, 1]),
        ("f32", "sum[k:0](A[k]) + prod[k:0](B[k])", [1], [1], [1]),
        ("f32", "sum[k:2](A[k] * B[k] if k == i else 0)", [inf, 2], [1, 3], [inf, 6]),
        ("i32", "sum[k:2, r:3](A[k] * B[k])", [2**30, 1], [4, 5], [15, 15]),
        ("i64", "sum[k:2](A[k] * B[k])", [2**31 + 1, 1], [2**31 + 1, 1], [2**62 + 2**32 + 2] * 2),
    ],
)
def test_the_rules_of_arithmetic(dtype, body, a, b, expected):
    op = program(f"A: {dtype}[{len(a)}], B: {dtype}[{len(a)}]", f"Y[i:{len(a)}] = {body}")
    [result] = evaluate(op, [a, b])
    assert result.dtype.name == op.tensors["Y"].dtype.numpy_name
    np.testing.assert_array_equal(result, np.array(expected, result.dtype))


def test_a_padded_strided_convolution():
    params = {"N": 2, "H": 13, "W": 11, "C": 5, "R": 3, "S": 3, "K": 19, "P": 1, "T": 2}
    x, f, bias = (rng.standard_normal(shape, "f4") for shape in ((2, 13, 11, 5), (3, 3, 5, 19), 19))
    windows = sliding_window_view(np.pad(x, [(0, 0), (1, 1), (1, 1), (0, 0)]), (3, 3), (1, 2))[:, ::2, ::2]
    [result] = evaluate(parse(operators()["conv2d_bias_relu"].source, params), [x, f, bias])
    np.testing.assert_allclose(result, np.maximum(np.einsum("nhwcrs,rsck->nhwk", windows, f) + bias, 0), atol=1e-5)


def test_a_product_of_three_and_an_extern():
    op = program(
        "A: f64[4, 5], B: f64[5, 6], C: f64[6, 7]",
        "P[i:4, j:7] = sum[k:5, l:6](-(A[i, k] * B[k, l]) * C[l, j] / 2)",
        "Y: f64[4, 7]",
        "Y = extern.sort(P)",
    )
    a, b, c = (rng.standard_normal(tensor.shape) for tensor in op.inputs)
    np.testing.assert_allclose(evaluate(op, [a, b, c])[0], np.sort(-a @ b @ c / 2))


@pytest.mark.parametrize("seed", range(30))
def test_the_size_of_blocks_changes_nothing(seed, monkeypatch):
    draws, samples = random.Random(seed), None
    while samples is None:
        op = parse(*random_definition(draws))
        with suppress(UncheckableError):
            samples = draw_samples(op)
    for module in (blocks, evaluator):
        monkeypatch.setattr(module, "ELEMENTWISE_BLOCK", 200)
        monkeypatch.setattr(module, "PRODUCT_BLOCK", 200)
    for sample in samples:
        assert sample.mismatch(op, evaluate(op, sample.inputs)) is None


def test_a_long_argmax_is_merged_across_blocks():
    values = np.zeros(200_000, "f4")
    values[[70_000, 150_000]] = 5
    assert evaluate(program("X: f32[200000]", "Y[()] = argmax[k:200000](X[k] / 3)"), [values]) == (70_000,)


def test_no_array_is_as_large_as_the_loop_nest():
    op = program("A: i8[300, 300]", "Y[i:300, j:300] = max[k:300](A[i, k] + A[k, j])")
    a = rng.integers(-100, 100, (300, 300), "i1")
    tracemalloc.start()
    [result] = evaluate(op, [a])
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 300**3 / 4
    assert (result[7] == (a[7, :, None].astype("i4") + a).max(0)).all()
