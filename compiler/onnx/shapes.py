"""ONNX's rules for the shapes of results. Its own inference cannot follow an extent that varies."""

from collections.abc import Sequence
from math import prod

from compiler.graph.operators.extents import remaining, require_at_least
from compiler.graph.operators.views import Positions
from compiler.graph.tensors import Shape
from compiler.ir.sizes import NeedsFixedSize, capacity, larger, least, smaller, varies
from compiler.onnx.node import normalised


def checked(shape: Sequence[int]) -> Shape:
    for extent in shape:
        require_at_least(extent, 0, f"its result would have a negative size, {extent}")
    return tuple(shape)


def reshaped(old: Shape, wanted: Sequence[int], allows_zero: bool) -> Shape:
    """A -1 stands for what is left. A 0 copies the old axis, unless the node `allows_zero`."""
    new = list(wanted)
    for axis, extent in enumerate(() if allows_zero else wanted):
        if extent == 0:
            new[axis] = old[axis]
        elif varies(extent) and (extent,) != old[axis : axis + 1]:
            require_at_least(extent, 1, f"the length {extent} would stand for a copy of axis {axis}, since it is 0")
    if -1 in new:
        new[new.index(-1)] = remaining(old, [extent for extent in new if extent != -1])
    return checked(new)


def flattened(old: Shape, axis: int) -> Shape:
    return prod(old[:axis]), prod(old[axis:])


def squeezed(old: Shape, axes: Sequence[int] | None) -> Shape:
    """Without `axes`, every axis of one element goes."""
    gone = [axis for axis, extent in enumerate(old) if extent == 1] if axes is None else normalised(axes, len(old))
    for axis, extent in enumerate(old):
        if varies(extent) and (axis in gone or (axes is None and least(extent) <= 1)):
            raise NeedsFixedSize(f"it removes axis {axis} only where {extent} is 1, but a rank cannot vary")
    return tuple(extent for axis, extent in enumerate(old) if axis not in gone)


def unsqueezed(old: Shape, axes: Sequence[int]) -> Shape:
    rank, rest = len(old) + len(axes), iter(old)
    added = normalised(axes, rank)
    return tuple(1 if axis in added else next(rest) for axis in range(rank))


def sliced(extent: int, start: int, end: int, step: int) -> Positions:
    """As in Python. But going backwards, ONNX clamps a start before the first element, where Python gives nothing."""
    if not step:
        raise ValueError("its step is 0")
    low, high = (0, extent) if step > 0 else (-1, extent - 1)

    def clamped(position: int, lowest: int) -> int:
        if least(position) < 0 <= capacity(position):
            raise NeedsFixedSize(f"the position {position} counts from the end of its axis for only some sizes")
        return smaller(larger(position + extent if position < 0 else position, lowest), high)

    return Positions.between(clamped(start, 0), clamped(end, low), step)
