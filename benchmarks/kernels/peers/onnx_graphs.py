"""Each operator as one or more ONNX graphs."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from onnx import NodeProto, helper

from benchmarks.case import Array, Case

MICROSOFT = "com.microsoft"


@dataclass(frozen=True)
class Graph:
    """The last node gives the result, and `read` puts that in the logical shape."""

    name: str
    nodes: list[NodeProto]
    inputs: dict[str, Array]
    weights: dict[str, Array] = field(default_factory=dict)
    read: Callable[[Array], Array] = np.asarray


def graphs(case: Case) -> Iterator[Graph]:
    return _OPERATORS[case.operator](case, *case.inputs)


def _node(operator: str, inputs: str, output: str = "y", **attributes: Any) -> NodeProto:
    return helper.make_node(operator, inputs.split(), [output], **attributes)


def _matmul(case: Case, a: Array, b: Array) -> Iterator[Graph]:
    for operator in "MatMul", "Gemm":
        yield Graph(operator, [_node(operator, "a b")], {"a": a, "b": b})


def _dense_relu(case: Case, x: Array, w: Array, bias: Array) -> Iterator[Graph]:
    yield Graph("FusedGemm", [_node("Gemm", "x w b", "z"), _node("Relu", "z")], {"x": x}, {"w": w, "b": bias})


def _matvec(case: Case, x: Array, w: Array) -> Iterator[Graph]:
    yield Graph("MatMul", [_node("MatMul", "x w")], {"x": x[None]}, {"w": w}, np.ravel)
    yield Graph("MatMul, weights first", [_node("MatMul", "w x")], {"x": x[:, None]}, {"w": w.T}, np.ravel)


def _batch_matmul_transposed(case: Case, q: Array, k: Array) -> Iterator[Graph]:
    yield Graph("FusedMatMul", [_node("FusedMatMul", "q k", domain=MICROSOFT, transB=1)], {"q": q, "k": k})


def _matmul_int8(case: Case, a: Array, b: Array) -> Iterator[Graph]:
    yield Graph("MatMulInteger, u8 × i8", [_node("MatMulInteger", "a b")], {"a": a}, {"b": b})
    # Without VNNI the first saturates, and ONNX Runtime's advice is to shift the weights into u8.
    shifted = {"b": b.view(np.uint8) ^ 128, "a0": np.array(0, np.uint8), "b0": np.array(128, np.uint8)}
    yield Graph("MatMulInteger, u8 × u8", [_node("MatMulInteger", "a b a0 b0")], {"a": a}, shifted)


def _image_graph(case: Case, operator: str, x: Array, weights: dict[str, Array], **attributes: Any) -> Graph:
    """In NCHW, from which ONNX Runtime goes on to its blocked layout. With a bias comes a ReLU."""
    geometry = {"pads": [case.params["P"]] * 4, "strides": [case.params["T"]] * 2}
    nodes = [_node(operator, " ".join(["x", *weights]), "z", **geometry, **attributes)]
    nodes += [_node("Relu", "z")] if "b" in weights else []
    return Graph(operator, nodes, {"x": x.transpose(0, 3, 1, 2)}, weights, lambda y: y.transpose(0, 2, 3, 1))


def _conv2d_bias_relu(case: Case, x: Array, f: Array, bias: Array) -> Iterator[Graph]:
    yield _image_graph(case, "Conv", x, {"w": f.transpose(3, 2, 0, 1), "b": bias})


def _conv2d_depthwise(case: Case, x: Array, f: Array) -> Iterator[Graph]:
    yield _image_graph(case, "Conv", x, {"w": f.transpose(2, 0, 1)[:, None]}, group=f.shape[2])


def _conv2d_transposed(case: Case, x: Array, f: Array) -> Iterator[Graph]:
    yield _image_graph(case, "ConvTranspose", x, {"w": f.transpose(2, 3, 0, 1)})


def _softmax(case: Case, x: Array) -> Iterator[Graph]:
    yield Graph("Softmax", [_node("Softmax", "x")], {"x": x})


def _layer_norm(case: Case, x: Array, gain: Array, bias: Array) -> Iterator[Graph]:
    node = _node("LayerNormalization", "x g b", epsilon=case.params["epsilon"])
    yield Graph("LayerNormalization", [node], {"x": x}, {"g": gain, "b": bias})


def _bias_gelu(case: Case, x: Array, bias: Array) -> Iterator[Graph]:
    yield Graph("BiasGelu", [_node("BiasGelu", "x b", domain=MICROSOFT)], {"x": x}, {"b": bias})


def _causal_attention(case: Case, q: Array, k: Array, v: Array) -> Iterator[Graph]:
    heads, tokens, width = q.shape
    inputs = {"q": q, "k": k, "v": v}
    steps = [
        _node("FusedMatMul", "q k", "s", domain=MICROSOFT, transB=1, alpha=width**-0.5),
        *(_node("Add", "s mask", "m"), _node("Softmax", "m", "p"), _node("MatMul", "p v")),
    ]
    yield Graph("in steps", steps, inputs, {"mask": np.where(np.tri(tokens), 0, -np.inf).astype(np.float32)})
    batched = {name: array[None] for name, array in inputs.items()}
    yield Graph("Attention", [_node("Attention", "q k v", is_causal=1)], batched, read=lambda y: y[0])
    yield Graph(
        "MultiHeadAttention",
        [_node("MultiHeadAttention", "q k v", domain=MICROSOFT, num_heads=heads, unidirectional=1)],
        {name: array.transpose(1, 0, 2).reshape(1, tokens, -1) for name, array in inputs.items()},
        read=lambda y: y.reshape(tokens, heads, width).transpose(1, 0, 2),
    )


def _transpose(case: Case, x: Array) -> Iterator[Graph]:
    yield Graph("Transpose", [_node("Transpose", "x")], {"x": x})


def _norm(case: Case, x: Array) -> Iterator[Graph]:
    whole = _node("ReduceL2", "x", keepdims=0)
    yield Graph("ReduceL2", [whole], {"x": x})
    by_rows = [_node("ReduceL2", "rows axes", "x"), whole]
    yield Graph("ReduceL2 of rows", by_rows, {"rows": x}, {"axes": np.array([1])})


_FUNCTIONS: list[Callable[..., Iterator[Graph]]] = [
    *(_matmul, _matvec, _dense_relu, _batch_matmul_transposed, _matmul_int8),
    *(_conv2d_bias_relu, _conv2d_depthwise, _conv2d_transposed),
    *(_softmax, _layer_norm, _bias_gelu, _causal_attention, _transpose, _norm),
]
_OPERATORS = {function.__name__[1:]: function for function in _FUNCTIONS}
