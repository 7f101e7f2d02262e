"""How tensors lie in memory, and the shape under which a kernel can read one with the simplest indices."""

from collections.abc import Sequence
from math import prod
from typing import NamedTuple

from compiler.graph.tensors import Shape, Tensor, define
from compiler.ir.expr import Index, Pad, Read, flattened, variables
from compiler.ir.facts import Facts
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
        low, high = facts.bounds(coordinate.position)
        return low >= 0 and high < coordinate.extent

    for length in range(len(found), 1, -1):
        for start in reversed(range(len(found) - length + 1)):
            run = found[start : start + length]
            if (
                len(run) == length
                and run[0].position.children()
                and run[-1].position.children()
                and all(map(is_inside, run))
            ):
                extents, indices = zip(*run, strict=True)
                if not (joined := simplify_index(flattened(indices, extents), facts)).children():
                    found[start : start + length] = [Coordinate(prod(extents), joined)]
    return [part for whole in found for part in (_split(whole, facts) if is_inside(whole) else [whole])]


def _split(coordinate: Coordinate, facts: Facts) -> list[Coordinate]:
    extent, index = coordinate
    if len(index.terms) < 2 or index.children():
        return [coordinate]
    radix = max(factor for _, factor in index.terms)
    if not 1 < radix < extent or extent % radix:
        return [coordinate]
    high, low = facts.floordiv(index, radix), facts.mod(index, radix)
    if high.children() or low.children():
        return [coordinate]
    return [Coordinate(extent // radix, high), *_split(Coordinate(radix, low), facts)]


def order_of(tensor: Tensor) -> Shape:
    """The tensor's axes in memory, outermost first. A view's follow the memory that it shows."""
    if not tensor.view:
        return tensor.order
    indices, axes = [index for _, index in simplest_coordinates(tensor, tensor.view)], tensor.axes

    def depth(axis: int) -> tuple[int, int]:
        name = axes[axis].name
        places = [(n, -abs(index.coefficient(name))) for n, index in enumerate(indices) if name in variables(index)]
        return max(places, default=(-1, 0))

    return tuple(sorted(range(tensor.rank), key=depth))


def inherited_order(operands: Sequence[Tensor], shape: Shape) -> Shape | None:
    """The order of the first operand that is not row-major, so that elementwise work keeps a layout chosen upstream."""
    orders = (order_of(operand) for operand in operands if operand.shape == shape and operand.data is None)
    return next((order for order in orders if not is_row_major(order, shape)), None)


def is_row_major(order: Shape, shape: Shape) -> bool:
    long = [axis for axis in order if shape[axis] > 1]
    return long == sorted(long)


def innermost(tensor: Tensor) -> int | None:
    return next((axis for axis in reversed(order_of(tensor)) if tensor.shape[axis] > 1), None)


def channels_last(rank: int) -> Shape:
    return (0, *range(2, rank), 1)


def stored(tensor: Tensor, order: Shape | None = None) -> Tensor:
    """A copy that has memory of its own, in row-major order unless another is given."""
    return define(tensor.dtype, tensor.shape, tensor.at, order, is_stored=True)


def product_operand(tensor: Tensor) -> Tensor:
    """A product reads its operands many times, so a view whose indices need `//` or `%` is copied first."""
    divides = tensor.view and any(index.children() for _, index in simplest_coordinates(tensor, tensor.view))
    return stored(tensor) if divides else tensor


def window_operand(tensor: Tensor) -> Tensor:
    """The operand of a convolution or a pool, copied if need be so that its channels are innermost."""
    if tensor.shape[1] == 1 or (innermost(tensor) == 1 and product_operand(tensor) is tensor):
        return product_operand(tensor)
    copy = stored(tensor, channels_last(tensor.rank))
    copy.origins.append("Transpose")
    return copy
