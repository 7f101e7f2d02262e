"""The translator for each ONNX operator. It reads the node's inputs and attributes, and calls the graph's operator."""

import operator
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import reduce
from math import inf, prod
from typing import Any, Literal

from compiler import scalars
from compiler.graph import Tensor, constant
from compiler.graph.operators import (
    activations,
    gathers,
    normalisations,
    products,
    quantised_products,
    ranking,
    reductions,
    views,
    windows,
)
from compiler.graph.operators.elementwise import cast, divide, pointwise, power, truncated_remainder
from compiler.graph.operators.extents import agreed, broadcast, rounded_up
from compiler.graph.operators.quantisation import on_codes, quantised_form
from compiler.graph.operators.routines import scan
from compiler.graph.operators.trigonometry import TRIGONOMETRIC
from compiler.graph.tensors import define, filled
from compiler.ir.dtypes import DType
from compiler.onnx import shapes, small_types
from compiler.onnx.node import Node, Unsupported, dtype_of, normalised
from compiler.scalars import Scalar

Translator = Callable[[Node], Tensor | Sequence[Tensor]]


def _formula(formula: Callable[..., Scalar], *attributes: str, dtype: DType | None = None) -> Translator:
    """For an elementwise operator. The formula takes the node's inputs, and then these attributes."""
    return lambda node: pointwise(formula, *node.operands, *(node.attributes[name] for name in attributes), dtype=dtype)


def _variadic(formula: Callable[..., Scalar]) -> Callable[[Node], Tensor]:
    return lambda node: reduce(lambda a, b: pointwise(formula, a, b), node.operands)


def _reduction(statistic: reductions.Statistic) -> Translator:
    return lambda node: reductions.reduce(node[0], statistic, _reduced_axes(node), node.attributes["keepdims"])


def _reduced_axes(node: Node) -> list[int]:
    every = range(0 if node.attributes.get("noop_with_empty_axes") else node[0].rank)
    return normalised(node.integers(1, "axes") or every, node[0].rank)


def _global_pool(node: Node, statistic: reductions.Statistic) -> Tensor:
    return reductions.reduce(node[0], statistic, range(2, node[0].rank))


