"""Integer inputs that stand for places: gathered indices, a scatter's keys, and the ends of segments.

Drawn like other integers, most would fall outside their axis, and segments would overlap and take for ever to sum.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from enum import Enum
from math import prod

import numpy as np

from compiler.ir.expr import Axis, Expr, Reduce, accesses
from compiler.ir.guards import Window, sparsity
from compiler.ir.program import Compute, Program, Tensor
from compiler.reference.estimate import Array


class Role(Enum):
    index = "index"
    starts = "starts"
    stops = "stops"
    ends = "ends"  # each element stops one segment and starts the next
    lengths = "lengths"


@dataclass(frozen=True)
class Position:
    role: Role
    extent: int  # of the axis that it points into


def positions_in(program: Program) -> dict[str, Position]:
    """By tensor. Whatever an index is computed from is taken for an index, and a segment's end for a length."""
    found: dict[str, Position] = {}

    def index_into(name: str, extent: int) -> None:
        known = found.get(name, Position(Role.index, 0))
        found[name] = Position(Role.index, max(extent, known.extent)) if known.role is Role.index else known

    for stage in reversed(program.stages):
        made = next((found[tensor.name] for tensor in stage.outputs if tensor.name in found), None)
        reads = accesses(stage.body) if isinstance(stage, Compute) else []
        if made and made.role is not Role.index:
            sources = [read.tensor for read in reads] if isinstance(stage, Compute) else stage.inputs
            found |= {name: Position(Role.lengths, made.extent) for name in sources if name not in found}
        for read in reads:
            if made:
                found.setdefault(read.tensor, made)
            for index, size in zip(read.indices, program.tensors[read.tensor].shape, strict=True):
                for source in accesses(index):
                    index_into(source.tensor, size)
        for window, extent in _windows(stage.body, stage.axes) if isinstance(stage, Compute) else ():
            lower, upper = ({read.tensor for read in accesses(gap)} for gap in (window.lower, window.upper))
            if window.is_point:
                for name in lower:
                    index_into(name, extent)
                continue
            roles = dict.fromkeys(upper, Role.lengths if lower & upper else Role.stops)
            roles |= dict.fromkeys(lower, Role.ends if lower == upper else Role.starts)
            found |= {name: Position(role, extent) for name, role in roles.items()}
    return found


def segment_array(tensor: Tensor, position: Position, seed: int, is_ragged: bool) -> Array:
    """Segments that cover the axis, along the tensor's last. Tensors that get the same seed describe the same ones.

    If `is_ragged`, they reach past both ends of the axis, and one is empty because it stops before it starts.
    """
    *outer, length = tensor.shape or (1,)
    shape = (*outer, length + (position.role is not Role.ends))
    ends = np.sort(np.random.default_rng(seed).integers(0, position.extent, shape, endpoint=True))
    if ends.size:
        ends[..., 0], ends[..., -1] = -2 * is_ragged, position.extent + 3 * is_ragged
    if is_ragged and shape[-1] > 3:
        ends[..., 1:3] = ends[..., 2:0:-1].copy()
    parts = {Role.starts: ends[..., :-1], Role.stops: ends[..., 1:], Role.ends: ends, Role.lengths: np.diff(ends)}
    least, greatest = tensor.dtype.limits
    return np.clip(parts[position.role], least, min(greatest, 1 << 62)).reshape(tensor.shape)


def _windows(expr: Expr, scope: tuple[Axis, ...]) -> Iterator[tuple[Window, int]]:
    """Each with the number of places along the axes that it bounds."""
    if isinstance(expr, Reduce):
        scope += expr.axes
        found = sparsity(expr.reducer, expr.body, scope)
        for window in found.windows if found else ():
            yield window, prod(axis.extent for axis in scope if axis.name in window.bounded)
    for child in expr.children():
        yield from _windows(child, scope)
