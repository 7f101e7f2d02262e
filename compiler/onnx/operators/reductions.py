"""Reductions, and the normalisations that are made of them."""

from collections.abc import Sequence
from dataclasses import replace
from math import inf, prod

import numpy as np

from compiler.ir.dtypes import DType
from compiler.ir.expr import Index
from compiler.onnx.layouts import order_of, stored
from compiler.onnx.node import Node, normalised, translates
from compiler.onnx.operators.elementwise import converted, per_channel, pointwise
from compiler.onnx.operators.views import replaced, reshaped, sliced, transposed
from compiler.onnx.terms import Kind, Load, Tensor, Term, constant, define, fold, formula, held_as, literal

# The reducer, its term, and the result from the total and the number of terms.
_REDUCTIONS = {
    "Sum": ("sum", "{0}", "{0}"),
    "Mean": ("sum", "{0}", "{0} / {1}"),
    "Prod": ("prod", "{0}", "{0}"),
    "Max": ("max", "{0}", "{0}"),
    "Min": ("min", "{0}", "{0}"),
    "L1": ("sum", "abs({0})", "{0}"),
    "L2": ("sum", "{0} ** 2", "sqrt({0})"),
    "SumSquare": ("sum", "{0} ** 2", "{0}"),
    "LogSum": ("sum", "{0}", "log({0})"),
}


def _reduced(
    x: Tensor, axes: Sequence[int], reducer: str, term: str = "{0}", result: str = "{0}", dtype: DType | None = None
) -> Tensor:
    """The axes stay, with one element each."""
    order = order_of(x)
    axes, shape = [axis for axis in order if axis in axes], [1 if n in axes else e for n, e in enumerate(x.shape)]
    extents = [x.shape[axis] for axis in axes]

    def element(i: list[Index]) -> Term:
        def one(r: list[Index]) -> Term:
            return formula(term, x.at([r[axes.index(n)] if n in axes else k for n, k in enumerate(i)]))

        return formula(result, fold(reducer, extents, one), prod(extents))

    return define(Kind.reduction, dtype or x.dtype, shape, element, order)


def _shaped(node: Node, kept: Tensor, axes: Sequence[int]) -> Tensor:
    return (
        kept if node.attributes["keepdims"] else reshaped(kept, [e for n, e in enumerate(kept.shape) if n not in axes])
    )


@translates(*(f"Reduce{name}" for name in _REDUCTIONS))
def _reduce(node: Node) -> Tensor:
    x, (reducer, term, result) = node[0], _REDUCTIONS[node.op.removeprefix("Reduce")]
    every = range(0 if node.attributes.get("noop_with_empty_axes") else x.rank)
    axes = normalised(node.integers(1, "axes") or every, x.rank)
    if not x.size and reducer in ("max", "min"):
        neutral = ((-inf, inf) if x.dtype.is_float else x.dtype.limits)[reducer == "min"]
        return constant(np.full(node.shape, neutral), x.dtype)
    if not x.dtype.is_float and result != "{0}":
        result = f"{x.dtype.name}({result.format('f64({0})', '{1}')})"
    return _shaped(node, _reduced(x, axes, reducer, term, result), axes)


def norm_formulas(power: int) -> tuple[str, str]:
    """The term and the result of a p-norm."""
    return {1: ("abs({0})", "{0}"), 2: ("{0} ** 2", "sqrt({0})")}.get(
        power, (f"abs({{0}}) ** {power}", f"{{0}} ** (1 / {power})")
    )


@translates("GlobalLpPool")
def _global_norm(node: Node) -> Tensor:
    return _reduced(node[0], range(2, node[0].rank), "sum", *norm_formulas(node.attributes["p"]))


@translates("GlobalAveragePool", "GlobalMaxPool")
def _global_pool(node: Node) -> Tensor:
    return _reduced(node[0], range(2, node[0].rank), *_REDUCTIONS["Max" if "Max" in node.op else "Mean"])


@translates("ArgMax", "ArgMin")
def _position_of_extreme(node: Node) -> Tensor:
    x, axis, result = node[0], node.axis(), "{0}"
    if node.attributes.get("select_last_index"):
        x, result = sliced(x, {axis: range(x.shape[axis])[::-1]}), "{1} - 1 - {0}"
    return _shaped(node, _reduced(x, [axis], node.op.lower(), result=result, dtype=DType.i64), [axis])


