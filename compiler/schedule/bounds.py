"""Bounds inference: the box (the rectangular part) of each stage that is computed, and the extents of its loops.

A stage at the root computes its whole tensor. One inside another's loop computes what one iteration reads.

Where sizes vary, a loop stops at its true length. But a tile and a block of threads have one shape at every size, so
their loops run to the capacity, under a guard.
"""

from collections.abc import Callable, Container
from dataclasses import dataclass
from math import prod

from compiler.ir.expr import ZERO, Axis, Expr, Index, Quotient, accesses, substitute, variables
from compiler.ir.facts import Facts
from compiler.ir.loops import LoopKind
from compiler.ir.sizes import capacity, larger, varies
from compiler.schedule.recurrences import loops_around, step_box
from compiler.schedule.state import TILE_KINDS, Fuse, Loop, Split, Stage, State
from compiler.simplify import simplify_index


@dataclass(frozen=True)
class Nest:
    """What bounds inference finds for one stage. Its indices name loops as `variable` does: `STAGE:loop`."""

    origin: tuple[Index, ...]  # of the box that is computed, in terms of the loops around the stage
    shape: tuple[int, ...]
    extents: dict[str, int]  # by loop name; for a loop whose length varies, its capacity
    stops: dict[str, int]  # where each present loop stops, which may vary
    values: dict[str, Index]  # each axis in terms of the loops, such as `4 * i.o + i.i`
    guards: tuple[Index, ...]  # an element exists only if these are all at least 0
    term_guards: tuple[Index, ...]  # a term of the reduction exists only if these are all at least 0
    ranges: Facts  # of the stage's loops, and those around them
    facts: Facts  # the same, narrowed to the iterations that the guards of partial tiles let through

    def bind(self, expr: Expr) -> Expr:
        return substitute(expr, self.values)


def variable(stage: Stage, loop: str) -> str:
    return f"{stage.name}:{loop}"


def infer_nests(state: State) -> dict[str, Nest]:
    nests: dict[str, Nest] = {}
    for stage in reversed(state.scheduled.values()):
        origin, shape, around = (ZERO,) * len(stage.axes), tuple(axis.extent for axis in stage.axes), Facts()
        if stage.attached or stage.batch_loop is not None:
            outer = {axis.name: axis.extent for axis in loops_around(state.root_of(stage))} | {
                variable(host, loop.name): nests[host.name].stops[loop.name]
                for host, position in state.hosts(stage)
                for loop in host.loops[: position + 1]
            }
            around = Facts().over(map(Axis, outer, outer.values()))
            origin, shape = _box_read(state, stage, nests, outer) if stage.attached else step_box(stage)
        nests[stage.name] = _nest(stage, origin, shape, around)
    return nests


