"""The three parts of a reduction's loop nest: start the accumulators, update them, and write them back."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from math import prod

from compiler.ir.expr import ZERO, Binary, Index, Values, flattened, nonnegative
from compiler.ir.loops import Allocate, Body, Exchange, For, If, Let, Load, Local, Shuffle, Stmt, Store
from compiler.ir.program import Tensor
from compiler.ir.sizes import capacities, least
from compiler.lower.addresses import place
from compiler.lower.grid.teams import Team
from compiler.lower.narrow_loops import Narrowing
from compiler.lower.sum_blocks import block_sizes, cut, longest_chain, longest_chain_in_registers, sparse_block_sizes
from compiler.lower.totals import Totals, has_own_totals
from compiler.machine import Machine
from compiler.schedule.bounds import Nest, variable
from compiler.schedule.state import Loop, Stage

Wrapper = Callable[[Body], Body]


class Accumulation:
    """Each iteration of the reduction loops outside the accumulators is a pass.

    The passes' totals are merged in the output if it has their type, and otherwise in a tensor of partial results.

    In a long float sum, blocks of terms have accumulators of their own, and blocks of passes have tensors of their own.
    """

    def __init__(
        self, stage: Stage, nest: Nest, outputs: tuple[Load, ...], narrowing: Narrowing, machine: Machine
    ) -> None:
        assert stage.reduction
        self.stage, self.reducer, self.nest, self.machine = stage, stage.reduction.reducer, nest, machine
        self.narrowing = narrowing
        outer, inner = stage.loops[: stage.accumulator_depth], stage.loops[stage.accumulator_depth :]
        self.team = Team.of(stage, nest, inner, machine)
        self.totals = Totals("total", stage, nest, inner, machine)
        adding = [loop for loop in inner if not has_own_totals(loop) and narrowing.only_iteration(loop) is None]
        extents = {loop.name: nest.extents[loop.name] for loop in adding}
        if stage.sparsity and narrowing.follows_data:
            self.cuts = sparse_block_sizes(stage, extents, {o.name for o in adding if narrowing.is_narrowed(o)})
        else:
            held = self.totals.slots[0].buffer.size
            self.cuts = block_sizes(extents, longest_chain_in_registers(stage, held, machine))
        self.levels = (
            [  # terms are added to the first, and each is added to the next
                Totals(f"block{level}", stage, nest, stage.loops[stage.position(name) :], machine)
                for level, (name, _) in enumerate(self.cuts)
            ]
            + [self.totals]
        )

        self.passes = [loop for loop in outer if loop.reduces]
        self.pass_count = prod(nest.extents[loop.name] for loop in self.passes)
        self.pass_blocks = [
            (size, self._tensors(f"passes{level}"))
            for level, (_, size) in enumerate(block_sizes({"": self.pass_count}, longest_chain(stage)))
        ]
        self.in_place = [output.dtype for output in outputs] == [term.dtype for term in stage.terms]
        self.partials = outputs if self.in_place else self._tensors("partial")

    def with_partials(self, body: Body) -> Body:
        if self.machine.has_grid and not self.stage.attached and self.stage.batch_loop is None:
            return body  # they stay in the workspace, since a block's shared memory could not hold a whole tensor
        partials = [*self.partials] if self.pass_count > 1 and not self.in_place else []
        for partial in partials + [partial for _, held in self.pass_blocks for partial in held]:
            body = (Allocate(partial.buffer, body),)
        return body

    def update(self, terms: Values) -> Body:
        lets: list[Stmt] = []
        slots = self.levels[0].slots
        if len(terms) > 1:  # an argmax mentions each term many times
            terms = self._named(lets, terms, "term")
        return (*lets, *self._stored(slots, self.reducer.merge(slots, terms)))

    def updating(self, loop: Loop, built: For, each_element: Wrapper) -> Body:
        """The loop, narrowed, and cut into blocks if its sum is too long.

        `each_element` wraps a body in the spatial loops inside.
        """
        if (value := self.narrowing.only_iteration(loop)) is not None:
            return self.narrowing.single(loop, built, value)
        built = self.narrowing.narrowed(loop, built)
        for (name, size), block, total in zip(self.cuts, self.levels, self.levels[1:], strict=False):
            if name == loop.name:
                built, terms = cut(built, size)
                body = (*each_element(block.start()), *terms, *each_element(total.add(block)))
                built = replace(built, body=block.around(body))
        return (built,)

    def finish(self, each_element: Wrapper, results: Callable[[Values], Body]) -> Body:
        lets: list[Stmt] = []
        own = self._across_lanes(lets)
        if not (team := self.team):
            return self._write(lambda body: each_element((*lets, *body)), own, results)
        for distance in team.distances:
            theirs = self._named(lets, tuple(Exchange(v, distance, team.width) for v in own), f"theirs{distance}")
            own = self._named(lets, self.reducer.merge(own, theirs), f"threads{distance}")
        if team.groups == 1:
            return self._write(lambda body: each_element((*lets, team.by_leader(body))), own, results)
        # Each group leaves its total in shared memory, and the team's leader adds the others' to its own.
        held, group_totals = self.totals.vectors[0], [team.group_totals(slot.buffer) for slot in self.totals.slots]
        posted = team.by_group_leaders(
            tuple(Store(slot_of(team.group), v) for slot_of, v in zip(group_totals, held, strict=True))
        )
        gather = self._gathered(held, group_totals, team.groups)
        body = each_element((*lets, *self._stored(held, own), posted))
        body += self._write(lambda rest: each_element((team.by_leader((*gather, *rest)),)), held, results)
        for slot_of in group_totals:
            body = (Allocate(slot_of(ZERO).buffer, body),)
        return body

    def _gathered(self, held: tuple[Load, ...], group_totals: Sequence[Callable[[Index], Load]], groups: int) -> Body:
        """Merge into the first group's totals those of the others: in turn, or in pairs if they are too many."""

        def posted(group: Index) -> Values:
            return tuple(slot_of(group) for slot_of in group_totals)

        def in_pairs(start: int, stop: int) -> Values:
            if (middle := (start + stop) // 2) == start:
                return posted(Index.of(start))
            return self.reducer.merge(in_pairs(start, middle), in_pairs(middle, stop))

        if block_sizes({"": groups}, longest_chain(self.stage)):
            return self._stored(held, in_pairs(0, groups))
        counter = f"{self.stage.name}:'group"
        step = self._stored(held, self.reducer.merge(held, posted(Index.of(counter))))
        return (For(counter, Index.of(1), Index.of(groups), step),)

    def _write(self, each_element: Wrapper, own: Values, results: Callable[[Values], Body]) -> Body:
        if self.pass_count == 1:
            return each_element(results(own))
        indices, stops = list(map(self._index, self.passes)), [self.nest.stops[loop.name] for loop in self.passes]
        if self.pass_blocks:
            return self._write_block(0, flattened(indices, stops), prod(stops), each_element, own, results)
        return self._write_pass(sum(indices, ZERO), sum(stops) - len(stops), each_element, own, results)

    def _write_block(
        self,
        level: int,
        number: Index,
        count: int,
        each_element: Wrapper,
        own: Values,
        results: Callable[[Values], Body],
    ) -> Body:
        """`own` is total `number` of the `count` that reach this level. A finished block moves up a level."""
        if level == len(self.pass_blocks):
            return self._write_pass(number, count - 1, each_element, own, results)
        (size, held), facts = self.pass_blocks[level], self.nest.ranges
        block, position = facts.floordiv(number, size), facts.mod(number, size)
        first, later = (each_element(self._stored(held, values)) for values in (own, self.reducer.merge(held, own)))
        is_finished = Binary("or", nonnegative(position - (size - 1)), nonnegative(number - (count - 1)))
        onward = self._write_block(level + 1, block, -(-count // size), each_element, held, results)
        return If(nonnegative(-position), first, later), If(is_finished, onward)

    def _write_pass(
        self, number: Index, final: int, each_element: Wrapper, own: Values, results: Callable[[Values], Body]
    ) -> Body:
        """`number` is 0 only in the first pass, and `final` only in the last."""
        both = self.reducer.merge(self.partials, own)
        last: list[Stmt] = []
        totals = self._named(last, both, "merged") if len(both) > 1 else both
        first_pass, later_pass = (each_element(self._stored(self.partials, values)) for values in (own, both))
        not_first = If(nonnegative(number - final), each_element((*last, *results(totals))), later_pass)
        if least(final) < 1:  # at small sizes the first pass is also the last
            first_pass = (If(nonnegative(-Index.of(final)), each_element(results(own)), first_pass),)
        return (If(nonnegative(-number), first_pass, (not_first,)),)

    def _across_lanes(self, lets: list[Stmt]) -> Values:
        """Merge one element's vectors in pairs, and then the halves of what is left."""
        pending: list[Values] = list(self.totals.vectors)
        whole = self.totals.lanes
        while len(pending) > 1:
            pending = [
                *pending[2:],
                self._named(lets, self.reducer.merge(*pending[:2]), f"vectors{len(pending)}", whole),
            ]
        values, lanes = pending[0], whole
        while lanes > 1:
            lanes //= 2
            if self.machine.isa.whole_registers:  # there are no half vectors, so the upper half is rotated down
                turned = tuple((lane + lanes) % whole for lane in range(whole))
                low, high, width = values, tuple(Shuffle(v, v, turned) for v in values), whole
            else:
                low, high = (tuple(Shuffle(v, v, tuple(range(at, at + lanes))) for v in values) for at in (0, lanes))
                width = lanes
            values = self._named(lets, self.reducer.merge(low, high), f"lanes{lanes}", width)
        return tuple(Shuffle(v, v, (0,)) for v in values) if self.machine.isa.whole_registers and whole > 1 else values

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

    def _tensors(self, name: str) -> tuple[Load, ...]:
        """The current element of a new tensor for each value that is carried."""
        nest, buffers = self.nest, [slot.buffer for slot in self.totals.slots]
        tensors = (Tensor(f"{buffer.name}'{name}", buffer.dtype, capacities(nest.shape)) for buffer in buffers)
        return tuple(
            place(t, origin=nest.origin).element([nest.values[a.name] for a in self.stage.axes]) for t in tensors
        )

    def _index(self, loop: Loop) -> Index:
        return Index.of(variable(self.stage, loop.name))