# Operators that need no more than a line. Each of the others has a function below.
TRANSLATORS: dict[str, Translator] = {
    **{name.title(): _formula(formula) for name, formula in TRIGONOMETRIC.items()},
    "Abs": _formula(abs),
    "Add": _formula(operator.add),
    "And": _formula(operator.and_),
    "BitwiseAnd": _formula(scalars.bitwise_and),
    "BitwiseNot": _formula(lambda x: -x - 1),
    "BitwiseOr": _formula(scalars.bitwise_or),
    "BitwiseXor": _formula(scalars.bitwise_xor),
    "Ceil": _formula(scalars.ceil),
    "Celu": _formula(activations.celu, "alpha"),
    "Concat": lambda node: views.concatenate(node.operands, node.axis()),
    "Cos": _formula(scalars.cos),
    "Div": lambda node: divide(node[0], node[1]),
    "Einsum": lambda node: products.einsum(node.attributes["equation"], node.operands),
    "Elu": _formula(activations.elu, "alpha"),
    "Equal": _formula(Scalar.equals, dtype=DType.bool),
    "Erf": _formula(scalars.erf),
    "Exp": _formula(scalars.exp),
    "Expand": lambda node: views.expand(node[0], broadcast(node[0].shape, shapes.checked(node.shaping(1)))),
    "Expm1": _formula(scalars.expm1),
    "Flatten": lambda node: views.reshape(node[0], shapes.flattened(node[0].shape, node.attributes["axis"])),
    "Floor": _formula(scalars.floor),
    "Gather": lambda node: gathers.gather(node[0], node[1], node.axis()),
    "GatherElements": lambda node: gathers.gather_elements(node[0], node[1], node.axis()),
    "GatherND": lambda node: gathers.gather_slices(node[0], node[1], node.attributes.get("batch_dims", 0)),
    "GlobalAveragePool": lambda node: _global_pool(node, reductions.MEAN),
    "GlobalLpPool": lambda node: _global_pool(node, reductions.p_norm(node.attributes["p"])),
    "GlobalMaxPool": lambda node: _global_pool(node, reductions.LARGEST),
    "Greater": _formula(operator.gt, dtype=DType.bool),
    "GreaterOrEqual": _formula(operator.ge, dtype=DType.bool),
    "HardSigmoid": _formula(activations.hard_sigmoid, "alpha", "beta"),
    "HardSwish": _formula(activations.hard_swish),
    "Identity": lambda node: node[0],
    "InstanceNormalization": lambda node: normalisations.instance_norm(node[0], node[1], node[2], node.epsilon),
    "IsNaN": _formula(lambda x: x.differs_from(x), dtype=DType.bool),
    "LeakyRelu": _formula(activations.leaky_relu, "alpha"),
    "Less": _formula(operator.lt, dtype=DType.bool),
    "LessOrEqual": _formula(operator.le, dtype=DType.bool),
    "Log": _formula(scalars.log),
    "Log1p": _formula(scalars.log1p),
    "MatMul": lambda node: quantised_products.matmul(node[0], node[1]),
    "Max": _variadic(scalars.maximum),
    "Mean": lambda node: pointwise(operator.truediv, _variadic(operator.add)(node), len(node.operands)),
    "Min": _variadic(scalars.minimum),
    "Mish": _formula(activations.mish),
    "Mod": lambda node: pointwise(truncated_remainder if node.attributes["fmod"] else operator.mod, node[0], node[1]),
    "Mul": _formula(operator.mul),
    "Neg": _formula(operator.neg),
    "Not": _formula(operator.invert),
    "Or": _formula(operator.or_),
    "Pow": lambda node: power(node[0], node[1]),
    "PRelu": _formula(activations.leaky_relu),
    "Reciprocal": _formula(lambda x: 1 / x),
    "ReduceL1": _reduction(reductions.p_norm(1)),
    "ReduceL2": _reduction(reductions.p_norm(2)),
    "ReduceLogSum": _reduction(reductions.LOG_OF_SUM),
    "ReduceLogSumExp": lambda n: normalisations.log_sum_exp(n[0], _reduced_axes(n), n.attributes["keepdims"]),
    "ReduceMax": _reduction(reductions.LARGEST),
    "ReduceMean": _reduction(reductions.MEAN),
    "ReduceMin": _reduction(reductions.SMALLEST),
    "ReduceProd": _reduction(reductions.PRODUCT),
    "ReduceSum": _reduction(reductions.TOTAL),
    "ReduceSumSquare": _reduction(reductions.SUM_OF_SQUARES),
    "Relu": _formula(activations.relu),
    "RMSNormalization": lambda node: normalisations.rms_norm(node[0], node.trailing_axes(), node[1], node.epsilon),
    "Round": _formula(scalars.round_to_even),
    "Selu": _formula(activations.selu, "alpha", "gamma"),
    "Shrink": _formula(activations.shrink, "lambd", "bias"),
    "Sigmoid": _formula(scalars.sigmoid),
    "Sign": _formula(activations.sign),
    "Sin": _formula(scalars.sin),
    "Softplus": _formula(activations.softplus),
    "Softsign": _formula(activations.softsign),
    "Sqrt": _formula(scalars.sqrt),
    "Sub": _formula(operator.sub),
    "Sum": _variadic(operator.add),
    "Swish": _formula(activations.swish, "alpha"),
    "Tanh": _formula(scalars.tanh),
    "ThresholdedRelu": _formula(activations.thresholded_relu, "alpha"),
    "Tile": lambda node: views.tile(node[0], shapes.checked([*map(operator.mul, node[0].shape, node.shaping(1))])),
    "Transpose": lambda n: quantised_products.transpose(n[0], n.attributes.get("perm") or range(n[0].rank)[::-1]),
    "Trilu": lambda node: views.triangle(node[0], node.optional(1) or constant(0, DType.i64), node.attributes["upper"]),
    "Where": lambda node: pointwise(lambda a, test, b: scalars.where(test, a, b), node[1], node[0], node[2]),
    "Xor": _formula(Scalar.differs_from),
}


FUSED: dict[str, Translator] = {}


def translates(*operators: str) -> Callable[[Translator], Translator]:
    def register(translator: Translator) -> Translator:
        TRANSLATORS.update(dict.fromkeys(operators, translator))
        return translator

    return register


def translates_fused(name: str, inputs: int, **defaults: Any) -> Callable[[Translator], Translator]:
    """For one of ONNX Runtime's own operators. These gain inputs and attributes without a new version, so a node that
    has more than `inputs`, or an attribute that is not among the `defaults`, is refused."""

    def register(translator: Translator) -> Translator:
        def checked(node: Node) -> Tensor | Sequence[Tensor]:
            if unknown := [key for key, value in node.attributes.items() if key not in defaults and value]:
                raise Unsupported(f"its attribute {unknown[0]!a:.60}")
            if extra := [n for n, given in enumerate(node.inputs, 1) if given and n > inputs]:
                raise Unsupported(f"its input {extra[0]}")
            known = {key: value for key, value in defaults.items() if value is not None}
            return translator(replace(node, attributes=known | node.attributes))

        FUSED[name] = checked
        return translator

    return register


