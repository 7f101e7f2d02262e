"""How tensors lie in memory, and the shape under which a kernel can read one with the simplest indices."""

from collections.abc import Sequence
from math import prod
from typing import NamedTuple

from compiler.graph.tensors import Shape, Tensor, axes_of, define, divisions, is_long, stage
from compiler.ir.expr import Index, Pad, Read, flattened, variables
from compiler.ir.facts import Facts
from compiler.ir.polynomials import collect
from compiler.ir.sizes import capacity, extent_of, least, varies
from compiler.scalars import positions
from compiler.simplify import simplify_index


class Coordinate(NamedTuple):
    """One axis of a tensor as it lies in memory, and where a read is along it."""

    extent: int
    position: Index


def coordinates(reader: Tensor, read: Read | Pad) -> list[Coordinate]:
    """A read's coordinates, outermost first. An axis of one element that is read at 0 is left out."""
    source = reader.sources[read.tensor]
    every = (Coordinate(source.shape[axis], read.indices[axis]) for axis in source.order)
    return [coordinate for coordinate in every if coordinate != (1, Index())]


def simplest_coordinates(reader: Tensor, read: Read | Pad) -> list[Coordinate]:
    """The same memory under another shape: `[k // 32, k % 32]` becomes `[k]`, and `[32 * h + d]` becomes `[h, d]`."""
    found, facts = coordinates(reader, read), Facts().over(reader.loops)

    def is_inside(coordinate: Coordinate) -> bool:
        """An index that may leave its axis keeps that axis, or it would run over into its neighbour."""
        return facts.is_inside(coordinate.position, coordinate.extent)

    for length in range(len(found), 1, -1):
        for start in reversed(range(len(found) - length + 1)):
            run = found[start : start + length]
            if (
                len(run) == length
                and divisions(run[0].position)
                and divisions(run[-1].position)
                and all(map(is_inside, run))
            ):
                extents, indices = zip(*run, strict=True)
                if not divisions(joined := simplify_index(flattened(indices, extents), facts)):
                    found[start : start + length] = [Coordinate(prod(extents), joined)]
    return [part for whole in found for part in (_split(whole, facts) if is_inside(whole) else [whole])]


def run_that_is_read(found: list[Coordinate], facts: Facts, is_only_read: bool) -> tuple[list[Coordinate], int]:
    """The coordinates within the one run of memory that a read stays in, and the element at which that begins.

    An axis is cut short only for a tensor's only read, since a stencil's reads must be seen to overlap.
    """
    start = 0
    while found and not found[0].position.terms and facts.is_inside(found[0].position, found[0].extent):
        (_, position), *found = found
        start += position.offset * prod(extent for extent, _ in found)
    if found and is_only_read and not varies(found[0].extent) and all(isinstance(a, str) for a, _ in found[0][1].terms):
        (extent, position), *rest = found
        first, last = facts.bounds(position)
        if 0 < first <= last < extent or 0 == first < last < extent - 1:
            start += first * prod(extent for extent, _ in rest)
            found = [Coordinate(last + 1 - first, position - first), *rest]
    return found, start


def _split(coordinate: Coordinate, facts: Facts) -> list[Coordinate]:
    extent, index = coordinate
    if divisions(index) or len(loops := variables(index)) < 2:
        return [coordinate]
    radix = max((_stride(index, name) for name in sorted(loops)), key=capacity)
    if least(radix) < 1 or not 1 < capacity(radix) < capacity(extent) or extent % radix:
        return [coordinate]
    high, low = facts.floordiv(index, radix), facts.mod(index, radix)
    if divisions(high) or divisions(low):
        return [coordinate]
    return [Coordinate(extent // radix, high), *_split(Coordinate(radix, low), facts)]


def _stride(index: Index, loop: str) -> int:
    """How far a step of the loop moves the index, leaving aside its divisions."""
    coefficient = collect(index, loop)[0]
    return 0 if variables(coefficient) else extent_of(coefficient)


def order_of(tensor: Tensor) -> Shape:
    """The tensor's axes in memory, outermost first. A view's follow the memory that it shows."""
    if not tensor.view:
        return tensor.order
    indices, axes = [index for _, index in simplest_coordinates(tensor, tensor.view)], tensor.axes

    def depth(axis: int) -> tuple[int, int]:
        name = axes[axis].name
        strides = ((n, _stride(index, name)) for n, index in enumerate(indices) if name in variables(index))
        return max(((n, min(least(stride), least(-stride))) for n, stride in strides), default=(-1, 0))

    return tuple(sorted(range(tensor.rank), key=depth))


def inherited_order(operands: Sequence[Tensor], shape: Shape) -> Shape | None:
    """The order of the first operand that is not row-major, so that elementwise work keeps a layout chosen upstream."""
    whole = (x for x in operands if x.shape == shape and not x.is_weight and not _repeats(x))
    orders = map(order_of, whole)
    return next((order for order in orders if not is_row_major(order, shape)), None)


def _repeats(tensor: Tensor) -> bool:
    """Whether it is a view that ignores one of its axes, as an expanded tensor does. Its order then means nothing."""
    read = tensor.view
    return read is not None and any(is_long(a.extent) and a.name not in variables(read) for a in tensor.axes)


def is_row_major(order: Shape, shape: Shape) -> bool:
    long = [axis for axis in order if is_long(shape[axis])]
    return long == sorted(long)


def lies_as(source: Tensor, shown: Tensor) -> bool:
    """Whether the source's memory is `shown` in row-major order. `shown` is the source itself, or a view of it."""
    if not isinstance(read := shown.view, Read):
        return shown is source and is_row_major(source.order, source.shape)
    found, facts = coordinates(shown, read), Facts().over(shown.axes)
    offset = flattened([position for _, position in found], [extent for extent, _ in found])
    return source.size == shown.size and simplify_index(offset, facts) == flattened(positions(shown.axes), shown.shape)


def innermost(tensor: Tensor) -> int | None:
    return next((axis for axis in reversed(order_of(tensor)) if is_long(tensor.shape[axis])), None)


def channels_last(rank: int) -> Shape:
    return (0, *range(2, rank), 1)


def stored(tensor: Tensor, order: Shape | None = None) -> Tensor:
    """A copy that has memory of its own, in row-major order unless another is given. It keeps a 16-bit type."""
    if not prod(tensor.shape):
        return define(tensor.dtype, tensor.shape, tensor.at)
    return stage(tensor.shape, tensor.at(positions(axes_of(tensor.shape))).cast(tensor.dtype), order, is_stored=True)


def product_operand(tensor: Tensor, batch_axes: Sequence[int] = ()) -> Tensor:
    """A product reads its operands many times, so a view whose indices need `//` or `%` is copied first.

    One that only repeats its source along the product's batch axes is not, as when heads share their keys.
    """
    if not (read := tensor.view):
        return tensor
    repeats = tensor.capacity > tensor.sources[read.tensor].capacity
    outer = {tensor.axes[axis].name for axis in batch_axes if repeats}
    divided = (index for _, index in simplest_coordinates(tensor, read) if divisions(index))
    return stored(tensor) if any(not outer or not variables(index) <= outer for index in divided) else tensor


def window_operand(tensor: Tensor) -> Tensor:
    """The operand of a convolution or a pool, copied if need be so that its channels are innermost."""
    if tensor.shape[1] == 1 or (innermost(tensor) == 1 and product_operand(tensor) is tensor):
        return product_operand(tensor)
    copy = stored(tensor, channels_last(tensor.rank))
    copy.origins.append("Transpose")
    return copy
