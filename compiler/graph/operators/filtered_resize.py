"""The resizes that need a table of weights: those that filter against aliasing, and those of a region."""

from collections.abc import Mapping

import numpy as np

from compiler.graph.layouts import inherited_order
from compiler.graph.limits import require_table
from compiler.graph.operators.elementwise import pointwise
from compiler.graph.operators.resize import ALIGNMENTS, ROUNDINGS, Cubic, Target
from compiler.graph.operators.views import replaced, reshape, take
from compiler.graph.tensors import Tensor, constant, define, filled, held_as
from compiler.ir.dtypes import DType
from compiler.ir.expr import Index
from compiler.ir.reducers import SUM
from compiler.ir.sizes import NeedsFixedSize, varies
from compiler.network import Array
from compiler.scalars import Scalar, reduction, round_to_even, where

Region = Mapping[int, tuple[float, float]]  # by axis: where it starts and ends, as shares of the axis


def filtered_resize(
    x: Tensor,
    targets: Mapping[int, Target],
    placement: str | Region,
    rounding: str | None,
    cubic: Cubic | None,
    antialias: bool,
    outside: float,
) -> Tensor:
    """`placement` is one of `ALIGNMENTS`, or a region. Where that leaves the image, the result is `outside`."""
    dtype, masks = x.dtype, []
    for axis, target in targets.items():
        old, new = x.shape[axis], target.length
        if old == new and (isinstance(placement, str) or placement[axis] == (0, 1)):
            continue
        if varies(old, new):
            raise NeedsFixedSize(f"it filters or crops an axis of {old}")
        if not new:
            return filled([targets[n].length if n in targets else size for n, size in enumerate(x.shape)], 0, dtype)
        require_table(new)
        places = _places(old, target, placement if isinstance(placement, str) else placement[axis])
        if not isinstance(placement, str) and not (is_inside := (places >= 0) & (places <= old - 1)).all():
            masks.append(reshape(constant(is_inside, DType.bool), (new, *[1] * (x.rank - 1 - axis))))
        if rounding:
            halves = np.floor(2 * places) + np.ceil(2 * places)  # in quarters, which keeps each side of a tie
            x = take(x, {axis: constant(ROUNDINGS[rounding](halves, 4).clip(0, old - 1), DType.i64)})
        else:
            x = _blended(x, axis, places, min(target.numerator / target.denominator, 1) if antialias else 1, cubic)
    for mask in masks:
        x = pointwise(lambda value, is_inside: where(is_inside, value, outside), x, mask)
    return x if x.dtype in (dtype, held_as(dtype)) else pointwise(round_to_even, x, dtype=dtype)


def _places(old: int, target: Target, placement: str | tuple[float, float]) -> Array:
    if isinstance(placement, str):
        step, start, denominator = ALIGNMENTS[placement](old, *target)
        return np.asarray((np.arange(target.length) * float(step) + start) / denominator)
    first, last = placement
    return (np.linspace(first, last, target.length) if target.length > 1 else np.array([first + last]) / 2) * (old - 1)


def _blended(x: Tensor, axis: int, places: Array, scale: float, cubic: Cubic | None) -> Tensor:
    """The filter is stretched by `1 / scale`."""
    old, reach = x.shape[axis], int(np.ceil((2 if cubic else 1) / scale))
    require_table(2 * reach * len(places))
    pixels = np.floor(places)[:, None] + np.arange(1 - reach, 1 + reach)
    distances = np.abs(pixels - places[:, None]) * scale
    weights = np.maximum(1 - distances, 0)
    if cubic:
        weights = np.where(distances <= 1, cubic.weight(distances, True), cubic.weight(distances.clip(1, 2), False))
        weights *= (pixels >= 0) & (pixels < old) if cubic.excludes_outside else 1
    totals, dtype = weights.sum(1, keepdims=True), DType.f64 if x.dtype is DType.f64 else DType.f32
    table, shares = constant(pixels.clip(0, old - 1), DType.i32), constant(weights / (totals + (totals == 0)), dtype)

    def element(i: list[Index]) -> Scalar:
        def term(r: list[Index]) -> Scalar:
            return x.at(replaced(i, axis, table.at([i[axis], *r]))) * shares.at([i[axis], *r])

        return reduction(SUM, [2 * reach], term)

    return define(dtype, (*x.shape[:axis], len(places), *x.shape[axis + 1 :]), element, inherited_order([x], x.shape))
