"""Operators that move data by a fixed rule. Most give a view, and a view of a constant shares the constant's memory."""

from collections.abc import Mapping, Sequence
from itertools import accumulate
from math import prod

import numpy as np

from compiler.graph.layouts import inherited_order, innermost, is_row_major
from compiler.graph.limits import require_table
from compiler.graph.scalars import Scalar, literal, where
from compiler.graph.tensors import Kind, Position, Tensor, constant, define
from compiler.ir.dtypes import DType
from compiler.ir.expr import Index, Quotient, Remainder, flattened

_CONCATENATED_AT_ONCE = 16  # more parts are joined in rounds, which keeps each formula short


def reshape(x: Tensor, shape: Sequence[int]) -> Tensor:
    if prod(shape) != x.size:
        raise ValueError(f"a tensor of shape {x.shape} cannot take the shape {tuple(shape)}")
    if x.data is not None:
        return constant(x.data.reshape(shape), x.dtype)

    def element(i: list[Index]) -> Scalar:
        flat = flattened(i, shape)
        return x.at([remainder(quotient(flat, prod(x.shape[n + 1 :])), extent) for n, extent in enumerate(x.shape)])

    return x if tuple(shape) == x.shape else define(x.dtype, shape, element)


def transpose(x: Tensor, axes: Sequence[int]) -> Tensor:
    """Axis `n` of the result is axis `axes[n]` of `x`."""
    if x.data is not None or not x.rank:
        return x if x.data is None else constant(x.data.transpose(axes), x.dtype)
    is_computed = x.kind not in (Kind.given, Kind.view, Kind.extern)
    if is_computed and is_row_major(x.order, x.shape) and innermost(x) == axes[-1]:
        x.order = tuple(axes)  # whole rows move, so the stage that makes them can write them where they are wanted
    return define(x.dtype, [x.shape[axis] for axis in axes], lambda i: x.at([i[n] for n in np.argsort(axes)]))


def strided_slice(x: Tensor, ranges: Mapping[int, range]) -> Tensor:
    """`ranges` has the positions to keep along some axes: `x[:, 1:7:2]` is `{1: range(1, 7, 2)}`."""
    kept = [ranges.get(axis, range(extent)) for axis, extent in enumerate(x.shape)]
    if x.data is not None and all(kept):
        return constant(x.data[tuple(slice(r.start, r.stop if r.stop >= 0 else None, r.step) for r in kept)], x.dtype)
    return define(
        x.dtype, [*map(len, kept)], lambda i: x.at([n * r.step + r.start for n, r in zip(i, kept, strict=True)])
    )


def flip(x: Tensor, axis: int) -> Tensor:
    return strided_slice(x, {axis: range(x.shape[axis])[::-1]})


def split(x: Tensor, axis: int, sizes: Sequence[int]) -> list[Tensor]:
    """The last part is cut short where the axis ends."""
    starts, whole = accumulate(sizes, initial=0), range(x.shape[axis])
    return [strided_slice(x, {axis: whole[start : start + size]}) for size, start in zip(sizes, starts, strict=False)]


def expand(x: Tensor, shape: Sequence[int]) -> Tensor:
    return define(x.dtype, shape, x.at)


def tile(x: Tensor, shape: Sequence[int]) -> Tensor:
    """Repeats `x` along each axis until it has that shape."""
    return define(x.dtype, shape, lambda i: x.at([*map(remainder, i, x.shape)]))


def concatenate(tensors: Sequence[Tensor], axis: int) -> Tensor:
    parts = [tensor for tensor in tensors if tensor.shape[axis]] or [tensors[0]]
    while len(parts) > 1:
        starts = range(0, len(parts), _CONCATENATED_AT_ONCE)
        parts = [_joined(parts[start : start + _CONCATENATED_AT_ONCE], axis) for start in starts]
    return parts[0]


