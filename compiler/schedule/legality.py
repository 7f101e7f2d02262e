"""What must be true of every state, whichever step made it."""

from math import prod

from compiler.errors import ScheduleError
from compiler.ir.expr import accesses, walk
from compiler.ir.loops import LoopKind
from compiler.ir.program import ExternCall
from compiler.schedule.bounds import infer_nests
from compiler.schedule.recurrences import batches_read
from compiler.schedule.state import Stage, State

MAX_STAGES = 512
MAX_UNROLLED_COPIES = 1024
MAX_UNROLLED_NODES = 100_000
MAX_ACCUMULATORS = 1 << 24


def check_state(state: State) -> None:
    if len(state.stages) > MAX_STAGES:
        raise ScheduleError(f"the schedule is past the limit of {MAX_STAGES} stages")
    for stage in state.stages:
        if isinstance(stage, ExternCall):
            _check_extern(state, stage)
        else:
            _check_loops(stage)
            check_attachment(state, stage)
            if stage.follows is not None:
                _check_follower(state, stage)
            if any(loop.kind is LoopKind.parallel for loop in stage.loops) and state.root_of(stage).batches:
                raise ScheduleError(
                    f"threads share the batches of a recurrence, so no loop of {stage.name} is parallel"
                )


def check_attachment(state: State, stage: Stage) -> None:
    if not stage.attached:
        return
    (host, position), *_ = hosts = list(state.hosts(stage))
    place = f"loop {stage.attached[1]} of {host.name}"
    if host.loops[position].kind in (LoopKind.vectorized, LoopKind.tensorized):
        raise ScheduleError(
            f"stage {stage.name} cannot be computed at {place}, which is {host.loops[position].kind.value}"
        )
    for reader in state.readers(stage):
        if reader is not host and not (
            isinstance(reader, Stage) and any(around is host and at >= position for around, at in state.hosts(reader))
        ):
            raise ScheduleError(
                f"stage {stage.name} is computed at {place}, but {reader.outputs[0].name} reads it outside that loop"
            )
    made = {tensor.name for tensor in stage.outputs}
    if (
        host.reduction
        and position >= host.accumulator_depth
        and any(r.tensor in made for e in host.results for r in accesses(e))
    ):
        raise ScheduleError(f"stage {stage.name} is computed at {place}, but {host.name} reads it after its reduction")
    if any(loop.kind is LoopKind.parallel for loop in stage.loops):
        for around, at in hosts:
            if any(loop.kind is LoopKind.parallel for loop in around.loops[: at + 1]):
                raise ScheduleError(f"a parallel loop of {stage.name} would lie inside one of {around.name}")


def check_sizes(state: State) -> None:
    """Check the limits that depend on loops' extents. Later steps may shrink those, so this runs after the last."""
    nests = infer_nests(state)
    for stage in state.scheduled.values():
        around = [(stage, len(stage.loops) - 1), *state.hosts(stage)]
        copies = prod(
            nests[owner.name].extents[loop.name]
            for owner, at in around
            for loop in owner.loops[: at + 1]
            if loop.kind in (LoopKind.unrolled, LoopKind.tensorized)
        )
        nodes = copies * sum(1 for expr in stage.terms + stage.results for _ in walk(expr))
        if copies > MAX_UNROLLED_COPIES or (copies > 1 and nodes > MAX_UNROLLED_NODES):
            raise ScheduleError(
                f"stage {stage.name} is unrolled {copies} times, into {nodes} operations; the limits are "
                f"{MAX_UNROLLED_COPIES} and {MAX_UNROLLED_NODES}, so split the loop first",
                step="unroll",
            )
        held = [
            nests[stage.name].extents[loop.name] for loop in stage.loops[stage.accumulator_depth :] if not loop.reduces
        ]
        if stage.accumulators and prod(held) > MAX_ACCUMULATORS:
            raise ScheduleError(
                f"stage {stage.name} has {prod(held)} accumulators; the limit is {MAX_ACCUMULATORS}", step="cache_write"
            )


def _check_loops(stage: Stage) -> None:
    last = len(stage.loops) - 1
    depth = stage.accumulator_depth if stage.reduction else last + 1
    prefetched = {plan.loop for plan in stage.prefetches}
    for position, loop in enumerate(stage.loops):
        which = f"loop {loop.name} of {stage.name}"
        if loop.kind is LoopKind.vectorized and position != last:
            raise ScheduleError(f"{which} is not the innermost, as a vectorized loop must be", [stage.loops[last].name])
        if loop.kind is LoopKind.tensorized:
            inner = stage.loops[last]
            if not loop.reduces or position != last - 1 or inner.reduces or inner.kind is not LoopKind.vectorized:
                raise ScheduleError(
                    f"{which} is tensorized, so it must be a reduction loop just outside a vectorized spatial loop"
                )
        if loop.kind in (LoopKind.vectorized, LoopKind.tensorized) and (
            loop.name in prefetched or (stage.accumulators and stage.accumulators.loop == loop.name)
        ):
            raise ScheduleError(
                f"{which} is {loop.kind.value}, so it cannot hold accumulators or a prefetch",
                (o.name for o in stage.loops[:position]),
            )
        if loop.kind is LoopKind.parallel:
            choices = [other.name for other in stage.loops[:depth] if not other.reduces]
            if loop.reduces:
                raise ScheduleError(
                    f"{which} is a reduction loop, and threads would race on its totals; rfactor it first", choices
                )
            if position >= depth:
                raise ScheduleError(f"{which} is parallel, but lies inside the accumulators", choices)
            if any(other.kind is LoopKind.parallel for other in stage.loops[:position]):
                raise ScheduleError(f"stage {stage.name} can have only one parallel loop; fuse the loops first")


def _check_follower(state: State, follower: Stage) -> None:
    """All of a recurrence's batches run where its last follower stands, so nothing else may need them before."""
    companions = state.companions(follower)
    members = [stage for stage in companions if stage.recurrence]
    if not members or batches_read(follower, members) != follower.batches:
        raise ScheduleError(f"{follower.name} follows a recurrence, which must keep its members and its batches")
    earlier = state.stages[: state.stages.index(follower) + 1]
    for source in companions:
        for reader in state.readers(source):
            if reader in earlier and (reader not in companions or not source.recurrence):
                raise ScheduleError(f"{reader.outputs[0].name} needs {source.name} before all of its batches are done")


def _check_extern(state: State, call: ExternCall) -> None:
    for name in call.inputs:
        maker = state.scheduled.get(name)
        if state.tensors[name].layout or (maker and (maker.storage.padding or maker.attached)):
            raise ScheduleError(
                f"{name} feeds an extern stage, so it must be whole, dense and row-major; cache_read it first"
            )
