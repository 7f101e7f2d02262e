"""The three parts of a reduction's loop nest: start the accumulators, update them, and write them back."""

from collections.abc import Callable
from itertools import product
from math import prod

from compiler.ir.expr import ZERO, Index, nonnegative, variables
from compiler.ir.loops import (
    Allocate,
    Body,
    Broadcast,
    Buffer,
    Exchange,
    For,
    If,
    Let,
    Load,
    Local,
    LoopKind,
    Shuffle,
    Stmt,
    Store,
)
from compiler.ir.program import Tensor
from compiler.ir.reducers import Values, identity, merge
from compiler.lower.addresses import place, row_major
from compiler.lower.grid.teams import Team
from compiler.machine import Machine
from compiler.schedule.bounds import Nest, variable
from compiler.schedule.state import GRID_KINDS, Loop, Reduction, Stage


class Accumulation:
    """Accumulators are indexed by the loops inside them, so tiles of any shape are dense.

    Reduction loops outside them make several passes, whose totals meet in the output if it can hold them.
    """

    def __init__(
        self, stage: Stage, reduction: Reduction, nest: Nest, outputs: tuple[Load, ...], machine: Machine
    ) -> None:
        self.stage, self.reducer, self.machine = stage, reduction.reducer, machine
        outer, inner = stage.loops[: stage.accumulator_depth], stage.loops[stage.accumulator_depth :]
        slots = [loop for loop in inner if not loop.reduces or loop.private or loop.kind is LoopKind.vectorized]
        slots = [loop for loop in slots if loop.kind not in GRID_KINDS]  # each block and thread has its own
        self.team = Team.of(stage, nest, inner, machine)
        sizes = [
            machine.lanes_for(nest.extents[loop.name]) if loop.kind is LoopKind.vectorized else nest.extents[loop.name]
            for loop in slots
        ]
        vector = variable(stage, stage.loops[-1].name) if stage.loops else ""
        spare_lanes = not any(loop.reduces for loop in slots) and not any(
            vector in variables(g) for g in nest.term_guards
        )
        buffers = [
            Buffer(f"{stage.name}'total{n or ''}", t.dtype, prod(sizes), spare_lanes)
            for n, t in enumerate(reduction.terms)
        ]
        self.slots = tuple(Load(buffer, row_major([self._index(loop) for loop in slots], sizes)) for buffer in buffers)

        # The vectors that belong to one element: several if a reduction loop is vectorized.
        self.lanes = sizes[-1] if slots and slots[-1].reduces else 1
        choices = [
            [self._index(loop)] if not loop.reduces else [Index.of(n) for n in range(size if loop.private else 1)]
            for loop, size in zip(slots, sizes, strict=True)
        ]
        self.vectors = [
            tuple(Load(b, row_major(at, sizes), lanes=self.lanes) for b in buffers) for at in product(*choices)
        ]

        passes = [loop for loop in outer if loop.reduces]
        self.pass_number = sum(map(self._index, passes), ZERO)
        self.last_pass = sum(nest.extents[loop.name] - 1 for loop in passes)
        self.partials, self.in_place = outputs, [o.dtype for o in outputs] == [b.dtype for b in buffers]
        if not self.in_place:
            tensors = (Tensor(f"{buffer.name}'partial", buffer.dtype, nest.shape) for buffer in buffers)
            self.partials = tuple(
                place(t, origin=nest.origin).element([nest.values[a.name] for a in stage.axes]) for t in tensors
            )

    def with_accumulators(self, body: Body) -> Body:
        in_registers = not self.stage.accumulators or self.stage.accumulators.scope == "register"
        for slot in self.slots:
            body = (Allocate(slot.buffer, body, in_registers, per_thread=True),)
        return body

    def with_partials(self, body: Body) -> Body:
        for partial in self.partials if self.last_pass and not self.in_place else ():
            body = (Allocate(partial.buffer, body),)
        return body

    def start(self) -> Body:
        values = identity(self.reducer, self.slots[0].dtype)
        filled = [Broadcast(value, self.lanes) if self.lanes > 1 else value for value in values]
        return tuple(Store(slot, value) for vector in self.vectors for slot, value in zip(vector, filled, strict=True))

    def update(self, terms: Values) -> Body:
        lets: list[Stmt] = []
        if len(terms) > 1:  # an argmax mentions each term many times
            terms = self._named(lets, terms, "term")
        return (*lets, *self._stored(self.slots, merge(self.reducer, self.slots, terms)))

    def finish(self, each_element: Callable[[Body], Body], results: Callable[[Values], Body]) -> Body:
        lets: list[Stmt] = []
        own = self._across_lanes(lets)
        if not (team := self.team):
            return self._write(lambda body: each_element((*lets, *body)), own, results)
        for distance in team.distances:
            theirs = self._named(lets, tuple(Exchange(v, distance, team.width) for v in own), f"theirs{distance}")
            own = self._named(lets, merge(self.reducer, own, theirs), f"threads{distance}")
        if team.groups == 1:
            return self._write(lambda body: each_element((*lets, team.by_leader(body))), own, results)
        # Each group leaves its total in shared memory, and the team's leader adds the others' to its own.
        held, boards = self.vectors[0], [team.board(slot.buffer) for slot in self.slots]
        posted = team.by_group_leaders(
            tuple(Store(board(team.group), v) for board, v in zip(boards, held, strict=True))
        )
        others = tuple(board(Index.of(counter := f"{self.stage.name}:'group")) for board in boards)
        gather = For(counter, Index.of(1), Index.of(team.groups), self._stored(held, merge(self.reducer, held, others)))
        body = each_element((*lets, *self._stored(held, own), posted))
        body += self._write(lambda rest: each_element((team.by_leader((gather, *rest)),)), held, results)
        for place_of in boards:
            body = (Allocate(place_of(ZERO).buffer, body),)
        return body

    def _write(self, each_element: Callable[[Body], Body], own: Values, results: Callable[[Values], Body]) -> Body:
        if not self.last_pass:
            return each_element(results(own))
        both = merge(self.reducer, self.partials, own)
        last: list[Stmt] = []
        totals = self._named(last, both, "merged") if len(both) > 1 else both
        first_pass, later_pass = (each_element(self._stored(self.partials, values)) for values in (own, both))
        not_first = If(
            nonnegative(self.pass_number - self.last_pass), each_element((*last, *results(totals))), later_pass
        )
        return (If(nonnegative(-self.pass_number), first_pass, (not_first,)),)

    def _across_lanes(self, lets: list[Stmt]) -> Values:
        """Merge one element's vectors in pairs, and then the halves of what is left."""
        pending: list[Values] = list(self.vectors)
        while len(pending) > 1:
            pending = [
                *pending[2:],
                self._named(lets, merge(self.reducer, *pending[:2]), f"vectors{len(pending)}", self.lanes),
            ]
        values, lanes = pending[0], self.lanes
        while lanes > 1:
            lanes //= 2
            if self.machine.has_hvx:  # it has no half vectors, so the upper half is rotated down
                turned = tuple((lane + lanes) % self.lanes for lane in range(self.lanes))
                low, high, width = values, tuple(Shuffle(v, v, turned) for v in values), self.lanes
            else:
                low, high = (tuple(Shuffle(v, v, tuple(range(at, at + lanes))) for v in values) for at in (0, lanes))
                width = lanes
            values = self._named(lets, merge(self.reducer, low, high), f"lanes{lanes}", width)
        return tuple(Shuffle(v, v, (0,)) for v in values) if self.machine.has_hvx and self.lanes > 1 else values

    def _stored(self, places: tuple[Load, ...], values: Values) -> Body:
        """All values are computed before any is stored, since each may depend on every place."""
        lets: list[Stmt] = []
        values = self._named(lets, values, "next") if len(values) > 1 else values
        return (*lets, *map(Store, places, values))

    def _named(self, lets: list[Stmt], values: Values, name: str, lanes: int = 1) -> Values:
        names = tuple(
            Local(f"{self.stage.name}'{name}{'_at' * n}", value.dtype, lanes) for n, value in enumerate(values)
        )
        lets += map(Let, names, values)
        return names

    def _index(self, loop: Loop) -> Index:
        return Index.of(variable(self.stage, loop.name))
