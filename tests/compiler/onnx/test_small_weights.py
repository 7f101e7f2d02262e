"""`weights` and `precision`, and models that come quantised."""

import numpy as np
import pytest

import tilewright
from compiler.model_options import ModelOptions
from compiler.onnx import import_model, read_model
from compiler.onnx.compression import compress
from tests.compiler.onnx.building import bundled, by_onnx_runtime, imported, written
from tests.compiler.onnx.ranged import by_the_rules
from tuner.model_check.reference import Reference


def language_model():
    """Its table is also its last matrix, and one product sums over a length that is no multiple of a block."""
    text = """net (int64[5] ids) => (float[5, 300] y) {
        x = Gather(table, ids)  a = MatMul(x, up)  b = Relu(a)  c = Gemm<transB = 1>(b, down, bias)
        columns = Transpose(table)  y = MatMul(c, columns)
    }"""
    return written(text, table=(300, 128), up=(128, 203), down=(128, 203), bias=(128,))


@pytest.mark.parametrize(
    ("weights", "precision", "bytes_each", "least", "most"),
    [
        ("bf16", None, 2, 1e-4, 5e-3),
        ("int8", None, 1, 1e-3, 2e-2),
        ("int4", None, 0.57, 2e-2, 0.2),
        (None, "bf16", 2, 1e-4, 1e-2),
        ("bf16", "bf16", 2, 1e-4, 1e-2),
    ],
)
def test_smaller_weights_stay_small_and_cost_what_their_bits_allow(weights, precision, bytes_each, least, most):
    model, feeds = language_model(), {"ids": np.int64([0, 7, 299, 3, 3])}
    network = import_model(read_model(model.SerializeToString()), {}, "net", ModelOptions({}, weights, precision))
    running, [expected] = tilewright.load(bundled(network, schedule_of=by_the_rules)), by_onnx_runtime(model, feeds)
    assert least < np.linalg.norm(running(feeds)["y"] - expected) / np.linalg.norm(expected) < most
    assert running.manifest["packed_bytes"] < 1.3 * bytes_each * 128 * (300 + 2 * 203)
    with pytest.raises(ValueError, match="a table of 300 rows"):
        running(np.int64([0, 0, 300, 0, 0]))


def test_a_matrix_that_holds_a_mask_is_left_alone():
    mask = np.triu(np.full((200, 200), np.finfo("f4").min))
    assert [compress(mask, 0, form) for form in ("bf16", "int8", "int4")] == [None] * 3


def test_four_bit_scales_fit_better_than_those_of_the_extremes():
    matrix = np.random.default_rng(0).standard_normal((64, 32), "f4")
    extremes = np.take_along_axis(matrix, np.abs(matrix).argmax(1, keepdims=True), 1)
    plain = np.rint(matrix / extremes * -8).clip(-8, 7) * extremes / -8
    assert np.linalg.norm(compress(matrix, 1, "int4").values() - matrix) < 0.97 * np.linalg.norm(plain - matrix)


def test_pairs_of_quantise_and_dequantise_become_integer_kernels():
    rng = np.random.default_rng(0)
    text = """net (float[1, 8, 9, 9] x) => (float[81, 5] y) {
        q = QuantizeLinear(x, s, z)  d = DequantizeLinear(q, s, z)  w = DequantizeLinear<axis = 0>(filters, scales)
        c = Conv<pads = [1, 1, 1, 1]>(d, w, bias)  r = Relu(c)  q2 = QuantizeLinear(r, s, z)
        d2 = DequantizeLinear(q2, s, z)  t = Transpose<perm = [0, 2, 3, 1]>(d2)  rows = Reshape(t, shape)
        m = DequantizeLinear(matrix, s)  y = MatMul(rows, m)
    }"""
    codes = {"filters": rng.integers(-64, 64, (16, 8, 3, 3), "i1"), "matrix": rng.integers(-64, 64, (16, 5), "i1")}
    grids = {"s": np.float32(0.03), "z": np.uint8(120), "scales": rng.uniform(1e-3, 2e-3, 16).astype("f4")}
    model = written(text, **codes, **grids, bias=(16,), shape=[81, 16])
    network, feeds = imported(model), {"x": rng.standard_normal((1, 8, 9, 9), "f4")}
    products = [text for text in network.definitions.values() if "sum[" in text]
    assert len(products) == 2 and all("u8[" in text and "const[i8[" in text for text in products)
    [result], [expected] = tilewright.load(bundled(network))(feeds).values(), by_onnx_runtime(model, feeds)
    assert np.mean(np.abs(result - expected) < 1e-4) > 0.95
    reference = Reference(read_model(model.SerializeToString()), {})
    assert reference.mismatch(reference.expect(feeds), [result]) is None
    assert reference.mismatch(reference.expect(feeds), [result * 1.1])
