"""Build all loops from the final state of a schedule. No step manipulates loops, so this is done only once."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

from compiler.ir.dtypes import DType
from compiler.ir.expr import ZERO, Expr, Index, nonnegative, transform, variables
from compiler.ir.loops import Allocate, Body, Buffer, CallExtern, For, If, Launch, Load, LoopKind, Store
from compiler.ir.program import ExternCall
from compiler.lower.accumulators import Accumulation
from compiler.lower.addresses import Addresses
from compiler.lower.grid.copy_pipelines import CopyPipeline
from compiler.lower.grid.spare_results import update_guards
from compiler.lower.narrow_loops import Narrowing
from compiler.lower.packing import prepared_tensors
from compiler.lower.prefetches import prefetches
from compiler.lower.recurrence_loops import recurrence_loops
from compiler.machine import Machine
from compiler.schedule.bounds import Nest, infer_nests, separate, variable
from compiler.schedule.state import Loop, Stage, State, Total


def build_loops(state: State, machine: Machine, threads: int) -> tuple[Body, Body]:
    """The bodies of `prepare` and `run`."""
    nests = infer_nests(state)
    addresses = Addresses(state, nests, machine)
    prepared = prepared_tensors(state)
    prepare: Body = ()
    run: Body = ()
    for stage in state.stages:
        # A recurrence runs where its last stage stands, since copies that it reads may stand among those.
        if isinstance(stage, ExternCall) or not (stage.attached or stage in state.companions(stage)[:-1]):
            early = stage.outputs[0].name in prepared
            body = _Builder(state, nests, addresses, machine, threaded=threads > 1 and not early).root(stage)
            if machine.has_grid and not isinstance(stage, ExternCall):
                body = (Launch(0, 0, body),)  # `distribute` gives it its size
            prepare, run = (prepare + body, run) if early else (prepare, run + body)
    return prepare, run


@dataclass(frozen=True)
class _Builder:
    state: State
    nests: dict[str, Nest]
    addresses: Addresses
    machine: Machine
    threaded: bool

    def root(self, stage: Stage | ExternCall) -> Body:
        if isinstance(stage, ExternCall) or stage.batch_loop is None:
            return self.stage(stage)
        first = self.state.companions(stage)[0]
        members, followers = self.state.members(first), self.state.followers(first)
        places = [self.addresses.placements[tensor.name] for member in members for tensor in member.outputs]
        step, afterwards = (
            tuple(stmt for each in group for stmt in self.stage(each)) for group in (members, followers)
        )
        private = [place.buffer for place in places if place.is_local]
        return recurrence_loops(first, step, afterwards, private, self.machine, self.threaded and bool(stage.batches))

    def stage(self, stage: Stage | ExternCall) -> Body:
        if isinstance(stage, ExternCall):
            names = [*stage.inputs, *(tensor.name for tensor in stage.outputs)]
            scratch = Buffer(f"{names[-1]}'scratch", DType.u8, stage.scratch_bytes)
            return (
                Allocate(
                    scratch, (CallExtern(stage, (*(self.addresses.placements[n].buffer for n in names), scratch)),)
                ),
            )
        nest = self.nests[stage.name]
        if not all(nest.extents.values()):
            return ()
        if not stage.reduction:
            return self._loops(stage, stage.loops, (), nest.guards, self._results(stage, ()))

        def value(expr: Expr) -> Expr:
            return self.addresses.resolve(nest.bind(expr))

        narrowing = Narrowing(self.state, stage, nest, self.addresses)
        held = Accumulation(stage, nest, self._places(stage), narrowing, self.machine)
        outer, inner = stage.loops[: stage.accumulator_depth], stage.loops[stage.accumulator_depth :]
        terms = held.update(tuple(map(value, narrowing.terms)))
        guards = update_guards(self.state, stage, self.nests, self.machine) + nest.term_guards
        update = self._loops(stage, inner, (), guards, terms, held=held)
        needed = [Index.of(nest.bind(index)) for index in stage.reduction.needed]
        each_element = partial(self._each_element, stage, inner)
        body = (
            *each_element(held.totals.start()),
            *self._guarded(stage, needed, inner, update),
            *held.finish(each_element, lambda totals: self._results(stage, totals)),
        )
        return held.with_partials(self._loops(stage, outer, inner, nest.guards, held.totals.around(body)))

    def _each_element(self, stage: Stage, loops: Sequence[Loop], body: Body) -> Body:
        loops = [loop for loop in loops if not loop.reduces or loop.kind is LoopKind.thread]
        return self._loops(stage, loops, (), self.nests[stage.name].guards, body, bare=True)

    def _places(self, stage: Stage) -> tuple[Load, ...]:
        indices = [self.nests[stage.name].values[axis.name] for axis in stage.axes]
        return tuple(self.addresses.placements[tensor.name].element(indices) for tensor in stage.outputs)

    def _results(self, stage: Stage, totals: tuple[Expr, ...]) -> Body:
        values = (self.addresses.resolve(self.nests[stage.name].bind(result)) for result in stage.results)
        finished = (
            transform(value, lambda node: totals[node.position] if isinstance(node, Total) else node)
            for value in values
        )
        return tuple(
            Store(place, value, stage.streaming) for place, value in zip(self._places(stage), finished, strict=True)
        )

    def _loops(
        self,
        stage: Stage,
        loops: Sequence[Loop],
        within: Sequence[Loop],
        guards: Sequence[Index],
        body: Body,
        bare: bool = False,
        held: Accumulation | None = None,
    ) -> Body:
        """Wrap `body`, which has the loops `within`, in `loops`. Bare loops have no attached stages and no prefetches.

        Given the accumulators that `body` updates, the loops are narrowed and cut into blocks as their sum needs.
        """
        nest = self.nests[stage.name]
        for position, loop in reversed(list(enumerate(loops))):
            name, later = variable(stage, loop.name), [*loops[position + 1 :], *within]
            if not bare:
                body = prefetches(
                    self.state, stage, nest, loop, later, self.addresses, self.machine
                ) + self._with_attached(stage, loop, body)
            body = self._guarded(stage, [guard for guard in guards if name in variables(guard)], later, body)
            kind = LoopKind.serial if loop.kind is LoopKind.parallel and not self.threaded else loop.kind
            stop = Index.of(nest.stops[loop.name])
            ahead = self._pipeline(stage, loop, stop) if not bare else None
            body = ahead.before_each_iteration() + body if ahead else body
            built = For(name, ZERO, stop, body, kind, loop.partitioned and not bare, loop.stride)
            body = held.updating(loop, built, partial(self._each_element, stage, later)) if held else (built,)
            body = ahead.around(body) if ahead else body
        return self._guarded(stage, guards, [*loops, *within], body)

    def _guarded(self, stage: Stage, guards: Sequence[Index], within: Sequence[Loop], body: Body) -> Body:
        """Skip `body` if a guard fails in every iteration of the loops `within` it."""
        inner = {variable(stage, loop.name) for loop in within}
        for guard in reversed(guards):
            base, _, high = separate(guard, variables(guard) - inner, self.nests[stage.name].ranges)
            if base.terms or high < 0:
                body = (If(nonnegative(base + high), body),)
        return body

    def _with_attached(self, host: Stage, loop: Loop, body: Body) -> Body:
        for inner in reversed(self.state.attached_to(host, loop.name)):
            if self._is_ahead(inner):
                continue
            body = self.stage(inner) + body
            for tensor in inner.outputs:
                body = (
                    Allocate(self.addresses.placements[tensor.name].buffer, body, inner.storage.scope == "register"),
                )
        return body

    def _is_ahead(self, stage: Stage) -> bool:
        return stage.storage.is_ahead and self.machine.has_grid

    def _pipeline(self, host: Stage, loop: Loop, stop: Index) -> CopyPipeline | None:
        if not (stages := list(filter(self._is_ahead, self.state.attached_to(host, loop.name)))):
            return None
        buffers = [self.addresses.placements[tensor.name].buffer for stage in stages for tensor in stage.outputs]
        copies = tuple(stmt for stage in stages for stmt in self.stage(stage))
        lead = min(stage.storage.buffers for stage in stages) - 1
        return CopyPipeline(variable(host, loop.name), stop, lead, copies, buffers)
