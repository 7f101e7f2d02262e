"""ONNX Runtime's own operators, held to ONNX Runtime on the whole file and put through the product's check."""

import numpy as np
import pytest
from onnx import TensorProto, helper, numpy_helper

from compiler.errors import ModelError
from compiler.onnx import read_model
from compiler.onnx.operators import FUSED
from tests.compiler.onnx.building import by_onnx_runtime, imported, loaded
from tuner.model_check.reference import Reference

rng = np.random.default_rng(0)


class Fed:
    """An input, where any other array is a weight."""

    def __init__(self, array):
        self.array = array


def normal(*shape):
    return (rng.standard_normal(shape) / 2).astype("f4")


def x(*shape):
    return Fed(normal(*shape))


def codes(*shape, dtype="u1"):
    return np.asarray(rng.integers(*((0, 256) if dtype == "u1" else (-64, 64)), shape), dtype)


def grid(scale=0.02, dtype="u1"):
    return [np.float32(scale), codes(dtype=dtype)]


def node(op, *operands, outputs="y", **attributes):
    names = ["" if each is None else f"x{n}" for n, each in enumerate(operands)]
    feeds = {name: each.array for name, each in zip(names, operands, strict=True) if isinstance(each, Fed)}
    weights = [
        numpy_helper.from_array(np.asarray(w), n) for n, w in zip(names, operands, strict=True) if n and n not in feeds
    ]
    inputs = [
        helper.make_tensor_value_info(n, helper.np_dtype_to_tensor_dtype(a.dtype), a.shape) for n, a in feeds.items()
    ]
    made = helper.make_node(op, names, outputs.split(","), domain="com.microsoft" * (op[:4] != "Simp"), **attributes)
    graph = helper.make_graph([made], "net", inputs, [helper.ValueInfoProto(name=n) for n in made.output if n], weights)
    opsets = [helper.make_opsetid("", 17), helper.make_opsetid("com.microsoft", 1)]
    model = helper.make_model(graph, opset_imports=opsets, ir_version=10)
    for output, array in zip(model.graph.output, by_onnx_runtime(model, feeds), strict=True):
        output.type.CopyFrom(helper.make_tensor_type_proto(helper.np_dtype_to_tensor_dtype(array.dtype), array.shape))
    return model, feeds


def grouped(batch, tokens, past, *, packed=False, **attributes):
    qkv = [x(batch, tokens, 128), None, None] if packed else [x(batch, tokens, n) for n in (64, 32, 32)]
    cache = [x(batch, 2, past, 16) if past else None for _ in "kv"]
    lengths = [Fed(np.full(batch, past + tokens - 1, "i4")), np.int32(past + tokens)]
    tables = [normal(20, 8), normal(20, 8)] * attributes.get("do_rotary", 0)
    operands = *qkv, *cache, *lengths, *tables
    return node("GroupQueryAttention", *operands, outputs="y,k,v", num_heads=4, kv_num_heads=2, **attributes)