# Elementwise operators


@translates("Cast", "CastLike")
def _cast(node: Node) -> Tensor:
    if (wanted := node.element_type) in small_types.FLOAT_BITS:
        return as_small_float(node[0], node)
    return (
        small_types.wrapped(node[0], wanted) if wanted in small_types.INTEGER_BITS else cast(node[0], dtype_of(wanted))
    )


def as_small_float(x: Tensor, node: Node) -> Tensor:
    """Rounded to the type of the node's result. One that has neither infinity nor NaN always saturates."""
    saturates, mode = node.attributes.get("saturate", 1), node.attributes.get("round_mode", "up")
    return small_types.decoded(small_types.encoded(x, node.element_type, saturates, mode), node.element_type)


@translates("BitShift")
def _shift(node: Node) -> Tensor:
    shift = node.choice("direction", {"LEFT": scalars.shift_left, "RIGHT": scalars.shift_right})
    last = node[0].dtype.bits - 1

    def shifted(x: Scalar, count: Scalar) -> Scalar:
        return scalars.where((count >= 0) & (count <= last), shift(x, count), shift(shift(x, last), 1))

    return pointwise(shifted, node[0], node[1])


@translates("Clip")
def _clip(node: Node) -> Tensor:
    low, high = node.optional(1) or node.attributes.get("min"), node.optional(2) or node.attributes.get("max")
    raised = node[0] if low is None else pointwise(scalars.maximum, node[0], low)
    return raised if high is None else pointwise(scalars.minimum, raised, high)


@translates("Dropout")
def _dropout(node: Node) -> list[Tensor]:
    if any(node.integers(2) or ()):
        raise Unsupported("it is in training mode")
    return [node[0], filled(node[0].shape, 1, DType.bool if node.opset >= 10 else node[0].dtype)]


@translates("Gelu")
def _gelu(node: Node) -> Tensor:
    return pointwise(node.choice("approximate", {"none": activations.gelu, "tanh": activations.gelu_by_tanh}), node[0])


@translates("IsInf")
def _is_infinite(node: Node) -> Tensor:
    ends = [inf] * node.attributes["detect_positive"] + [-inf] * node.attributes["detect_negative"]
    false = scalars.literal(False, DType.bool)
    return pointwise(lambda x: reduce(operator.or_, map(x.equals, ends), false), node[0], dtype=DType.bool)


# Operators that move data


@translates("Reshape")
def _reshape(node: Node) -> Tensor:
    allows_zero = bool(node.attributes.get("allowzero"))
    return views.reshape(node[0], shapes.reshaped(node[0].shape, node.shaping(1), allows_zero))


@translates("Squeeze", "Unsqueeze")
def _change_of_rank(node: Node) -> Tensor:
    x, axes = node[0], [*map(operator.index, node.shaping(1, "axes"))]
    if node.op == "Unsqueeze":
        return views.reshape(x, shapes.unsqueezed(x.shape, axes))
    return views.reshape(x, shapes.squeezed(x.shape, axes if node.optional(1) or "axes" in node.attributes else None))


@translates("Slice")
def _slice(node: Node) -> Tensor:
    x, starts, ends = node[0], node.extents(1, "starts") or [], node.extents(2, "ends") or []
    axes = normalised(node.integers(3, "axes") or range(len(starts)), x.rank)
    ranges = {}
    for axis, start, end, step in zip(axes, starts, ends, node.integers(4) or [1] * len(starts), strict=True):
        ranges[axis] = shapes.sliced(x.shape[axis], start, end, step)
    return views.strided_slice(x, ranges)


@translates("Split")
def _split(node: Node) -> list[Tensor]:
    x, axis, parts = node[0], node.axis(), len(node.wanted)
    if sizes := node.extents(1, "split"):
        agreed(sum(shapes.checked(sizes)), x.shape[axis], "the lengths of its parts and of its axis")
    return views.split(x, axis, sizes or [rounded_up(x.shape[axis], parts)] * parts)


@translates("Pad")
def _pad(node: Node) -> Tensor:
    x, mode = node[0], node.require("mode", "constant", "reflect", "edge", "wrap")
    axes, pads = normalised(node.integers(3) or range(x.rank), x.rank), node.extents(1, "pads") or []
    value = node.known(2) if mode == "constant" and any(pads) else None
    fill = value.item() if value is not None and value.size else node.attributes.get("value", 0)
    return views.pad(x, dict(zip(axes, _pairs(pads), strict=True)), mode, fill)


