"""Operators that move data by a fixed rule. Most give a view, and a view of a constant shares the constant's memory."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import accumulate, pairwise
from math import prod
from typing import NamedTuple

import numpy as np

from compiler.graph.layouts import inherited_order, innermost, is_row_major
from compiler.graph.limits import require_table
from compiler.graph.operators.extents import agreed, require_at_least, require_fit, rounded_up
from compiler.graph.tensors import Kind, Position, Tensor, constant, define
from compiler.ir.dtypes import DType
from compiler.ir.expr import Binary, Index, Quotient, Remainder, flattened
from compiler.ir.sizes import larger, smaller, varies
from compiler.scalars import Scalar, literal, maximum, minimum, where

_CONCATENATED_AT_ONCE = 16  # more parts are joined in rounds, which keeps each formula short


class Positions(NamedTuple):
    """A `range` whose start and length may vary."""

    start: int
    length: int
    step: int = 1

    @staticmethod
    def between(start: int, stop: int, step: int = 1) -> "Positions":
        length = rounded_up(stop - start, step) if step > 0 else rounded_up(start - stop, -step)
        return Positions(start, larger(length, 0), step)


def reshape(x: Tensor, shape: Sequence[int]) -> Tensor:
    if varies(x.size, prod(shape)):
        agreed(x.size, prod(shape), f"the numbers of elements in {x.shape} and {tuple(shape)}")
    elif prod(shape) != x.size:
        raise ValueError(f"a tensor of shape {x.shape} cannot take the shape {tuple(shape)}")
    if x.data is not None and not varies(*shape):
        return constant(x.data.reshape(shape), x.dtype)

    def element(i: list[Index]) -> Scalar:
        indices = []
        for old, new in _regrouped(x.shape, shape):
            flat, extents = flattened(i[new], shape[new]), x.shape[old]
            indices += [remainder(quotient(flat, prod(extents[n + 1 :])), extent) for n, extent in enumerate(extents)]
        return x.at(indices)

    return x if tuple(shape) == x.shape else define(x.dtype, shape, element)


def _regrouped(old: Sequence[int], new: Sequence[int]) -> Iterator[tuple[slice, slice]]:
    """Runs of old and of new axes with the same elements. Taken apart, they need fewer divisions by a size."""
    begun = 0, 0
    if varies(*old):
        ends = {prod(new[:n]): n for n in range(1, len(new))}
        for m in range(1, len(old)):
            if (n := ends.get(prod(old[:m]), 0)) > begun[1]:
                yield slice(begun[0], m), slice(begun[1], n)
                begun = m, n
    yield slice(begun[0], None), slice(begun[1], None)


def transpose(x: Tensor, axes: Sequence[int]) -> Tensor:
    """Axis `n` of the result is axis `axes[n]` of `x`."""
    if x.data is not None or not x.rank:
        return x if x.data is None else constant(x.data.transpose(axes), x.dtype)
    is_computed = x.kind not in (Kind.given, Kind.view, Kind.routine)
    if is_computed and is_row_major(x.order, x.shape) and innermost(x) == axes[-1]:
        x.order = tuple(axes)  # whole rows move, so the stage that makes them can write them where they are wanted
    return define(x.dtype, [x.shape[axis] for axis in axes], lambda i: x.at([i[n] for n in np.argsort(axes)]))


def moved_axis(x: Tensor, source: int, destination: int) -> Tensor:
    axes = [axis for axis in range(x.rank) if axis != source]
    return x if source == destination else transpose(x, [*axes[:destination], source, *axes[destination:]])


def strided_slice(x: Tensor, ranges: Mapping[int, range | Positions]) -> Tensor:
    """`ranges` has the positions to keep along some axes: `x[:, 1:7:2]` is `{1: range(1, 7, 2)}`."""
    given = (ranges.get(axis, Positions(0, extent)) for axis, extent in enumerate(x.shape))
    kept = [Positions(r.start, len(r), r.step) if isinstance(r, range) else r for r in given]
    shape = [r.length for r in kept]
    if x.data is not None and all(shape) and not varies(*shape, *(r.start for r in kept)):
        onwards = x.data[tuple(slice(r.start, None, r.step) for r in kept)]
        return constant(onwards[tuple(map(slice, shape))], x.dtype)
    return define(x.dtype, shape, lambda i: x.at([n * r.step + r.start for n, r in zip(i, kept, strict=True)]))


def flip(x: Tensor, axis: int) -> Tensor:
    return strided_slice(x, {axis: Positions(x.shape[axis] - 1, x.shape[axis], -1)})


def split(x: Tensor, axis: int, sizes: Sequence[int]) -> list[Tensor]:
    """The last part is cut short where the axis ends."""
    ends = [smaller(end, x.shape[axis]) for end in accumulate(sizes, initial=0)]
    return [strided_slice(x, {axis: Positions.between(start, stop)}) for start, stop in pairwise(ends)]


def progression(first: Tensor, step: Tensor, length: int) -> Tensor:
    """`first`, `first + step` and so on, from two tensors of one element."""
    origin = [Index()] * max(first.rank, step.rank)
    return define(first.dtype, [length], lambda i: first.at(origin) + Scalar(i[0]).cast(first.dtype) * step.at(origin))


def expand(x: Tensor, shape: Sequence[int]) -> Tensor:
    require_fit(x.shape, shape)
    return define(x.dtype, shape, x.at)


def tile(x: Tensor, shape: Sequence[int]) -> Tensor:
    """Repeats `x` along each axis until it has that shape."""
    return define(x.dtype, shape, lambda i: x.at([*map(remainder, i, x.shape)]))


def concatenate(tensors: Sequence[Tensor], axis: int) -> Tensor:
    parts = [tensor for tensor in tensors if tensor.shape[axis]] or [tensors[0]]
    for part in parts[1:]:
        for other, pair in enumerate(zip(parts[0].shape, part.shape, strict=True)):
            if other != axis:
                agreed(*pair, f"the lengths of axis {other} in its parts")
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
    for extent in shape:
        require_at_least(extent, 0, "it crops more than there is")
    if mode == "constant":
        before = [widths.get(axis, (0, 0))[0] for axis in range(x.rank)]
        return define(x.dtype, shape, lambda i: x.at([k - n for k, n in zip(i, before, strict=True)], fill, widths))
    tables = {}
    for axis, (low, high) in widths.items():
        if varies(x.shape[axis], low, high):
            tables[axis] = _padding_rule(x.shape[axis], low, high, mode)
            continue
        require_table(max(x.shape[axis], shape[axis]))
        kept = np.arange(max(-low, 0), x.shape[axis] - max(-high, 0))
        tables[axis] = constant(np.pad(kept, (max(low, 0), max(high, 0)), mode), DType.i64)  # type: ignore[call-overload]
    return take(x, tables)


def _padding_rule(extent: int, low: int, high: int, mode: str) -> Tensor:
    """Where each position of a padded axis lies in the original, as a formula in place of a table."""
    first = larger(-low, 0)
    kept = extent - first - larger(-high, 0)
    require_at_least(kept, 1, f"it pads an empty axis in the mode {mode}")
    for width in (low, high) if mode == "reflect" else ():
        require_at_least(kept - width, 1, f"it reflects {width} elements of an axis of {kept}")

    def position(i: list[Index]) -> Scalar:
        k = Scalar(i[0] - larger(low, 0))
        if mode == "reflect":
            return minimum(maximum(k, -k), -k + 2 * (kept - 1)) + first
        return (k % kept if mode == "wrap" else k) + first

    def inside(i: list[Index]) -> Scalar:
        return minimum(maximum(position(i), first), first + kept - 1)

    return define(DType.i64, [extent + low + high], inside)


def take(x: Tensor, tables: Mapping[int, Tensor]) -> Tensor:
    """Along each of some axes, position `n` of the result is position `table[n]` of `x`."""
    shape = [tables[axis].size if axis in tables else extent for axis, extent in enumerate(x.shape)]

    def position(axis: int, index: Index) -> Position:
        if axis not in tables or x.shape[axis] == 1:
            return index
        value = tables[axis].at([index])
        return value.expr if isinstance(value.expr, Index) and not value.expr.terms else value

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


def space_to_depth(x: Tensor, size: int, has_channels_first: bool) -> Tensor:
    batch, channels, height, width = *x.shape[:2], x.shape[2] // size, x.shape[3] // size
    blocks = reshape(x, (batch, channels, height, size, width, size))
    order = (0, 1, 3, 5, 2, 4) if has_channels_first else (0, 3, 5, 1, 2, 4)
    return reshape(transpose(blocks, order), (batch, channels * size**2, height, width))


def same_view_of(x: Tensor, view: Tensor) -> Tensor:
    """Rearranges `x` as the view rearranges its own source, which has the same shape."""
    read = view.view
    assert read
    return define(x.dtype, view.shape, lambda _: x.at(read.indices))


def quotient(index: Index, divisor: int) -> Index:
    return Index.of(Binary("//", index, Index.of(divisor)) if varies(divisor) else Quotient(index, divisor))


def remainder(index: Index, divisor: int) -> Index:
    return Index.of(Binary("%", index, Index.of(divisor)) if varies(divisor) else Remainder(index, divisor))


def replaced(indices: Sequence[Position], axis: int, position: Position) -> list[Position]:
    return [*indices[:axis], position, *indices[axis + 1 :]]
