"""The loops around the stages of a recurrence, which are called its members.

    for each batch:            a part of the axes along which no step depends on another; threads share these
        for each step:
            each member, for that batch and that step

A member keeps a loop for each of its axes. The one for the steps has a single iteration.
"""

from collections.abc import Iterator
from math import prod

from compiler.ir.expr import ZERO, Axis, Index, Pad, Read
from compiler.ir.facts import Facts
from compiler.ir.ordering import matching_axes
from compiler.ir.sizes import capacity
from compiler.schedule.state import Stage, State


def loops_around(member: Stage) -> tuple[Axis, Axis]:
    """The loop over batches, and the loop over steps."""
    assert member.recurrence
    name, steps = f"for {member.recurrence.number}", member.axes[member.step_position].extent
    return Axis(f"{name}:batch", prod(_batch_counts(member).values())), Axis(f"{name}:step", steps)


def step_box(member: Stage) -> tuple[tuple[Index, ...], tuple[int, ...]]:
    """The origin and the shape of what it computes in one step of one batch."""
    assert member.recurrence
    batch, step = loops_around(member)
    now = Index.of(step.name)
    box = {axis.name: (ZERO, axis.extent) for axis in member.axes}
    box[member.recurrence.axis] = -now + (step.extent - 1) if member.recurrence.is_reversed else now, 1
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
