"""The choices that shape a recurrence as a whole: which readers join it, and how it is cut into batches."""

from math import prod

from compiler.schedule.recurrences import independent_axes
from tuner.space.choices import Ask, Chooser
from tuner.space.profile import Profile
from tuner.space.structure import Structure

_STEP_ELEMENTS = 256  # enough to hide the wait for the step before, and few enough to stay in the nearest cache
_REUSING_ROWS = 96  # of a product, over which reading its other operand is spread


def with_readers_joined(structure: Structure, chooser: Chooser) -> Structure:
    """A reader that runs in the recurrence's steps spares it from storing them all, unless they are an output."""
    for name in structure.state.scheduled:
        state = structure.state
        sources = (state.scheduled.get(tensor) for tensor in state.stage(name).inputs)
        host = next((s.name for s in sources if s and s.recurrence and s.name not in state.program.outputs), None)
        joined = structure.after({"op": "join", "stage": name, "host": host}) if host else None
        if joined and chooser.about(structure.labels[name])("join", ["yes", "no"], structural=True) == "yes":
            structure = joined
    return structure


def in_batches(structure: Structure, chooser: Chooser, threads: int) -> Structure:
    lasts = {stage.recurrence.number: stage for stage in structure.state.scheduled.values() if stage.recurrence}
    for last in lasts.values():
        members = [structure.profiles[member.name] for member in structure.state.members(last)]
        ask, matching = chooser.about(structure.labels[last.name]), independent_axes(structure.state, last)
        for axis, factor in _choose_factors(members, matching, threads, ask).items():
            structure = (
                structure.after({"op": "batch", "stage": last.name, "axis": axis, "factor": factor}) or structure
            )
    return structure


def _choose_factors(
    members: list[Profile], matching: dict[str, dict[str, str]], threads: int, ask: Ask
) -> dict[str, int]:
    """From the last axis outward. If no axis is cut, threads can share each step instead."""
    if not all(extent for member in members for extent in member.extents.values()):
        return {}
    cut = {(name, axis) for names in matching.values() for name, axis in names.items()}
    elements = max(prod(m.extents[axis] for axis in m.spatial if (m.name, axis) not in cut) for m in members)
    factors, others = dict[str, int](), prod(members[-1].extents[axis] for axis in matching)
    for number, (axis, names) in reversed(list(enumerate(matching.items()))):
        extent = members[-1].extents[axis]
        others //= extent  # the most batches that the other axes can give
        usual, shared = _usual_factor(members, names, elements), -(-extent // -(-threads // others))
        sizes = min(usual, shared), extent, shared, 2 * usual, 4 * usual, max(usual // 2, 1)
        factor = ask(f"batch {number}", list(dict.fromkeys(min(size, extent) for size in sizes)), structural=True)
        elements, others = elements * factor, others * -(-extent // factor)
        factors |= {axis: factor} if factor < extent else {}
    return dict(reversed(factors.items()))


def _usual_factor(members: list[Profile], names: dict[str, str], elements: int) -> int:
    """`names` has the axis in each member, and a step has so many `elements` for each place along it."""
    for member in members:
        for strides in (access.strides for access in member.operands if names[member.name] not in access.strides):
            columns = (axis for axis in member.spatial if member.extents[axis] > 1)
            if any(axis in strides for axis in member.reducing) and any(axis in strides for axis in columns):
                return _REUSING_ROWS
    if any(access.strides.get(names[member.name]) == 1 for member in members for access in member.accesses):
        return max(_STEP_ELEMENTS // elements, members[-1].lanes)
    return members[-1].lanes if elements == 1 else 1
