"""The state that steps transform: a program's stages, each with its loops and the choices made for it so far."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property

from compiler.errors import ScheduleError
from compiler.ir.dtypes import DType
from compiler.ir.expr import Axis, Change, Expr, Index, Pad, Read, Reducer, accesses, substitute
from compiler.ir.facts import Facts
from compiler.ir.guards import GuardedTerm, Sparsity, guarded_term, sparsity
from compiler.ir.loops import LoopKind
from compiler.ir.program import ExternCall, Program, Recurrence, Tensor, fresh

GRID_KINDS = (LoopKind.block, LoopKind.thread)
TILE_KINDS = (LoopKind.unrolled, LoopKind.vectorized, LoopKind.tensorized)


@dataclass(frozen=True, slots=True)
class Total(Expr):
    """A result of the stage's reduction. In `max(sum[k:K](…), 0)`, the stage's formula is `max(Total(0), 0)`."""

    position: int
    type: DType

    @property
    def dtype(self) -> DType:
        return self.type


@dataclass(frozen=True)
class Reduction:
    reducer: Reducer
    axes: tuple[Axis, ...]
    terms: tuple[Expr, ...]  # one for each value carried
    where: tuple[Index, ...] = ()  # a term exists only if these are all at least 0
    needed: tuple[Index, ...] = ()  # the totals are read only if these are all at least 0

    def over(self, axes: Iterable[Axis], values: Mapping[str, Index]) -> Reduction:
        """This reduction over other axes. `values` gives the old loop variables in terms of the new."""
        where, needed = (tuple(Index.of(substitute(i, values)) for i in side) for side in (self.where, self.needed))
        return Reduction(self.reducer, tuple(axes), tuple(substitute(t, values) for t in self.terms), where, needed)


@dataclass(frozen=True)
class Loop:
    name: str
    reduces: bool = False
    kind: LoopKind = LoopKind.serial
    partitioned: bool = False
    binding: str | None = None
    private: bool = False  # a reduction loop whose iterations each have their own accumulators
    stride: int = 1  # for a loop over blocks or threads: how far one iteration advances the block's or thread's number
    instruction: str | None = None  # the full name of the one that a tensorized loop is meant for
    narrowed: bool = False


@dataclass(frozen=True)
class Split:
    parent: str
    outer: str
    inner: str
    factor: int


@dataclass(frozen=True)
class Fuse:
    parts: tuple[str, ...]
    fused: str


@dataclass(frozen=True)
class Storage:
    scope: str = "local"
    padding: int = 0  # unused elements after each row
    buffers: int = 1  # copies that successive iterations use in rotation
    is_swizzled: bool = False
    is_ahead: bool = False  # it is computed `buffers - 1` iterations before it is read


@dataclass(frozen=True)
class Accumulators:
    loop: str | None  # they are allocated inside this loop, or outside all loops if it is `None`
    scope: str


@dataclass(frozen=True)
class PrefetchPlan:
    tensor: str
    loop: str
    distance: int
    ahead_in: str | None = None  # the outer loop by which `distance` counts, if not `loop`


@dataclass(frozen=True)
class Stage:
    """`outputs[n][axes] = results[n]`, with at most one reduction, whose values the results read as `Total`."""

    name: str
    outputs: tuple[Tensor, ...]
    axes: tuple[Axis, ...]
    results: tuple[Expr, ...]
    reduction: Reduction | None
    loops: tuple[Loop, ...]  # outermost first
    relations: tuple[Split | Fuse, ...] = ()  # how the loops were derived from the axes, in order
    attached: tuple[str, str] | None = None  # the host stage and the loop at which `compute_at` put this one
    storage: Storage = Storage()
    accumulators: Accumulators | None = None
    prefetches: tuple[PrefetchPlan, ...] = ()
    streaming: bool = False
    recurrence: Recurrence | None = None
    batches: tuple[tuple[str, int], ...] = ()  # the axes along which its recurrence is cut, each with a batch's extent
    follows: int | None = None  # the number of the recurrence after whose batches it is computed

    @staticmethod
    def plain(
        name: str,
        outputs: tuple[Tensor, ...],
        axes: tuple[Axis, ...],
        results: tuple[Expr, ...],
        reduction: Reduction | None = None,
    ) -> Stage:
        reducing = [Loop(axis.name, True) for axis in reduction.axes] if reduction else []
        return Stage(name, outputs, axes, results, reduction, (*(Loop(axis.name) for axis in axes), *reducing))

    @property
    def terms(self) -> tuple[Expr, ...]:
        return self.reduction.terms if self.reduction else ()

    @property
    def all_axes(self) -> tuple[Axis, ...]:
        return self.axes + (self.reduction.axes if self.reduction else ())

    @property
    def domain(self) -> Facts:
        return Facts().over(self.all_axes)

    @property
    def reads(self) -> list[Read | Pad]:
        return [read for expr in self.terms + self.results for read in accesses(expr)]

    @cached_property
    def inputs(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(read.tensor for read in self.reads))

    @cached_property
    def guarded_term(self) -> GuardedTerm | None:
        if not self.reduction or len(self.terms) > 1:
            return None
        return guarded_term(self.reduction.reducer, self.terms[0], self.domain)

    @cached_property
    def sparsity(self) -> Sparsity | None:
        """What makes it a scatter or a sum over segments, if it is one."""
        if not self.reduction or not self.guarded_term:
            return None
        return sparsity(self.reduction.reducer, self.terms[0], self.all_axes)

    @property
    def step_position(self) -> int:
        """Which of its axes counts the steps of its recurrence."""
        assert self.recurrence
        return [axis.name for axis in self.axes].index(self.recurrence.axis)

    @property
    def batch_loop(self) -> int | None:
        """The number of the recurrence in whose batches it runs, if any."""
        return self.recurrence.number if self.recurrence else self.follows

    @property
    def names_in_use(self) -> set[str]:
        made = [name for r in self.relations for name in ((r.outer, r.inner) if isinstance(r, Split) else (r.fused,))]
        return {axis.name for axis in self.all_axes} | set(made)

    def position(self, loop: str) -> int:
        for position, candidate in enumerate(self.loops):
            if candidate.name == loop:
                return position
        raise ScheduleError(f"stage {self.name} has no loop {loop!r}", (loop.name for loop in self.loops))

    def loop(self, name: str) -> Loop:
        return self.loops[self.position(name)]

    def with_loop(self, changed: Loop) -> Stage:
        return replace(self, loops=tuple(changed if loop.name == changed.name else loop for loop in self.loops))

    def map(self, change: Change) -> Stage:
        reduction = self.reduction and replace(self.reduction, terms=tuple(map(change, self.terms)))
        return replace(self, results=tuple(map(change, self.results)), reduction=reduction)

    @property
    def accumulator_depth(self) -> int:
        """How many loops lie outside the accumulators.

        Without `cache_write`, they enclose the innermost run of loops that are reducing, unrolled or vectorised.
        """
        if self.accumulators:
            return 0 if self.accumulators.loop is None else self.position(self.accumulators.loop) + 1
        depth = len(self.loops)
        for position, loop in reversed(list(enumerate(self.loops))):
            if loop.reduces or loop.kind is LoopKind.vectorized:
                depth = position
            elif loop.kind is not LoopKind.unrolled:
                break
        return depth


@dataclass(frozen=True)
class State:
    program: Program  # after rewrites, and with the layouts that the schedule gave its inputs
    stages: tuple[Stage | ExternCall, ...]  # producers first
    inlined: tuple[tuple[str, float], ...] = ()  # each inlined stage that computes, and how often an element is read

    @cached_property
    def tensors(self) -> dict[str, Tensor]:
        return {t.name: t for t in (*self.program.inputs, *(t for stage in self.stages for t in stage.outputs))}

    @cached_property
    def scheduled(self) -> dict[str, Stage]:
        return {stage.name: stage for stage in self.stages if isinstance(stage, Stage)}

    def stage(self, name: str) -> Stage:
        if name in self.scheduled:
            return self.scheduled[name]
        if self.extern_making(name):
            raise ScheduleError(f"{name} is an extern stage, which has no loops", self.scheduled)
        raise ScheduleError(f"there is no stage {name!r}", self.scheduled)

    def extern_making(self, tensor: str) -> ExternCall | None:
        calls = (stage for stage in self.stages if isinstance(stage, ExternCall))
        return next((call for call in calls if any(output.name == tensor for output in call.outputs)), None)

    def readers(self, stage: Stage) -> list[Stage | ExternCall]:
        made = {tensor.name for tensor in stage.outputs}
        return [other for other in self.stages if not made.isdisjoint(other.inputs)]

    def members(self, stage: Stage) -> list[Stage]:
        """The stages of its recurrence, if it is part of one."""
        own = stage.recurrence
        return [s for s in self.scheduled.values() if own and s.recurrence and s.recurrence.number == own.number]

    def followers(self, member: Stage) -> list[Stage]:
        own = member.recurrence
        return [stage for stage in self.scheduled.values() if own and stage.follows == own.number]

    def companions(self, stage: Stage) -> list[Stage]:
        """The members and followers of the recurrence that it is part of or follows. They share a loop over batches."""
        number = stage.batch_loop
        return [other for other in self.scheduled.values() if number is not None and other.batch_loop == number]

    def root_of(self, stage: Stage) -> Stage:
        """The outermost stage around it, or itself."""
        return [stage, *(host for host, _ in self.hosts(stage))][-1]

    def attached_to(self, host: Stage, loop: str | None = None) -> list[Stage]:
        """The stages computed at one of the host's loops, or at the given one."""
        return [
            s
            for s in self.scheduled.values()
            if s.attached and s.attached[0] == host.name and loop in (None, s.attached[1])
        ]

    def hosts(self, stage: Stage) -> Iterator[tuple[Stage, int]]:
        """Each stage around this one, innermost first, with the position of the loop that holds it."""
        while stage.attached:
            host = self.stage(stage.attached[0])
            yield host, host.position(stage.attached[1])
            stage = host

    def replacing(self, old: Stage | ExternCall, *new: Stage | ExternCall) -> State:
        return replace(self, stages=tuple(s for stage in self.stages for s in (new if stage is old else (stage,))))

    def fresh_name(self, wanted: str) -> str:
        return fresh(wanted, {*self.tensors, *self.scheduled})
