"""How tensors lie in memory, and the shape under which a kernel can read one with the plainest indices."""

from collections.abc import Sequence
from functools import reduce
from math import prod
from typing import NamedTuple

from compiler.ir.dtypes import DType
from compiler.ir.expr import Index, variables
from compiler.ir.facts import Facts
from compiler.onnx.terms import Kind, Load, Shape, Tensor, Term, axis_name, cast, define
from compiler.simplify import simplify_index


class Coordinate(NamedTuple):
    extent: int
    position: Term


def coordinates(load: Load) -> list[Coordinate]:
    """Outermost first, without axes that have nothing to say."""
    every = (Coordinate(load.tensor.shape[axis], load.indices[axis]) for axis in load.tensor.order)
    return [coordinate for coordinate in every if coordinate != (1, Index())]


def plainest(load: Load, facts: Facts) -> list[Coordinate]:
    """The same memory under another shape: `[k // 32, k % 32]` becomes `[k]`, and `[32 * h + d]` becomes `[h, d]`."""
    found = coordinates(load)

    def is_inside(coordinate: Coordinate) -> bool:
        """Only those can change their shape, since a neighbour would take up what overhangs."""
        if not isinstance(coordinate.position, Index):
            return False
        low, high = facts.bounds(coordinate.position)
        return low >= 0 and high < coordinate.extent

    for length in range(len(found), 1, -1):
        for start in reversed(range(len(found) - length + 1)):
            run = found[start : start + length]
            indices = [index for _, index in run if isinstance(index, Index)]
            if len(run) == length and all(map(is_inside, run)) and indices[0].children() and indices[-1].children():
                extents = [extent for extent, _ in run]
                if not (joined := simplify_index(flattened(indices, extents), facts)).children():
                    found[start : start + length] = [Coordinate(prod(extents), joined)]
    return [
        digit
        for coordinate in found
        for digit in (_digits(coordinate, facts) if is_inside(coordinate) else [coordinate])
    ]


def flattened(indices: Sequence[Index], shape: Sequence[int]) -> Index:
    return reduce(lambda total, pair: total * pair[1] + pair[0], zip(indices, shape, strict=True), Index())


def order_of(tensor: Tensor) -> Shape:
    """A view's is that of the memory that it shows."""
    if tensor.kind is not Kind.view or not isinstance(tensor.body, Load):
        return tensor.order
    indices = [index for _, index in plainest(tensor.body, tensor.facts)]

    def depth(axis: int) -> tuple[int, int]:
        name = axis_name(axis)
        places = [
            (n, -abs(i.coefficient(name)))
            for n, i in enumerate(indices)
            if isinstance(i, Index) and name in variables(i)
        ]
        return max(places, default=(-1, 0))

    return tuple(sorted(range(tensor.rank), key=depth))


def inherited_order(operands: Sequence[Tensor], shape: Shape) -> Shape | None:
    """Elementwise work keeps a layout that was chosen upstream."""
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
    """A copy that is no view."""
    return define(Kind.pointwise, tensor.dtype, tensor.shape, tensor.at, order)


def stored_as(tensor: Tensor, dtype: DType) -> Tensor:
    """A row-major copy in just that type, even a 16-bit one."""
    copy = stored(tensor)
    if copy.dtype is not dtype:
        copy.dtype, copy.body = dtype, copy.body and cast(copy.body, dtype)
    return copy


def linear(tensor: Tensor) -> Tensor:
    """A product reads its operands many times, so one that needs `//` or `%` is copied first."""
    if tensor.kind is not Kind.view or not isinstance(tensor.body, Load):
        return tensor
    indices = (index for _, index in plainest(tensor.body, tensor.facts))
    return tensor if all(isinstance(index, Index) and not index.children() for index in indices) else stored(tensor)


def image(tensor: Tensor) -> Tensor:
    """The operand of a sliding window, with its channels last."""
    if tensor.shape[1] == 1 or (innermost(tensor) == 1 and linear(tensor) is tensor):
        return linear(tensor)
    copy = stored(tensor, channels_last(tensor.rank))
    copy.origins.append("Transpose")
    return copy


def _digits(coordinate: Coordinate, facts: Facts) -> list[Coordinate]:
    extent, index = coordinate
    if not isinstance(index, Index) or len(index.terms) < 2 or index.children():
        return [coordinate]
    radix = max(factor for _, factor in index.terms)
    if not 1 < radix < extent or extent % radix:
        return [coordinate]
    high, low = facts.floordiv(index, radix), facts.mod(index, radix)
    if high.children() or low.children():
        return [coordinate]
    return [Coordinate(extent // radix, high), *_digits(Coordinate(radix, low), facts)]