def unfold(
    stage: Stage, extents: dict[str, int], name: Callable[[str], str]
) -> tuple[dict[str, int], dict[str, Index], list[tuple[bool, Index]]]:
    """Work through a stage's splits and fuses, given the extents of its axes.

    Returns the extent of each loop, past or present, its value in terms of the present loops, and a guard for each
    split that does not divide evenly. A guard is paired with whether it is on reduction loops.
    """
    extents = dict(extents)
    covered: set[str] = set()  # varying loops that need no guard, since that of the loop they were split from will do
    for relation in stage.relations:
        if isinstance(relation, Split):
            whole, factor = extents[relation.parent], relation.factor
            fits = capacity(whole) <= factor
            parts = (min(capacity(whole), 1), whole) if fits else (-(-whole // factor), factor)
            extents[relation.outer], extents[relation.inner] = parts
            is_uneven = prod(parts) != whole
            if varies(whole) and (is_uneven or relation.parent in covered):
                covered.add(relation.inner if fits else relation.outer)
        else:
            extents[relation.fused] = prod(extents[part] for part in relation.parts)
    stops = {loop.name: _stop(stage, loop, extents[loop.name]) for loop in stage.loops}
    facts = Facts().over(Axis(name(loop), stop or 1) for loop, stop in stops.items())
    values = {loop: Index.of(name(loop)) if capacity(stop) > 1 else ZERO for loop, stop in stops.items()}
    reduces = {loop.name: loop.reduces for loop in stage.loops}
    overruns = [loop for loop, stop in stops.items() if stop != extents[loop] and loop not in covered]
    guards = [(reduces[loop], -values[loop] + (extents[loop] - 1)) for loop in overruns]
    for relation in reversed(stage.relations):
        if isinstance(relation, Split):
            parent = relation.parent
            values[parent] = values[relation.outer] * extents[relation.inner] + values[relation.inner]
            reduces[parent] = reduces[relation.inner]
            if extents[relation.outer] * extents[relation.inner] != extents[parent] and parent not in covered:
                guards.append((reduces[parent], -values[parent] + (extents[parent] - 1)))
        else:
            rest = values[relation.fused]
            for part in reversed(relation.parts[1:]):
                values[part], rest = facts.mod(rest, extents[part] or 1), facts.floordiv(rest, extents[part] or 1)
            values[relation.parts[0]] = rest
            reduces |= dict.fromkeys(relation.parts, reduces[relation.fused])
    return extents, values, guards


def _stop(stage: Stage, loop: Loop, length: int) -> int:
    if not varies(length):
        return length
    if loop.kind in (*TILE_KINDS, LoopKind.thread):
        return capacity(length)
    # The last pass of a reduction writes its results, so there must be one even if there are no terms.
    is_pass = loop.reduces and stage.position(loop.name) < stage.accumulator_depth
    return larger(length, 1) if is_pass else length


def separate(index: Index, outer: Container[str], facts: Facts) -> tuple[Index, int, int]:
    """Find `base`, `low` and `high` with `base + low <= index <= base + high`, where `base` uses only `outer` loops."""
    base, inner, high = ZERO, [], 0
    for atom, factor in index.terms:
        term = Index.of(atom)
        is_outer = [atom in outer] if isinstance(atom, str) else [name in outer for name in variables(term)]
        if all(is_outer) and (isinstance(atom, str) or not accesses(term)):
            base += term * factor
        elif isinstance(atom, Quotient) and any(is_outer) and factor > 0:
            start, least, greatest = separate(atom.value, outer, facts)
            first = facts.floordiv(start + least, atom.divisor)
            skipped = facts.bounds(facts.mod(start + least, atom.divisor))[1]
            base, high = base + first * factor, high + (skipped + greatest - least) // atom.divisor * factor
        else:
            inner.append((atom, factor))
    least, greatest = facts.bounds(Index(tuple(inner), index.offset))
    return base, least, high + greatest


def _box_read(
    state: State, stage: Stage, nests: dict[str, Nest], outer: Container[str]
) -> tuple[tuple[Index, ...], tuple[int, ...]]:
    """The smallest box, of constant shape, that holds what one iteration of the host's loop reads of the stage."""
    made = {tensor.name for tensor in stage.outputs}
    spans: list[list[tuple[Index, int, int]]] = [[] for _ in stage.axes]
    for reader in state.readers(stage):
        assert isinstance(reader, Stage)
        nest = nests[reader.name]
        if not all(nest.extents.values()):
            continue
        for read in (read for read in reader.reads if read.tensor in made):
            for column, index in zip(spans, read.indices, strict=True):
                column.append(separate(simplify_index(Index.of(nest.bind(index)), nest.ranges), outer, nest.facts))
    origin, shape = [], []
    for axis, column in zip(stage.axes, spans, strict=True):
        start, extent, most = ZERO, axis.extent, capacity(axis.extent)
        if len({base for base, _, _ in column}) == 1:
            base, low, high = column[0][0], min(span[1] for span in column), max(span[2] for span in column)
            if not base.terms:
                low, high = max(low, -base.offset), min(high, most - 1 - base.offset)
            if high - low + 1 < most:
                start, extent = base + low, max(high - low + 1, 0)
        origin.append(start)
        shape.append(extent)
    return tuple(origin), tuple(shape)


def _nest(stage: Stage, origin: tuple[Index, ...], shape: tuple[int, ...], around: Facts) -> Nest:
    roots = {axis.name: axis.extent for axis in stage.all_axes}
    roots |= {axis.name: extent for axis, extent in zip(stage.axes, shape, strict=True)}
    lengths, relative, tails = unfold(stage, roots, lambda loop: variable(stage, loop))
    extents = {loop: capacity(length) for loop, length in lengths.items()}
    stops = {loop.name: _stop(stage, loop, lengths[loop.name]) for loop in stage.loops}
    inside = around.over(Axis(variable(stage, loop), stop) for loop, stop in stops.items())
    facts = ranges = Facts(inside.ranges, limits=inside.limits)
    values = {axis.name: relative[axis.name] for axis in stage.all_axes}
    guards = [guard for reduces, guard in tails if not reduces]
    for guard in guards:
        facts = facts.given(guard)
    for relation in stage.relations:  # the guards keep `fused // length` in range, but `Facts` cannot see that
        if isinstance(relation, Fuse) and varies(lengths[relation.fused]):
            first = relation.parts[0]
            facts = facts.given(-relative[first] + (extents[first] - 1))
    for axis, start in zip(stage.axes, origin, strict=True):
        values[axis.name] += start
        if stage.attached or stage.batch_loop is not None:
            guards += [g for g in (values[axis.name], -values[axis.name] + (axis.extent - 1)) if facts.bounds(g)[0] < 0]
    where = [Index.of(substitute(index, values)) for index in (stage.reduction.where if stage.reduction else ())]
    term_guards = (*(guard for reduces, guard in tails if reduces), *where)
    return Nest(origin, shape, extents, stops, values, tuple(guards), term_guards, ranges, facts)