@translates("CumSum")
def _running_sum(node: Node) -> Tensor:
    x, [axis] = node[0], normalised(node.integers(1) or [], node[0].rank)
    if not x.size:
        return x
    direction = {axis: range(x.shape[axis])[:: -1 if node.attributes["reverse"] else 1]}
    axes = [*(n for n in range(x.rank) if n != axis), axis]
    if node.attributes["reverse"] or node.attributes["exclusive"] or axis != x.rank - 1 or x.kind is not Kind.given:
        x = sliced(x, direction)
        x = stored(transposed(_delayed(x, axis) if node.attributes["exclusive"] else x, axes))
    sums = define(Kind.extern, x.dtype, x.shape, lambda i: formula("extern.cumsum({0})", Load(x, tuple(i))))
    return sliced(transposed(sums, np.argsort(axes).tolist()), direction)


def _delayed(x: Tensor, axis: int) -> Tensor:
    """One place further along the axis, behind a zero."""
    zero = literal(0, x.dtype)
    return define(Kind.view, x.dtype, x.shape, lambda i: x.at(replaced(i, axis, i[axis] - 1), zero, [axis]))


@translates("Softmax", "LogSoftmax")
def _softmax(node: Node) -> Tensor:
    x, axis = node[0], node.axis()
    if node.opset < 13 and axis < x.rank - 1 and x.size:  # it then ran over all later axes too
        return _softmax_along(node, x, list(range(axis, x.rank)))
    if isinstance(load := x.body, Load) and load.tensor.size == x.size and (shown := x.shown_axes([axis])):
        # Done before the reshape, it can share a kernel with what came before.
        moved = replace(load, tensor=_softmax_along(node, load.tensor, [*shown]))
        return define(Kind.view, x.dtype, x.shape, lambda _: moved)
    return _softmax_along(node, x, [axis]) if x.size else x


def _softmax_along(node: Node, x: Tensor, axes: list[int]) -> Tensor:
    top = _reduced(x, axes, "max")
    powers = pointwise("exp({0} - {1})", x, top)
    if node.op == "Softmax":
        return pointwise("{0} * {1}", powers, _reduced(powers, axes, "sum", result="1 / {0}"))
    # The largest term is 1. It is left out of the sum, and log(1 + rest) keeps its digits when the rest is tiny.
    others = _reduced(pointwise("{0} if {1} < {2} else 0", powers, x, top), axes, "sum")
    ties = _reduced(pointwise("0 if {1} < {2} else {0}", powers, x, top), axes, "sum", result="{0} - 1")
    rest = pointwise("{0} + {1}", others, ties)
    logarithm = pointwise("log(1 + {0}) * {0} / (1 + {0} - 1) if 1 + {0} > 1 else {0}", rest)
    return pointwise("{0} - {1} - {2}", x, top, logarithm)


def _standardised(node: Node, x: Tensor, axes: Sequence[int]) -> tuple[Tensor, Tensor, Tensor]:
    """With the mean, and the inverse of the standard deviation."""
    mean = _reduced(x, axes, *_REDUCTIONS["Mean"])
    scale = _inverse_rms(node, pointwise("{0} - {1}", x, mean), axes)
    return pointwise("({0} - {1}) * {2}", x, mean, scale), mean, scale


def _inverse_rms(node: Node, x: Tensor, axes: Sequence[int]) -> Tensor:
    return _reduced(x, axes, "sum", "{0} ** 2", f"rsqrt({{0}} / {{1}} + {node.attributes['epsilon']!r})")


def _affine(x: Tensor, gain: Tensor, bias: Tensor | None, dtype: DType) -> Tensor:
    x = converted(x, held_as(dtype))
    return pointwise("{0} * {1} + {2}", x, gain, bias) if bias else pointwise("{0} * {1}", x, gain)


@translates("LayerNormalization")
def _layer_normalisation(node: Node) -> list[Tensor]:
    standard, *statistics = _standardised(node, node[0], range(node.axis(), node[0].rank))
    return [_affine(standard, node[1], node.optional(2), node[0].dtype), *(converted(s, DType.f32) for s in statistics)]


@translates("RMSNormalization")
def _rms_normalisation(node: Node) -> Tensor:
    x = node[0]
    scaled = pointwise("{0} * {1}", x, _inverse_rms(node, x, range(node.axis(), x.rank)))
    return _affine(scaled, node[1], None, node[1].dtype)


@translates("InstanceNormalization")
def _instance_normalisation(node: Node) -> Tensor:
    x = node[0]
    return _affine(
        _standardised(node, x, range(2, x.rank))[0], per_channel(node[1], x), per_channel(node[2], x), x.dtype
    )
