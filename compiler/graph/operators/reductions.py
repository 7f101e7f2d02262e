"""Reductions along axes, and running sums."""

from collections.abc import Callable, Collection
from math import prod
from typing import NamedTuple

from compiler.graph.layouts import order_of
from compiler.graph.operators.extents import require_at_least
from compiler.graph.operators.routines import extern
from compiler.graph.operators.views import flip, moved_axis, pad, replaced, reshape
from compiler.graph.tensors import Tensor, define, filled, held_as
from compiler.ir.dtypes import DType
from compiler.ir.expr import Index, Reducer
from compiler.ir.reducers import ARGMAX, ARGMIN, MAX, MIN, PROD, SUM
from compiler.ir.sizes import capacity, larger, varies
from compiler.scalars import Scalar, identity, log, reduction, sqrt

_SUMMED_AT_ONCE = 16  # terms in each round of a running sum


class Statistic(NamedTuple):
    """`finish(reducer(term(x) for each x), count)`. Either function may be left out."""

    reducer: Reducer
    term: Callable[[Scalar], Scalar] | None = None
    finish: Callable[[Scalar, int], Scalar] | None = None

    def of(self, extents: list[int], element: Callable[[list[Index]], Scalar]) -> Scalar:
        total = reduction(self.reducer, extents, lambda r: self.term(element(r)) if self.term else element(r))
        return self.finish(total, prod(extents)) if self.finish else total


TOTAL, PRODUCT, LARGEST, SMALLEST = Statistic(SUM), Statistic(PROD), Statistic(MAX), Statistic(MIN)
MEAN = Statistic(SUM, finish=lambda total, count: total / count)
SUM_OF_SQUARES = Statistic(SUM, lambda x: x**2)
LOG_OF_SUM = Statistic(SUM, finish=lambda total, _: log(total))


def p_norm(p: int) -> Statistic:
    if p in (1, 2):
        return Statistic(SUM, abs) if p == 1 else Statistic(SUM, lambda x: x**2, lambda total, _: sqrt(total))
    return Statistic(SUM, lambda x: abs(x) ** p, lambda total, _: total ** (1 / p))


def reduce(x: Tensor, statistic: Statistic, axes: Collection[int], keep_axes: bool = True) -> Tensor:
    """With `keep_axes`, each reduced axis stays, with one element."""
    if not x.size and statistic.reducer in (MAX, MIN):
        shape = [1 if axis in axes else extent for axis, extent in enumerate(x.shape)]
        return _shaped(filled(shape, identity(statistic.reducer, x.dtype), x.dtype), axes, keep_axes)
    if statistic.reducer in (MAX, MIN):  # they have no value over an axis that is empty for some sizes
        missing = {axis: (0, larger(1 - x.shape[axis], 0)) for axis in axes}
        x = pad(x, missing, fill=identity(statistic.reducer, x.dtype))
    if (finish := statistic.finish) and not x.dtype.is_float:  # an f32 would lose the digits of a large integer
        statistic = statistic._replace(finish=lambda total, count: finish(total.cast(DType.f64), count))
    return _shaped(_reduced(x, statistic, axes, x.dtype), axes, keep_axes)


def position_of_extreme(x: Tensor, axis: int, is_largest: bool, prefers_last: bool, keep_axis: bool) -> Tensor:
    """An argmax or an argmin. Of several equal elements it gives the first, unless it `prefers_last`."""
    if x.size:
        require_at_least(x.shape[axis], 1, "its axis is empty")
    statistic = Statistic(ARGMAX if is_largest else ARGMIN)
    if prefers_last:
        x, statistic = flip(x, axis), statistic._replace(finish=lambda position, count: count - 1 - position)
    return _shaped(_reduced(x, statistic, [axis], DType.i64), [axis], keep_axis)


def _reduced(x: Tensor, statistic: Statistic, axes: Collection[int], dtype: DType) -> Tensor:
    order = order_of(x)
    looped = [axis for axis in order if axis in axes]  # so that the loops run through memory in order

    def element(i: list[Index]) -> Scalar:
        return statistic.of(
            [x.shape[axis] for axis in looped],
            lambda r: x.at([r[looped.index(axis)] if axis in looped else k for axis, k in enumerate(i)]),
        )

    return define(dtype, [1 if axis in axes else extent for axis, extent in enumerate(x.shape)], element, order)


def _shaped(kept: Tensor, axes: Collection[int], keep_axes: bool) -> Tensor:
    return kept if keep_axes else reshape(kept, [extent for axis, extent in enumerate(kept.shape) if axis not in axes])


def cumsum(x: Tensor, axis: int, is_exclusive: bool = False, is_reversed: bool = False) -> Tensor:
    """A formula would take quadratic work, so this calls `extern.cumsum`, which runs along the last axis."""
    if not x.size:
        return x
    if varies(*x.shape):
        return _cumsum_in_rounds(x, axis, is_exclusive, is_reversed)
    x = flip(x, axis) if is_reversed else x
    x = pad(x, {axis: (1, -1)}) if is_exclusive else x
    x = moved_axis(x, axis, x.rank - 1)
    [sums] = extern("cumsum", x, [(held_as(x.dtype), x.shape)])
    sums = moved_axis(sums, x.rank - 1, axis)
    return flip(sums, axis) if is_reversed else sums


def _cumsum_in_rounds(x: Tensor, axis: int, is_exclusive: bool, is_reversed: bool) -> Tensor:
    """An extern takes only fixed shapes. Here each round adds up 16 sums of the last one, so the work is n log n."""
    back, longest = 1 if is_reversed else -1, capacity(x.shape[axis])

    def added(parts: Tensor, span: int, skipped: int) -> Tensor:
        def element(i: list[Index]) -> Scalar:
            def term(r: list[Index]) -> Scalar:
                return parts.at(replaced(i, axis, i[axis] + (r[0] * span + skipped) * back), 0, [axis])

            return reduction(SUM, [min(_SUMMED_AT_ONCE, -(-longest // span))], term)

        return define(x.dtype, x.shape, element, order_of(parts))

    sums, span = added(x, 1, int(is_exclusive)), _SUMMED_AT_ONCE
    while span < longest:
        sums, span = added(sums, span, 0), span * _SUMMED_AT_ONCE
    return sums