def _joined(parts: list[Tensor], axis: int) -> Tensor:
    *starts, total = accumulate((part.shape[axis] for part in parts), initial=0)

    def element(i: list[Index]) -> Scalar:
        *earlier, chosen = (p.at(replaced(i, axis, i[axis] - start)) for p, start in zip(parts, starts, strict=True))
        for value, end in reversed(list(zip(earlier, starts[1:], strict=True))):
            chosen = where(Scalar(i[axis]) < end, value, chosen)
        return chosen

    first = parts[0]
    shape = (*first.shape[:axis], total, *first.shape[axis + 1 :])
    return define(first.dtype, shape, element, inherited_order(parts, first.shape))


def pad(x: Tensor, widths: Mapping[int, tuple[int, int]], mode: str = "constant", fill: float = 0) -> Tensor:
    """`widths` has what to add before and after some axes; a negative width crops. The modes are those of `np.pad`."""
    widths = {axis: pair for axis, pair in widths.items() if any(pair)}
    shape = [extent + sum(widths.get(axis, ())) for axis, extent in enumerate(x.shape)]
    if not widths:
        return x
    if mode == "constant":
        before = [widths.get(axis, (0, 0))[0] for axis in range(x.rank)]
        return define(x.dtype, shape, lambda i: x.at([k - n for k, n in zip(i, before, strict=True)], fill, widths))
    tables = {}
    for axis, (low, high) in widths.items():
        require_table(max(x.shape[axis], shape[axis]))
        kept = np.arange(max(-low, 0), x.shape[axis] - max(-high, 0))
        tables[axis] = constant(np.pad(kept, (max(low, 0), max(high, 0)), mode), DType.i64)  # type: ignore[call-overload]
    return take(x, tables)


def take(x: Tensor, tables: Mapping[int, Tensor]) -> Tensor:
    """Along each of some axes, position `n` of the result is position `table[n]` of `x`."""
    shape = [tables[axis].size if axis in tables else extent for axis, extent in enumerate(x.shape)]

    def position(axis: int, index: Index) -> Position:
        value = tables[axis].at([index]) if axis in tables and x.shape[axis] > 1 else Scalar(index)
        return value.expr if isinstance(value.expr, Index) else value

    return define(x.dtype, shape, lambda i: x.at([*map(position, range(x.rank), i)]), inherited_order([x], x.shape))


def triangle(x: Tensor, diagonal: Tensor, is_upper: bool) -> Tensor:
    """Keeps the upper or lower triangle of the last two axes, up to a diagonal that is 0 for the main one."""

    def element(i: list[Index]) -> Scalar:
        own, last = Scalar(i[-1] - i[-2]), diagonal.at(i)
        return where(own >= last if is_upper else own <= last, x.at(i), literal(0, x.dtype))

    return define(x.dtype, x.shape, element)


def depth_to_space(x: Tensor, size: int, has_channels_first: bool) -> Tensor:
    """Spreads channels over blocks of `size` × `size` pixels. PyTorch's `pixel_shuffle` has the channels first."""
    batch, depth, height, width = x.shape
    channels = depth // size**2
    if has_channels_first:
        blocks = transpose(reshape(x, (batch, channels, size, size, height, width)), (0, 1, 4, 2, 5, 3))
    else:
        blocks = transpose(reshape(x, (batch, size, size, channels, height, width)), (0, 3, 4, 1, 5, 2))
    return reshape(blocks, (batch, channels, height * size, width * size))


def same_view_of(x: Tensor, view: Tensor) -> Tensor:
    """Rearranges `x` as the view rearranges its own source, which has the same shape."""
    read = view.view
    assert read
    return define(x.dtype, view.shape, lambda _: x.at(read.indices))


def quotient(index: Index, divisor: int) -> Index:
    return Index.of(Quotient(index, divisor))


def remainder(index: Index, divisor: int) -> Index:
    return Index.of(Remainder(index, divisor))


def replaced(indices: Sequence[Position], axis: int, position: Position) -> list[Position]:
    return [*indices[:axis], position, *indices[axis + 1 :]]
