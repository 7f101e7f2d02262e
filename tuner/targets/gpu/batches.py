"""The choices that give each batch of a recurrence a block of threads, as attention needs to be one launch."""

from functools import lru_cache
from math import prod

from compiler.lower.recurrence_loops import has_a_block_for_each_batch, retention
from compiler.schedule.recurrences import independent_axes
from tuner.space.choices import Chooser
from tuner.space.structure import Structure

_ROWS = 64, 32, 16, 128
_MEMBERS_SHARE = 0.65  # of shared memory; the copies of operands need the rest


def with_batches_in_blocks(structure: Structure, chooser: Chooser) -> Structure:
    """Barriers in each step pay only if a step reduces. Other recurrences keep one thread for each batch."""
    lasts = {stage.batch_loop: stage.name for stage in structure.state.scheduled.values() if stage.recurrence}
    for name in lasts.values():
        state = structure.state
        members = [structure.profiles[member.name] for member in state.members(state.stage(name))]
        axes = list(independent_axes(state, state.stage(name)))
        is_dense = all(all(member.extents.values()) and not member.is_sparse for member in members)
        if axes and is_dense and any(member.reducing for member in members):
            extent = structure.profiles[name].extents[axes[-1]]
            ways = {min(rows, extent): dict.fromkeys(axes, 1) | {axes[-1]: min(rows, extent)} for rows in _ROWS}
            fitting = {rows: found for rows, factors in ways.items() if (found := _fitting(structure, name, factors))}
            if fitting:
                structure = fitting[chooser.about(structure.labels[name])("rows", [*fitting], structural=True)]
    return structure


@lru_cache(maxsize=1024)
def member_bytes(structure: Structure, name: str) -> int:
    """For one batch of the recurrence that the stage is part of."""
    total = 0
    for member in structure.state.members(structure.state.stage(name)):
        profile, kept = structure.profiles[member.name], retention(structure.state, member, structure.machine)
        elements = prod(profile.extents[axis] for axis in profile.spatial) * (kept.steps or profile.steps)
        total += elements * sum(tensor.dtype.bytes for tensor in member.outputs)
    return total


def _fitting(start: Structure, name: str, factors: dict[str, int]) -> Structure | None:
    found = _enclosed(start, name, factors)
    return found if found and member_bytes(found, name) <= _MEMBERS_SHARE * start.machine.shared_bytes else None


def _enclosed(start: Structure, name: str, factors: dict[str, int]) -> Structure | None:
    """Each stage that reads the recurrence is inlined into another that does, or else follows it."""
    structure: Structure | None = start
    for axis, factor in factors.items():
        structure = structure and structure.after({"op": "batch", "stage": name, "axis": axis, "factor": factor})
    while structure and (outside := _outside_readers(structure, name)):
        reader = outside[0]
        is_needed = any(other in outside for other in structure.readers[reader])
        step = {"op": "inline"} if is_needed else {"op": "follow", "host": name}
        structure = structure.after(step | {"stage": reader})
    if structure and has_a_block_for_each_batch(structure.state, last := structure.state.stage(name)):
        profiles = (structure.profiles[stage.name] for stage in structure.state.followers(last))
        return None if any(p.is_sparse or not all(p.extents.values()) for p in profiles) else structure
    return None


def _outside_readers(structure: Structure, name: str) -> list[str]:
    state = structure.state
    last = state.stage(name)
    readers = {reader for member in state.members(last) for reader in structure.readers[member.name]}
    return [
        other for other, stage in state.scheduled.items() if other in readers and stage.batch_loop != last.batch_loop
    ]