def packed_weights(bits, terms, zero=None):
    blocks = -(-terms // 16)
    zeros = {"packed": codes(24, -(-blocks * bits // 8)), "float": normal(24, blocks) + 8}.get(zero)
    operands = x(2, 3, terms), codes(24, blocks, 2 * bits), normal(24, blocks) / 9, zeros
    return node("MatMulNBits", *operands, K=terms, N=24, bits=bits, block_size=16)


MASK = np.int32([[1, 1, 1, 1, 1], [1, 1, 1, 0, 0]])
IDS = Fed(rng.integers(0, 9, (2, 5)).astype("i4"))
CASES = {
    "Attention": [
        lambda: node("Attention", x(2, 5, 16), normal(16, 48), normal(48), Fed(MASK), num_heads=2),
        lambda: node("Attention", x(2, 5, 16), normal(16, 48), normal(48), np.int32([5, 2]), num_heads=4),
        lambda: node("Attention", x(2, 5, 16), normal(16, 48), normal(48), num_heads=2, unidirectional=1),
    ],
    "BiasGelu": [lambda: node("BiasGelu", x(3, 8), normal(8))],
    "DequantizeLinear": [lambda: node("DequantizeLinear", Fed(codes(3, 8)), *grid())],
    "DynamicQuantizeMatMul": [
        lambda: node("DynamicQuantizeMatMul", x(3, 32), codes(32, 8, dtype="i1"), *grid(dtype="i1"), normal(8))
    ],
    "EmbedLayerNormalization": [
        lambda: node(
            "EmbedLayerNormalization",
            *(IDS, Fed(MASK), normal(9, 8), normal(7, 8), normal(2, 8), normal(8), normal(8), Fed(MASK)),
            outputs="y,lengths",
        )
    ],
    "FastGelu": [lambda: node("FastGelu", x(3, 8), normal(8))],
    "FusedConv": [
        lambda: node("FusedConv", x(1, 4, 6, 6), normal(8, 4, 3, 3), normal(8), activation="Relu", pads=[1] * 4),
        lambda: node("FusedConv", x(1, 4, 6, 6), normal(8, 4, 1, 1), activation="Clip", activation_params=[0.0, 0.5]),
    ],
    "FusedGemm": [
        lambda: node(
            "FusedGemm", x(3, 8), normal(5, 8), normal(5), transB=1, activation="LeakyRelu", activation_alpha=0.2
        )
    ],
    "FusedMatMul": [lambda: node("FusedMatMul", x(2, 3, 8), x(2, 5, 8), transB=1, alpha=0.5)],
    "Gelu": [lambda: node("Gelu", x(3, 8))],
    "GroupQueryAttention": [
        lambda: grouped(2, 5, 0),
        lambda: grouped(2, 1, 6, do_rotary=1),
        lambda: grouped(1, 3, 6, do_rotary=1, rotary_interleaved=1, packed=True),
        lambda: grouped(1, 3, 6, local_window_size=4, softcap=2.0, scale=0.5),
    ],
    "MatMulIntegerToFloat": [
        lambda: node(
            "MatMulIntegerToFloat", Fed(codes(3, 32)), codes(32, 8), np.float32(0.1), normal(8), codes(), codes(8)
        )
    ],
    "MatMulNBits": [
        lambda: packed_weights(4, 64),
        lambda: packed_weights(4, 40, "packed"),
        lambda: packed_weights(4, 48, "float"),
        lambda: packed_weights(8, 32, "packed"),
    ],
    "MultiHeadAttention": [
        lambda: node("MultiHeadAttention", x(2, 3, 16), x(2, 5, 16), x(2, 5, 16), normal(48), Fed(MASK), num_heads=2),
        lambda: node(
            "MultiHeadAttention",
            *(x(2, 1, 16), x(2, 1, 16), x(2, 1, 16), None, None, x(1, 2, 1, 5), x(2, 2, 4, 8), x(2, 2, 4, 8)),
            outputs="y,k,v",
            num_heads=2,
        ),
    ],
    "QGemm": [
        lambda: node("QGemm", Fed(codes(3, 32)), *grid(), codes(8, 32), *grid(), codes(8).astype("i4"), transB=1)
    ],
    "QLinearAdd": [lambda: node("QLinearAdd", Fed(codes(3, 8)), *grid(), Fed(codes(8)), *grid(0.013), *grid(0.0571))],
    "QLinearGlobalAveragePool": [
        lambda: node("QLinearGlobalAveragePool", Fed(codes(1, 8, 3, 3)), *grid(), *grid(0.0313))
    ],
    "QLinearMul": [lambda: node("QLinearMul", Fed(codes(3, 8)), *grid(), Fed(codes(8)), *grid(), *grid(0.0571))],
    "QuantizeLinear": [lambda: node("QuantizeLinear", x(3, 8), *grid())],
    "QuickGelu": [lambda: node("QuickGelu", x(3, 8), alpha=1.0)],
    "RotaryEmbedding": [
        lambda: node("RotaryEmbedding", x(2, 5, 16), Fed(IDS.array.astype("i8")), normal(9, 4), normal(9, 4)),
        lambda: node("RotaryEmbedding", x(2, 2, 5, 8), np.int64([3]), normal(9, 4), normal(9, 4), interleaved=1),
    ],
    "SimplifiedLayerNormalization": [lambda: node("SimplifiedLayerNormalization", x(3, 8), normal(8))],
    "SkipLayerNormalization": [
        lambda: node("SkipLayerNormalization", x(2, 3, 8), x(2, 3, 8), normal(8), normal(8), normal(8), outputs="y,,,s")
    ],
    "SkipSimplifiedLayerNormalization": [
        lambda: node("SkipSimplifiedLayerNormalization", x(2, 3, 8), x(2, 3, 8), normal(8), outputs="y,,,s")
    ],
}


def test_every_fused_operator_has_a_case():
    assert sorted(CASES) == sorted(FUSED)


@pytest.mark.parametrize("op", CASES)
def test_a_fused_operator_agrees_with_onnx_runtime_and_passes_the_check(op):
    for model, feeds in (make() for make in CASES[op]):
        running, reference = loaded(model), Reference(read_model(model.SerializeToString()), {})
        results = list(running(feeds).values())
        for result, expected in zip(results, by_onnx_runtime(model, feeds), strict=True):
            assert (result.dtype, result.shape) == (expected.dtype, expected.shape)
            np.testing.assert_allclose(result, expected, rtol=1e-4, atol=1e-4)
        assert reference.mismatch(reference.expect(feeds), results) is None
        assert reference.mismatch(reference.expect(feeds), [np.roll(y, 1) for y in results])


def test_an_attribute_that_is_not_known_is_refused():
    model, _ = node("Gelu", x(3, 8))
    model.graph.node[0].attribute.append(helper.make_attribute("novelty", 1))
    with pytest.raises(ModelError, match="its attribute 'novelty'"):
        imported(model)


def test_four_bit_weights_take_half_a_byte():
    model, _ = node("MatMulNBits", x(1, 256), codes(64, 8, 16), normal(64, 8), K=256, N=64, bits=4, block_size=32)
    assert imported(model).weight_bytes == 256 * 64 // 2 + 64 * 8 * 4
    assert model.graph.initializer[0].data_type == TensorProto.UINT8
