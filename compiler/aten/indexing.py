"""Gathers and scatters, whose positions come from tensors."""

from collections.abc import Sequence
from functools import reduce
from operator import and_

from compiler.aten.elementwise import full
from compiler.aten.table import Result, Unsupported, axis_of, promoted, translates
from compiler.graph import Tensor
from compiler.graph.operators import gathers
from compiler.graph.operators.computed_scatters import is_at, scatter_along, scattered
from compiler.graph.operators.elementwise import pointwise
from compiler.graph.operators.extents import broadcast
from compiler.graph.operators.views import reshape
from compiler.graph.tensors import Position, define
from compiler.ir.dtypes import DType
from compiler.ir.expr import Index
from compiler.ir.reducers import SUM
from compiler.scalars import Scalar, where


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
        tests = (is_at(each.at(n), i[axis], x.shape[axis]) for axis, each in subscript.by_axis.items())
        return reduce(and_, tests), subscript.selected(i, n)

    rank = x.rank - len(subscript.by_axis) + len(subscript.shape)  # the values may have more leading axes of 1
    values = reshape(values, values.shape[max(values.rank - rank, 0) :])
    return scattered(x, promoted(values, x.dtype), subscript.shape, lookup, SUM if accumulates else None)


@translates("scatter.src scatter.value")
def _scatter(
    result: Result, x: Tensor, dim: int, indices: Tensor, values: Tensor | float, adds: bool = False
) -> Tensor:
    axis, x, indices = axis_of(x, dim), _with_an_axis(x), _with_an_axis(indices)
    values = _with_an_axis(values) if isinstance(values, Tensor) else full(values, Result(result.dtype, indices.shape))

    return reshape(scatter_along(x, indices, promoted(values, x.dtype), axis, SUM if adds else None), result.shape)


translates("scatter_add")(lambda result, x, dim, indices, values: _scatter(result, x, dim, indices, values, True))
