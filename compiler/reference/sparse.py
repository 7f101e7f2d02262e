"""Large scatters and segments, from a list of the terms that may count.

The list only has to be long enough: each listed term is still worked out with all of its conditions.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from math import prod

import numpy as np

from compiler.ir.dtypes import DType
from compiler.ir.expr import Axis, Expr, Index, Read, Reduce, substitute, variables
from compiler.ir.facts import Facts
from compiler.ir.guards import Sparsity
from compiler.reference.estimate import Array, Estimate, estimate, is_whole, working_type
from compiler.reference.reductions import Sum

FEWEST_TERMS = 1 << 16  # a smaller reduction is worked out in full, which relies on no reading of its conditions
_CHUNK = 1 << 21

Points = dict[str, Array]  # for each axis, its value in every listed term
Evaluate = Callable[[tuple[Axis, ...], Expr, Mapping[str, Array]], Estimate]  # over axes, given some more tensors


def reduce_sparsely(node: Reduce, axes: Sequence[Axis], sparsity: Sparsity, evaluate: Evaluate) -> Estimate:
    """The reduction's value all over the `axes`."""
    tied = [axis for axis in axes if axis.name in sparsity.bounded | sparsity.keys]
    others = tuple(axis for axis in axes if axis not in tied)
    extents = {axis.name: axis.extent for axis in (*tied, *node.axes)}
    places, width = (prod(axis.extent for axis in side) for side in (tied, others))
    lister = _Lister(sparsity, extents, evaluate, max(_CHUNK // width, places))

    def parts() -> Iterator[tuple[Array, Array, Array]]:
        for count, points in lister.listed(1, {}, sparsity.in_order(list(extents))):
            place = np.zeros(count, np.int64)
            for axis in tied:
                place = place * axis.extent + points[axis.name]
            terms = lister.at(count, points, node.body, others)
            error = np.zeros((count, 1)) if terms.exact else terms.error.reshape(count, width)
            yield place, terms.value.reshape(count, width), error

    if node.reducer.name == "sum":
        result = _sums(parts(), (places, width), node.dtype)
    else:
        result = _extremes(parts(), (places, width), node, evaluate((), sparsity.term.otherwise, {}).value)

    def arranged(array: Array) -> Array:
        own = [*tied, *others]
        shaped = np.broadcast_to(array, (places, width)).reshape([axis.extent for axis in own])
        return np.asarray(shaped.transpose([own.index(axis) for axis in axes]), order="C")

    return Estimate(arranged(result.value), result.error if result.exact else arranged(result.error))


class _Lister:
    def __init__(self, sparsity: Sparsity, extents: dict[str, int], evaluate: Evaluate, most: int) -> None:
        self._gaps, self._extents, self._evaluate, self._most = sparsity.term.gaps, extents, evaluate, most
        self._facts = Facts().over(sparsity.axes)

    def listed(self, count: int, points: Points, pending: list[str]) -> Iterator[tuple[int, Points]]:
        """Extends each point along the pending axes, as far as their bounds allow, a limited number at a time."""
        if not pending:
            yield count, points
            return
        start, stop = self._bounds(count, points, pending[0])
        ends = np.cumsum(np.maximum(stop - start, 0))
        for first in range(0, int(ends[-1]), self._most):
            numbers = np.arange(first, min(first + self._most, ends[-1]))
            parent = np.searchsorted(ends, numbers, side="right")
            own = {pending[0]: stop[parent] - (ends[parent] - numbers)}
            yield from self.listed(len(numbers), {a: v[parent] for a, v in points.items()} | own, pending[1:])

    def at(self, count: int, points: Points, expr: Expr, others: tuple[Axis, ...] = ()) -> Estimate:
        point = Axis("'point", count)
        reads = {name: Index.of(Read(f"'{name}", (Index.of(point.name),), DType.i64)) for name in points}
        tables = {f"'{name}": values for name, values in points.items()}
        return self._evaluate((point, *others), substitute(expr, reads), tables)

    def _bounds(self, count: int, points: Points, axis: str) -> tuple[Array, Array]:
        start, stop = np.zeros(count), np.full(count, float(self._extents[axis]))
        for gap in self._gaps:
            if stride := gap.coefficient(axis):
                rest = gap.without(axis)
                unknown = Index(tuple(t for t in rest.terms if not variables(Index.of(t[0])) <= points.keys()))
                known = self.at(count, points, rest - unknown)
                most = (known.value + known.error + self._facts.bounds(unknown)[1]) / abs(stride)
                start, stop = (np.fmax(start, np.ceil(-most)), stop) if stride > 0 else (start, np.fmin(stop, most + 1))
        return np.minimum(start, self._extents[axis]).astype(np.int64), np.maximum(stop, 0).astype(np.int64)


def _sums(parts: Iterator[tuple[Array, Array, Array]], shape: tuple[int, int], dtype: DType) -> Estimate:
    from scipy.sparse import csc_array  # slow to import, and seldom needed

    kind = np.float64 if dtype.is_float else np.int64
    total, counts = Sum(np.zeros(shape, kind)), np.zeros((shape[0], 1))
    for place, value, error in parts:
        chooser = csc_array((np.ones(len(place), kind), place, np.arange(len(place) + 1)), (shape[0], len(place)))
        size = chooser @ np.abs(value) if dtype.is_float else np.float64(0)
        total += Sum(chooser @ value.astype(kind), size, chooser @ error, bool(is_whole(value).all()))
        counts[:, 0] += np.bincount(place, minlength=shape[0])
    return total.finish(counts, dtype, 0, None)


def _extremes(
    parts: Iterator[tuple[Array, Array, Array]], shape: tuple[int, int], node: Reduce, otherwise: Array
) -> Estimate:
    is_max, dtype = node.reducer.name == "max", node.dtype
    choose, worst = np.maximum if is_max else np.minimum, ((-np.inf, np.inf) if dtype.is_float else dtype.limits)
    best, errors = np.full(shape, worst[not is_max], working_type(dtype)), np.zeros(shape)
    counts = np.zeros((shape[0], 1))
    for place, value, error in parts:
        choose.at(best, place, value)
        if error.any():
            np.maximum.at(errors, place, error)
        counts[:, 0] += np.bincount(place, minlength=shape[0])
    has_others = counts < prod(axis.extent for axis in node.axes)
    return estimate(np.where(has_others, choose(best, otherwise), best), errors)
