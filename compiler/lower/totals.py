"""One set of accumulators."""

from collections.abc import Sequence
from itertools import product
from math import prod

from compiler.ir.expr import Index, flattened, variables
from compiler.ir.loops import Allocate, Body, Broadcast, Buffer, Load, LoopKind, Store
from compiler.machine import Machine
from compiler.schedule.bounds import Nest, variable
from compiler.schedule.state import GRID_KINDS, Loop, Stage


def has_own_totals(loop: Loop) -> bool:
    """Whether each iteration of the loop has accumulators of its own."""
    return not loop.reduces or loop.private or loop.kind in (LoopKind.vectorized, *GRID_KINDS)


class Totals:
    """Accumulators are indexed by the loops inside them, so tiles of any shape are dense."""

    def __init__(self, name: str, stage: Stage, nest: Nest, inner: Sequence[Loop], machine: Machine) -> None:
        assert stage.reduction
        self._reducer = stage.reduction.reducer
        self._in_registers = not stage.accumulators or stage.accumulators.scope == "register"
        # Each block and thread of a GPU has its own buffers.
        loops = [loop for loop in inner if has_own_totals(loop) and loop.kind not in GRID_KINDS]
        indices = [Index.of(variable(stage, loop.name)) for loop in loops]
        sizes = [
            machine.lanes_for(nest.extents[loop.name]) if loop.kind is LoopKind.vectorized else nest.extents[loop.name]
            for loop in loops
        ]
        vector = variable(stage, stage.loops[-1].name) if stage.loops else ""
        spare_lanes = not any(loop.reduces for loop in loops) and not any(
            vector in variables(g) for g in nest.term_guards
        )
        buffers = [
            Buffer(f"{stage.name}'{name}{n or ''}", t.dtype, prod(sizes), spare_lanes)
            for n, t in enumerate(stage.terms)
        ]
        self.slots = tuple(Load(buffer, flattened(indices, sizes)) for buffer in buffers)

        # The vectors that belong to one element: several if a reduction loop is vectorized.
        self.lanes = sizes[-1] if loops and loops[-1].reduces else 1
        choices = [
            [index] if not loop.reduces else [Index.of(n) for n in range(size if loop.private else 1)]
            for loop, index, size in zip(loops, indices, sizes, strict=True)
        ]
        self.vectors = [
            tuple(Load(b, flattened(at, sizes), lanes=self.lanes) for b in buffers) for at in product(*choices)
        ]

    def around(self, body: Body) -> Body:
        for slot in self.slots:
            body = (Allocate(slot.buffer, body, self._in_registers, per_thread=True),)
        return body

    def start(self) -> Body:
        values = self._reducer.identity(self.slots[0].dtype)
        filled = [Broadcast(value, self.lanes) if self.lanes > 1 else value for value in values]
        return tuple(Store(slot, value) for vector in self.vectors for slot, value in zip(vector, filled, strict=True))

    def add(self, block: "Totals") -> Body:
        """Merge a block's totals into these, lane by lane. The reducer must carry a single value."""
        pairs = zip(self.vectors, block.vectors, strict=True)
        return tuple(Store(own[0], self._reducer.merge(own, other)[0]) for own, other in pairs)