def _pairs(pads: Sequence[int]) -> list[tuple[int, int]]:
    """ONNX lists the padding before each axis, and then the padding after each."""
    return list(zip(pads[: len(pads) // 2], pads[len(pads) // 2 :], strict=True))


@translates("DepthToSpace")
def _depth_to_space(node: Node) -> Tensor:
    return views.depth_to_space(node[0], node.attributes["blocksize"], node.choice("mode", {"DCR": False, "CRD": True}))


@translates("SpaceToDepth")
def _space_to_depth(node: Node) -> Tensor:
    return views.space_to_depth(node[0], node.attributes["blocksize"], node.choice("mode", {"DCR": False, "CRD": True}))


# Reductions and normalisations


@translates("MeanVarianceNormalization")
def _standardised(node: Node) -> Tensor:
    axes = normalised(node.attributes["axes"] or range(node[0].rank), node[0].rank)
    centred = pointwise(operator.sub, node[0], reductions.reduce(node[0], reductions.MEAN, axes))
    variance = reductions.reduce(pointwise(pow, centred, 2), reductions.MEAN, axes)
    epsilon = node.attributes.get("epsilon", 1e-9)
    return pointwise(lambda x, spread: x / (scalars.sqrt(spread) + epsilon), centred, variance)


@translates("ArgMax", "ArgMin")
def _position_of_extreme(node: Node) -> Tensor:
    prefers_last, keep_axis = bool(node.attributes.get("select_last_index")), node.attributes["keepdims"]
    return reductions.position_of_extreme(node[0], node.axis(), node.op == "ArgMax", prefers_last, keep_axis)


@translates("CumSum")
def _running_sum(node: Node) -> Tensor:
    [axis] = normalised(node.integers(1) or [], node[0].rank)
    return reductions.cumsum(node[0], axis, node.attributes["exclusive"], node.attributes["reverse"])


@translates("CumProd")
def _running_product(node: Node) -> Tensor:
    x, [axis], is_reversed = node[0], normalised(node.integers(1) or [], node[0].rank), node.attributes["reverse"]
    x = views.pad(x, {axis: (-1, 1) if is_reversed else (1, -1)}, fill=1) if node.attributes["exclusive"] else x
    return _running(operator.mul, 1, x, axis, is_reversed)


@translates("LogCumSumExp")
def _running_log_sum(node: Node) -> Tensor:
    def merged(a: Scalar, b: Scalar) -> Scalar:
        return scalars.maximum(a, b) + scalars.log1p(scalars.exp(scalars.where(a.equals(b), 0, -abs(a - b))))

    return _running(merged, -inf, node[0], node.axis(), False)


def _running(
    merge: Callable[[Scalar, Scalar], Scalar], start: float, x: Tensor, axis: int, is_reversed: bool
) -> Tensor:
    if not x.size:
        return x
    x = views.moved_axis(x, axis, 0)
    initial = filled(x.shape[1:], start, x.dtype)
    [history] = scan(lambda states, slices: [pointwise(merge, *states, *slices)], [initial], [x], is_reversed)
    return views.moved_axis(history, 0, axis)


@translates("TopK")
def _top_k(node: Node) -> list[Tensor]:
    [k] = node.shaping(1) if node.optional(1) else [node.attributes["k"]]
    return ranking.top_k(node[0], k, node.axis(), node.attributes.get("largest", 1))


@translates("Hardmax")
def _hardmax(node: Node) -> Tensor:
    if node.opset >= 13:
        return ranking.hardmax(node[0], node.axis())
    rows = views.reshape(node[0], shapes.flattened(node[0].shape, node.axis()))
    return views.reshape(ranking.hardmax(rows, 1), node[0].shape)


@translates("LpNormalization")
def _unit_norm(node: Node) -> Tensor:
    norms = reductions.reduce(node[0], reductions.p_norm(node.require("p", 2, 1)), [node.axis()])
    return pointwise(lambda value, norm: scalars.where(norm.equals(0), 0, value / norm), node[0], norms)


@translates("LRN")
def _local_response(node: Node) -> Tensor:
    return normalisations.local_response_norm(
        node[0], *map(node.attributes.__getitem__, ("size", "alpha", "beta", "bias"))
    )


@translates("Softmax", "LogSoftmax")
def _softmax(node: Node) -> Tensor:
    axes = [node.axis()] if node.opset >= 13 else node.trailing_axes()
    return normalisations.softmax(node[0], axes, is_logarithm=node.op == "LogSoftmax")


@translates("LayerNormalization")
def _layer_normalisation(node: Node) -> list[Tensor]:
    y, *statistics = normalisations.layer_norm(node[0], node.trailing_axes(), node[1], node.optional(2), node.epsilon)
    return [y, *(cast(statistic, DType.f32) for statistic in statistics)]


@translates("GroupNormalization")
def _group_normalisation(node: Node) -> Tensor:
    """The standard's function for it takes the variance as E[x²] - E[x]², which goes negative at a large mean."""
    return normalisations.group_norm(node[0], node.attributes["num_groups"], node[1], node[2], node.epsilon)


@translates("BatchNormalization")
def _batch_normalisation(node: Node) -> Tensor:
    if node.attributes.get("training_mode") or any(node.wanted[1:]):
        raise Unsupported("it is in training mode")
    node.require("spatial", 1)
    return normalisations.batch_norm(node[0], node[1], node[2], node[3], node[4], node.epsilon)


# Products and sliding windows


@translates("Gemm")
def _general_product(node: Node) -> Tensor:
    return gemm(node[0], node[1], node.optional(2), node.attributes)


def gemm(a: Tensor, b: Tensor, addend: Tensor | None, attributes: Mapping[str, Any]) -> Tensor:
    def operand(x: Tensor, is_transposed: bool) -> Tensor:
        axes = [*range(x.rank - 2), x.rank - 1, x.rank - 2]
        return quantised_products.transpose(x, axes) if is_transposed and x.rank > 1 else x

    a, b = operand(a, attributes["transA"]), operand(b, attributes["transB"])
    alpha, beta = attributes["alpha"], attributes.get("beta", 1)
    if b.rank == 2 and not quantised_form(b):
        return products.gemm(a, b, addend, alpha, beta)
    scaled = quantised_products.matmul(a, b)
    scaled = scaled if alpha == 1 else pointwise(operator.mul, scaled, alpha)
    return pointwise(lambda total, more: total + beta * more, scaled, addend) if addend and beta else scaled


def window_of(node: Node) -> windows.Window:
    pads = _pairs(node.attributes.get("pads") or [])
    paddings: dict[str, Any] = {"NOTSET": pads, "VALID": pads, "SAME_UPPER": "same_upper", "SAME_LOWER": "same_lower"}
    return {
        "strides": node.attributes.get("strides", ()),
        "dilations": node.attributes.get("dilations", ()),
        "padding": node.choice("auto_pad", paddings),
        "ceil_mode": bool(node.attributes.get("ceil_mode")),
    }


@translates("Conv")
def _convolution(node: Node) -> Tensor:
    return quantised_products.conv(node[0], node[1], node.optional(2), node.attributes["group"], **window_of(node))


@translates("ConvTranspose")
def _transposed_convolution(node: Node) -> Tensor:
    groups, extra = node.attributes["group"], node.attributes.get("output_padding", ())
    sizes = node.attributes.get("output_shape", ())[2 - node[0].rank :]
    return windows.conv_transpose(node[0], node[1], node.optional(2), groups, extra, sizes, **window_of(node))


@translates("MaxPool", "LpPool")
def _pool(node: Node) -> list[Tensor]:
    x, taps = node[0], node.attributes["kernel_shape"]
    statistic = reductions.LARGEST if node.op == "MaxPool" else reductions.p_norm(node.attributes["p"])
    if node.op == "MaxPool" and not any(node.wanted[1:]):
        return [on_codes(lambda image: windows.pool(image, statistic, taps, **window_of(node)), x)]
    pooled = windows.pool(x, statistic, taps, **window_of(node))
    if not any(node.wanted[1:]):
        return [pooled]
    node.require("storage_order", 0)
    own, pixels = windows.positions_of_largest(x, pooled, taps, **window_of(node)), prod(x.shape[2:])
    return [pooled, define(DType.i64, own.shape, lambda i: own.at(i) + Scalar((i[0] * x.shape[1] + i[1]) * pixels))]


@translates("Col2Im")
def _overlap_add(node: Node) -> Tensor:
    return windows.overlap_add(node[0], shapes.checked(node.shaping(1)), node.integers(2) or [], **window_of(node))


@translates("AveragePool")
def _average_pool(node: Node) -> Tensor:
    divisor: Literal["input", "padded", "window"] = "input"
    if node.attributes.get("count_include_pad"):
        # Before opset 19, ONNX Runtime counts the whole of a window that overhangs a short axis.
        divisor = "padded" if node.attributes.get("ceil_mode") or node.opset >= 19 else "window"
    return windows.average_pool(node[0], node.attributes["kernel_shape"], divisor, **window_of(node))
