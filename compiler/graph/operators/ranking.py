"""Operators that pick the largest or smallest elements along an axis."""

from math import inf

from compiler.graph.operators.elementwise import pointwise
from compiler.graph.operators.extents import require_at_least
from compiler.graph.operators.gathers import gather_elements
from compiler.graph.operators.reductions import position_of_extreme
from compiler.graph.operators.routines import extern
from compiler.graph.operators.views import Positions, moved_axis, pad, strided_slice
from compiler.graph.tensors import Tensor, define, filled
from compiler.ir.dtypes import DType
from compiler.ir.reducers import MAX
from compiler.ir.sizes import capacities, capacity
from compiler.scalars import Scalar, identity, where


def top_k(x: Tensor, k: int, axis: int, is_largest: bool) -> list[Tensor]:
    """The values in order, and their positions. Of equal ones the first comes first, and NaN is the largest."""
    require_at_least(x.shape[axis] - k, 0, f"it takes {k} elements of an axis of {x.shape[axis]}")
    keys = moved_axis(x if is_largest else pointwise(_in_reverse_order, x), axis, x.rank - 1)
    shape = (*keys.shape[:-1], k)
    positions = filled(shape, 0, DType.i64)
    if positions.size:  # an extern takes only fixed shapes, so one that varies is filled up
        keys = pad(keys, {n: (0, capacity(e) - e) for n, e in enumerate(keys.shape)}, fill=identity(MAX, keys.dtype))
        _, positions = extern("topk", keys, [(dtype, tuple(capacities(shape))) for dtype in (keys.dtype, DType.i64)])
        positions = strided_slice(positions, {n: Positions(0, extent) for n, extent in enumerate(shape)})
    positions = moved_axis(positions, x.rank - 1, axis)
    return [gather_elements(x, positions, axis), positions]


def hardmax(x: Tensor, axis: int) -> Tensor:
    """1 at the first largest element, and 0 elsewhere."""
    first = position_of_extreme(x, axis, is_largest=True, prefers_last=False, keep_axis=True)
    return define(x.dtype, x.shape, lambda i: first.at(i).equals(Scalar(i[axis])))


def _in_reverse_order(x: Scalar) -> Scalar:
    """An integer is complemented, since its negative may overflow."""
    return where(x.equals(x), -x, -inf) if x.expr.dtype.is_float else -x - 1
