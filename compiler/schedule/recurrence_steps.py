"""Steps that shape a recurrence as a whole."""

from dataclasses import replace

from compiler.errors import ScheduleError
from compiler.ir.expr import Index
from compiler.ir.ordering import reachable
from compiler.schedule.recurrences import batches_read, independent_axes
from compiler.schedule.state import Stage, State


def batch(state: State, stage: str, axis: str, factor: int) -> State:
    """Run the stage's recurrence to its end for `factor` values of the axis at a time. Threads share the batches."""
    member = _member(state, stage)
    independent = independent_axes(state, member)
    if axis not in independent:
        raise ScheduleError(f"the recurrence of {stage} cannot be cut along {axis[:40]!r}", independent)
    if factor < 1:
        raise ScheduleError(f"the factor is {factor}, but must be at least 1")
    for each in state.members(member):
        state = state.replacing(each, replace(each, batches=(*each.batches, (independent[axis][each.name], factor))))
    return state


def join(state: State, stage: str, host: str) -> State:
    """Compute a reader of the host's recurrence in that recurrence's steps, so that old steps need not be kept."""
    reader, members = state.stage(stage), state.members(_member(state, host))
    recurrence = members[0].recurrence
    assert recurrence
    if reader.batch_loop is not None or reader.attached or members[0].batches:
        raise ScheduleError(f"{stage} has its place already, or the recurrence has been cut into batches")
    makers = {tensor.name: member for member in members for tensor in member.outputs}
    times = [read.indices[makers[read.tensor].step_position] for read in reader.reads if read.tensor in makers]
    steps = members[0].axes[members[0].step_position].extent
    for axis in reader.axes:
        own = replace(recurrence, axis=axis.name)
        if times and axis.extent == steps and all(_is_past(own.lag(time)) for time in times):
            break
    else:
        raise ScheduleError(f"{stage} does not read the recurrence of {host} step by step")
    return _placed_after(state, members, reader, replace(reader, recurrence=own))


def follow(state: State, stage: str, host: str) -> State:
    """Compute a reader of the host's recurrence batch by batch, as soon as the recurrence has finished that batch."""
    reader, member = state.stage(stage), _member(state, host)
    if reader.batch_loop is not None or reader.attached or not member.batches:
        raise ScheduleError(f"{stage} has its place already, or the recurrence has not been cut into batches")
    follower = replace(reader, batches=batches_read(reader, state.members(member)), follows=member.batch_loop)
    return _placed_after(state, state.companions(member), reader, follower)


def _placed_after(state: State, group: list[Stage], reader: Stage, changed: Stage) -> State:
    later, made = _downstream(state, group), {tensor.name for stage in group for tensor in stage.outputs}
    if any(name in later and name not in made for name in reader.inputs):
        raise ScheduleError(f"{reader.name} also reads a stage that needs the whole recurrence")
    others = [other for other in state.stages if other is not reader and other not in group]
    before, after = ([other for other in others if (other.outputs[0].name in later) == side] for side in (False, True))
    return replace(state, stages=(*before, *group, changed, *after))


def _member(state: State, name: str) -> Stage:
    if not state.stage(name).recurrence:
        choices = (other.name for other in state.scheduled.values() if other.recurrence)
        raise ScheduleError(f"stage {name} is not part of a recurrence", choices)
    return state.stage(name)


def _is_past(lag: Index) -> bool:
    return not lag.terms and lag.offset >= 0


def _downstream(state: State, members: list[Stage]) -> set[str]:
    """The tensors that cannot be computed before the members. Another recurrence waits as a whole, or not at all."""
    readers: dict[str, list[str]] = {}
    for stage in state.stages:
        together = [stage, *(state.companions(stage) if isinstance(stage, Stage) else ())]
        for name in stage.inputs:
            readers.setdefault(name, []).extend(tensor.name for each in together for tensor in each.outputs)
    return reachable((tensor.name for member in members for tensor in member.outputs), readers)
