"""The loops around the stages of a recurrence, which are called its members.

    for each batch:            a part of the axes along which no step depends on another; threads share these
        for each step:
            each member, for that batch and that step
        each follower, for that batch

A member keeps a loop for each of its axes. The one for the steps has a single iteration.
"""

from collections.abc import Iterator
from math import prod

from compiler.errors import ScheduleError
from compiler.ir.expr import ZERO, Axis, Index, Pad, Read
from compiler.ir.facts import Facts
from compiler.ir.ordering import matching_axes
from compiler.ir.sizes import capacity
from compiler.schedule.state import Stage, State


def loops_around(stage: Stage) -> tuple[Axis, ...]:
    """For a member, the loop over batches and the loop over steps. A follower has only the first, and others none."""
    if stage.batch_loop is None:
        return ()
    name = f"for {stage.batch_loop}"
    batches = Axis(f"{name}:batch", prod(_batch_counts(stage).values()))
    return (batches, Axis(f"{name}:step", stage.axes[stage.step_position].extent)) if stage.recurrence else (batches,)


def step_box(member: Stage) -> tuple[tuple[Index, ...], tuple[int, ...]]:
    """The origin and the shape of what it computes in one step of one batch."""
    batch, *steps = loops_around(member)
    box = {axis.name: (ZERO, axis.extent) for axis in member.axes}
    if member.recurrence:
        now = Index.of(steps[0].name)
        box[member.recurrence.axis] = -now + (steps[0].extent - 1) if member.recurrence.is_reversed else now, 1
    facts, rest, counts = (
        Facts().over([batch]).entered(Index.of(batch.extent)),
        Index.of(batch.name),
        _batch_counts(member),
    )
    for position, name in reversed(list(enumerate(counts))):
        size, count = dict(member.batches)[name], counts[name] or 1
        box[name] = (facts.mod(rest, count) if position else rest) * size, size
        rest = facts.floordiv(rest, count)
    return tuple(origin for origin, _ in box.values()), tuple(extent for _, extent in box.values())


def carried_reads(state: State, member: Stage) -> Iterator[tuple[Stage, Stage, Read | Pad]]:
    """Each read of one member by another: the reader, the member that is read, and the read."""
    members = state.members(member)
    makers = {tensor.name: maker for maker in members for tensor in maker.outputs}
    for reader in members:
        yield from ((reader, makers[read.tensor], read) for read in reader.reads if read.tensor in makers)


def independent_axes(state: State, member: Stage) -> dict[str, dict[str, str]]:
    """The member's axes along which the recurrence can be cut into batches, each with its name in every member."""
    members = state.members(member)
    axes, reads = (
        {m.name: m.axes for m in members},
        [(a.name, b.name, read) for a, b, read in carried_reads(state, member)],
    )
    free = (axis for axis in member.axes if axis.name not in dict(member.batches))
    return {
        axis.name: {name: own.name for name, own in found.items()}
        for axis in free
        if (found := matching_axes(axes, reads, member.name, axis))
        and all(found[each.name] != each.axes[each.step_position] for each in members)
    }


def batches_read(reader: Stage, members: list[Stage]) -> tuple[tuple[str, int], ...]:
    """How the reader must be cut, so that each of its batches reads only the same batch of the members."""
    makers = {tensor.name: member for member in members for tensor in member.outputs}
    own = {(Index.of(axis.name), axis.extent): axis.name for axis in reader.axes}
    found = set()
    for read in (read for read in reader.reads if read.tensor in makers):
        maker = makers[read.tensor]
        places = {axis.name: (index, axis.extent) for axis, index in zip(maker.axes, read.indices, strict=True)}
        found.add(tuple((own.get(places[axis], ""), size) for axis, size in maker.batches))
    batches = found.pop() if len(found) == 1 else ()
    if not batches or "" in dict(batches) or len(dict(batches)) < len(batches):
        raise ScheduleError(f"{reader.name} does not read the recurrence of {members[0].name} batch by batch")
    return batches


def is_enclosed(state: State, member: Stage) -> bool:
    """Whether only the members and followers of its recurrence read it, so that no batch needs another's part."""
    companions = state.companions(member)
    is_read_inside = all(reader in companions for reader in state.readers(member))
    return bool(member.batches) and is_read_inside and member.name not in state.program.outputs


def is_momentary(state: State, member: Stage) -> bool:
    """Whether each of its elements is read only in the step that computes it, and only by later members."""
    lags = (
        reader.recurrence.lag(read.indices[source.step_position])
        for reader, source, read in carried_reads(state, member)
        if source is member and reader.recurrence
    )
    members = state.members(member)
    later = members[members.index(member) + 1 :]
    return all(lag == ZERO for lag in lags) and all(reader in later for reader in state.readers(member))


def _batch_counts(member: Stage) -> dict[str, int]:
    extents = {axis.name: axis.extent for axis in member.axes}
    return {name: -(-extents[name] // size) for name, size in member.batches if size < capacity(extents[name])}
