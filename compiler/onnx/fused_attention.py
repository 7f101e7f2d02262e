"""The translators of ONNX Runtime's own operators for attention."""

from math import inf
from operator import add

from compiler.graph import Tensor
from compiler.graph.operators import products
from compiler.graph.operators.attention import attention, from_heads, in_heads, rotated
from compiler.graph.operators.elementwise import pointwise
from compiler.graph.operators.gathers import position
from compiler.graph.operators.views import concatenate, replaced, reshape, split
from compiler.graph.tensors import Position, define
from compiler.ir.dtypes import DType
from compiler.ir.expr import Index
from compiler.onnx.node import Node, Unsupported
from compiler.onnx.operators import translates_fused
from compiler.scalars import Scalar, maximum, tanh, where

_MASKED = {"num_heads": 0, "scale": 0.0, "unidirectional": 0, "mask_filter_value": -10000.0}


def _scale(node: Node, q: Tensor) -> float:
    return float(node.attributes["scale"] or q.shape[3] ** -0.5)


def _masked_attention(node: Node, q: Tensor, k: Tensor, v: Tensor, mask: Tensor | None, bias: Tensor | None) -> Tensor:
    """The mask has each sequence's length, or 1 for each key that counts, perhaps for each query."""
    if mask and (mask.rank > 3 or (mask.rank == 1 and mask.shape != q.shape[:1])):
        raise Unsupported(f"its mask has the shape {mask.shape}")

    def score(product: Scalar, i: list[Index]) -> Scalar:
        value = product * _scale(node, q) + bias.at(i) if bias else product * _scale(node, q)
        if mask:
            given = mask.at([i[0], *i[5 - mask.rank :]])
            value += where(given > (Scalar(i[3]) if mask.rank == 1 else 0), 0, node.attributes["mask_filter_value"])
        if node.attributes["unidirectional"]:
            return where(Scalar(i[3] - i[2]) <= k.shape[2] - q.shape[2], value, -inf)
        return value

    return from_heads(attention(q, k, v, score))


@translates_fused("Attention", 6, qkv_hidden_sizes=None, **_MASKED)
def _projected_attention(node: Node) -> Tensor:
    if node.optional(4) or any(node.wanted[1:]):
        raise Unsupported("it has a cache")
    sizes, bias = node.attributes.get("qkv_hidden_sizes") or [node[1].shape[1] // 3] * 3, node.optional(2)
    parts = zip(split(node[1], 1, sizes), split(bias, 0, sizes) if bias else [None] * 3, strict=True)
    q, k, v = (in_heads(products.gemm(node[0], *part), node.attributes["num_heads"]) for part in parts)
    return _masked_attention(node, q, k, v, node.optional(3), node.optional(5))


@translates_fused("MultiHeadAttention", 8, **_MASKED)
def _multi_head_attention(node: Node) -> list[Tensor]:
    if not node.optional(2) or node[0].rank != 3:
        raise Unsupported("its queries, keys and values are packed in one tensor")
    given, heads, bias = [node[0], node[1], node[2]], node.attributes["num_heads"], node.optional(3)
    if bias:  # keys and values that come in heads have had theirs
        biases = split(bias, 0, [node[0].shape[2], node[0].shape[2], bias.size])
        given = [pointwise(add, x, own) if x.rank == 3 else x for x, own in zip(given, biases, strict=True)]
    q, k, v = (in_heads(x, heads) if x.rank == 3 else x for x in given)
    if node.optional(6):
        k, v = concatenate([node[6], k], 2), concatenate([node[7], v], 2)
    return [_masked_attention(node, q, k, v, node.optional(4), node.optional(5)), k, v]


@translates_fused("RotaryEmbedding", 4, num_heads=0, rotary_embedding_dim=0, interleaved=0, scale=1.0)
def _rotary_embedding(node: Node) -> Tensor:
    x, places, width = node[0], node[1], node.attributes["rotary_embedding_dim"] or 2 * node[2].shape[1]
    node.require("scale", 1.0)

    def row(batch: Index, token: Index) -> Position:
        if places.size == 1:  # that of the first token
            return places.at([Index()] * places.rank) + Scalar(token)
        return position(places, [batch, token], node[2].shape[0])

    heads = x if x.rank == 4 else in_heads(x, node.attributes["num_heads"] or x.shape[2] // width)
    turned = rotated(heads, node[2], node[3], row, width, node.attributes["interleaved"])
    return turned if x.rank == 4 else from_heads(turned)


@translates_fused(
    "GroupQueryAttention",
    11,
    **dict.fromkeys(["num_heads", "kv_num_heads", "scale", "softcap", "do_rotary", "rotary_interleaved"], 0),
    local_window_size=-1,
    smooth_softmax=0,
    causal=1,
)
def _grouped_attention(node: Node) -> list[Tensor]:
    """Each sequence has its own length, and its new keys follow its own past. So the cache is not simply joined."""
    node.require("smooth_softmax", 0, -1)
    node.require("causal", 1)
    heads = [node.attributes[name] for name in ("num_heads", "kv_num_heads", "kv_num_heads")]
    if node.optional(1):
        given = [node[0], node[1], node[2]]
    else:
        given = split(node[0], 2, [count * (node[0].shape[2] // sum(heads)) for count in heads])
    q, k, v = map(in_heads, given, heads)
    batch, _, tokens, _ = q.shape
    last, bias, places = reshape(node[5], [batch]), node.optional(10), node.optional(9)
    starts = define(DType.i32, [batch], lambda i: maximum(last.at(i) + 1 - tokens, 0))

    def row(batch: Index, token: Index) -> Position:
        return places.at([batch, token]) if places else starts.at([batch]) + Scalar(token)

    if node.attributes["do_rotary"]:
        turning = node[7], node[8], row, 2 * node[7].shape[1], node.attributes["rotary_interleaved"]
        q, k = rotated(q, *turning), rotated(k, *turning)

    def extended(past: Tensor | None, new: Tensor) -> Tensor:
        def element(i: list[Index]) -> Scalar:
            assert past
            place = Scalar(i[2]) - starts.at(i[:1])
            return where(place < 0, past.at(i, 0, [2]), where(place < tokens, new.at(replaced(i, 2, place)), 0))

        if not past or not past.shape[2]:
            return new
        return define(new.dtype, (*new.shape[:2], past.shape[2] + tokens, new.shape[3]), element)

    def score(product: Scalar, i: list[Index]) -> Scalar:
        value, cap, window = product * _scale(node, q), node.attributes["softcap"], node.attributes["local_window_size"]
        value = cap * tanh(value / cap) if cap else value
        age = starts.at(i[:1]) + Scalar(i[2] - i[3])
        is_seen = (age >= 0) & (age < window) if window >= 0 else age >= 0
        return where(is_seen, value + bias.at(i) if bias else value, -inf)

    k, v = extended(node.optional(3), k), extended(node.optional(4), v)
    return [from_heads(attention(q, k, v, score)), k, v]
