"""The translators of the fused operators that ONNX Runtime's optimisers write into a file."""

from collections.abc import Callable
from operator import add

from compiler.graph import Tensor
from compiler.graph.operators import activations, quantised_products, reductions
from compiler.graph.operators.elementwise import cast, pointwise
from compiler.graph.operators.gathers import gather
from compiler.graph.operators.normalisations import layer_norm, rms_norm
from compiler.graph.operators.views import Positions, strided_slice
from compiler.graph.tensors import filled
from compiler.ir.dtypes import DType
from compiler.onnx.node import Node, Unsupported
from compiler.onnx.operators import gemm, translates_fused, window_of
from compiler.onnx.recurrent import ACTIVATIONS
from compiler.scalars import Scalar, maximum, minimum

_WINDOW = dict.fromkeys(["auto_pad", "dilations", "kernel_shape", "pads", "strides"])


def _sum(first: Tensor, *others: Tensor | None) -> Tensor:
    for other in filter(None, others):
        first = pointwise(add, first, other)
    return first


def _after_bias(function: Callable[[Scalar], Scalar]) -> Callable[[Node], Tensor]:
    return lambda node: pointwise(function, _sum(node[0], node.optional(1)))


translates_fused("Gelu", 1)(_after_bias(activations.gelu))
translates_fused("BiasGelu", 2)(_after_bias(activations.gelu))
translates_fused("FastGelu", 2)(_after_bias(activations.gelu_by_tanh))
translates_fused("QuickGelu", 1, alpha=1.702)(lambda n: pointwise(activations.swish, n[0], n.attributes["alpha"]))


@translates_fused("SimplifiedLayerNormalization", 2, axis=-1, epsilon=1e-5, stash_type=1)
def _rms_normalisation(node: Node) -> Tensor:
    return rms_norm(node[0], node.trailing_axes(), node[1], node.epsilon)


@translates_fused("SkipLayerNormalization", 5, epsilon=1e-12)
@translates_fused("SkipSimplifiedLayerNormalization", 4, epsilon=1e-12)
def _normalised_sum(node: Node) -> list[Tensor]:
    if any(node.wanted[1:3]):
        raise Unsupported("its statistics are asked for")
    is_rms, last = "Simplified" in node.op, [node[0].rank - 1]
    x = _sum(node[0], node.optional(3 if is_rms else 4), node[1])
    y = (
        rms_norm(x, last, node[2], node.epsilon)
        if is_rms
        else layer_norm(x, last, node[2], node.optional(3), node.epsilon)[0]
    )
    return [y, x, x, x]


@translates_fused("EmbedLayerNormalization", 9, epsilon=1e-12, mask_index_type=1)
def _normalised_embeddings(node: Node) -> list[Tensor]:
    ids, segments, mask, positions = node[0], node.optional(1), node.optional(7), node.optional(8)
    placed = gather(node[3], positions, 0) if positions else strided_slice(node[3], {0: Positions(0, ids.shape[1])})
    x = _sum(gather(node[2], ids, 0), placed, segments and gather(node[4], segments, 0))
    lengths = filled(ids.shape[:1], 0, DType.i32)
    if mask:
        lengths = reductions.reduce(pointwise(Scalar.equals, mask, 1, dtype=DType.i32), reductions.TOTAL, [1], False)
    return [layer_norm(x, [2], node[5], node[6], node.epsilon)[0], cast(lengths, DType.i32), x]


@translates_fused("FusedMatMul", 2, alpha=1.0, transA=0, transB=0)
def _scaled_product(node: Node) -> Tensor:
    return gemm(node[0], node[1], None, node.attributes)


@translates_fused(
    "FusedGemm", 3, alpha=1.0, beta=1.0, transA=0, transB=0, activation="", activation_alpha=None, activation_beta=None
)
def _activated_product(node: Node) -> Tensor:
    given = [node.attributes[key] for key in ("activation_alpha", "activation_beta") if key in node.attributes]
    return _activated(gemm(node[0], node[1], node.optional(2), node.attributes), node.attributes["activation"], given)


@translates_fused("FusedConv", 4, group=1, activation="", activation_params=(), **_WINDOW)
def _activated_convolution(node: Node) -> Tensor:
    y = quantised_products.conv(node[0], node[1], node.optional(2), node.attributes["group"], **window_of(node))
    return _activated(_sum(y, node.optional(3)), node.attributes["activation"], node.attributes["activation_params"])


def _activated(x: Tensor, name: str, given: list[float]) -> Tensor:
    if name == "Clip":
        return pointwise(lambda value, low, high: minimum(maximum(value, low), high), x, *given)
    if name and name.lower() not in ACTIVATIONS:
        raise Unsupported(f"the activation {name!a:.40}")
    function, defaults = ACTIVATIONS[name.lower() or "affine"]
    return pointwise(function, x, *[*given, *defaults[len(given) :]][: len(defaults)])
