"""Gathers and scatters, whose positions come from tensors."""

from collections.abc import Callable, Sequence
from functools import reduce
from math import prod
from operator import and_

from compiler.aten.elementwise import full
from compiler.aten.table import Result, Unsupported, axis_of, promoted, translates
from compiler.graph import Tensor
from compiler.graph.operators import gathers
from compiler.graph.operators.elementwise import pointwise
from compiler.graph.operators.extents import broadcast
from compiler.graph.operators.views import replaced, reshape
from compiler.graph.tensors import Position, define
from compiler.ir.dtypes import DType
from compiler.ir.expr import Index, flattened
from compiler.ir.facts import Facts
from compiler.ir.reducers import MAX, SUM
from compiler.scalars import Scalar, reduction, where

# Given an element of the result and the number of an update: whether that update is for it, and where its value is.
Lookup = Callable[[list[Index], list[Index]], tuple[Scalar, Sequence[Position]]]


def _with_an_axis(x: Tensor) -> Tensor:
    return x if x.rank else reshape(x, [1])


translates("embedding")(lambda _, table, indices, *__: gathers.gather(table, indices, 0))


@translates("index_select")
def _index_select(result: Result, x: Tensor, dim: int, indices: Tensor) -> Tensor:
    return reshape(gathers.gather(_with_an_axis(x), _with_an_axis(indices), axis_of(x, dim)), result.shape)


@translates("gather")
def _gather(result: Result, x: Tensor, dim: int, indices: Tensor, _: bool) -> Tensor:
    return reshape(gathers.gather_elements(_with_an_axis(x), _with_an_axis(indices), axis_of(x, dim)), result.shape)


class _Subscript:
    """NumPy's advanced indexing. The indices' axes stand where the indexed ones were if those adjoin, or else first."""

    def __init__(self, indices: Sequence[Tensor | None]) -> None:
        self.by_axis = {axis: each for axis, each in enumerate(indices) if each}
        if any(each.dtype in (DType.bool, DType.u8) for each in self.by_axis.values()):
            raise Unsupported("it is indexed by a mask")
        self.shape = broadcast(*(each.shape for each in self.by_axis.values()))
        first, last = min(self.by_axis), max(self.by_axis)
        self.start = first if last - first < len(self.by_axis) else 0

    def selected(self, own: Sequence[Index], chosen: Sequence[Index]) -> list[Index]:
        """A place in `x[indices]`, from one in `x` and one in the indices."""
        others = [k for axis, k in enumerate(own) if axis not in self.by_axis]
        return [*others[: self.start], *chosen, *others[self.start :]]


@translates("index.Tensor _unsafe_index.Tensor")
def _index(result: Result, x: Tensor, indices: Sequence[Tensor | None]) -> Tensor:
    subscript = _Subscript(indices)
    start, end = subscript.start, subscript.start + len(subscript.shape)

    def element(i: list[Index]) -> Scalar:
        others = iter([*i[:start], *i[end:]])

        def position(axis: int) -> Position:
            if not (each := subscript.by_axis.get(axis)):
                return next(others)
            return gathers.position(each, i[end - each.rank : end], x.shape[axis])

        return x.at([*map(position, range(x.rank))])

    return define(x.dtype, result.shape, element)


@translates("index_put _unsafe_index_put")
def _index_put(_: Result, x: Tensor, indices: Sequence[Tensor | None], values: Tensor, accumulates: bool) -> Tensor:
    match [each for each in indices if each]:
        case [mask] if mask.dtype is DType.bool and indices[0] and values.size == 1 and not accumulates:
            mask = reshape(mask, mask.shape + (1,) * (x.rank - mask.rank))
            return pointwise(lambda old, new, test: where(test, new, old), x, reshape(values, ()), mask)
    subscript = _Subscript(indices)

    def lookup(i: list[Index], n: list[Index]) -> tuple[Scalar, Sequence[Position]]:
        tests = (_is_at(each.at(n), i[axis], x.shape[axis]) for axis, each in subscript.by_axis.items())
        return reduce(and_, tests), subscript.selected(i, n)

    rank = x.rank - len(subscript.by_axis) + len(subscript.shape)  # the values may have more leading axes of 1
    values = reshape(values, values.shape[max(values.rank - rank, 0) :])
    return _scattered(x, values, subscript.shape, lookup, accumulates)


@translates("scatter.src scatter.value")
def _scatter(
    result: Result, x: Tensor, dim: int, indices: Tensor, values: Tensor | float, adds: bool = False
) -> Tensor:
    axis, x, indices = axis_of(x, dim), _with_an_axis(x), _with_an_axis(indices)
    values = _with_an_axis(values) if isinstance(values, Tensor) else full(values, Result(result.dtype, indices.shape))

    def lookup(i: list[Index], n: list[Index]) -> tuple[Scalar, Sequence[Position]]:
        at = replaced(i, axis, n[0])
        short = [
            Scalar(k) < own
            for a, (k, own) in enumerate(zip(i, indices.shape, strict=True))
            if a != axis and own != x.shape[a]
        ]
        return reduce(and_, [*short, _is_at(indices.at(at), i[axis], x.shape[axis])]), at

    return (
        reshape(_scattered(x, values, indices.shape[axis : axis + 1], lookup, adds), result.shape)
        if indices.size
        else x
    )


translates("scatter_add")(lambda result, x, dim, indices, values: _scatter(result, x, dim, indices, values, True))


def _is_at(index: Scalar, position: Index, extent: int) -> Scalar:
    return where(index < 0, index + extent, index).equals(Scalar(position))


def _may_pass(position: Position, extent: int, x: Tensor) -> bool:
    """Whether a position along one of the axes of `x` can lie past the end of a shorter axis of the updates."""
    return isinstance(position, Index) and extent != 1 and not Facts().over(x.axes).is_inside(position, extent)


def _scattered(x: Tensor, values: Tensor, updates: Sequence[int], lookup: Lookup, adds: bool) -> Tensor:
    """`updates` is the shape over which they are numbered. Unless it `adds`, the last update of an element stands."""
    values = promoted(values, x.dtype)

    def chosen(i: list[Index], n: list[Index], otherwise: Scalar | int) -> Scalar:
        is_own, at = lookup(i, n)
        return where(is_own, values.at(at), otherwise)

    if not prod(updates):
        return x
    if adds:
        return define(x.dtype, x.shape, lambda i: x.at(i) + reduction(SUM, updates, lambda n: chosen(i, n, 0)))
    if prod(updates) == 1:
        return define(x.dtype, x.shape, lambda i: chosen(i, [Index()] * len(updates), x.at(i)))

    def last(i: list[Index]) -> Scalar:
        return reduction(MAX, updates, lambda n: where(lookup(i, n)[0], Scalar(flattened(n, updates)), -1))

    numbers = define(DType.i64, x.shape, last)

    def element(i: list[Index]) -> Scalar:
        markers, number = [Index.of(f"update{n}") for n in range(len(updates))], numbers.at(i)
        digits = {marker: number // prod(updates[n + 1 :]) % updates[n] for n, marker in enumerate(markers)}
        at = [digits.get(k, k) if isinstance(k, Index) else k for k in lookup(i, markers)[1]]
        short = [n for n, pair in enumerate(zip(at[::-1], values.shape[::-1], strict=False), 1) if _may_pass(*pair, x)]
        return where(number >= 0, values.at(at, 0, [values.rank - n for n in short]), x.at(i))

    return define(x.dtype, x.shape, element)
