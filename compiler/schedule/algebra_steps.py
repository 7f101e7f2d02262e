"""Steps that use algebra to compute a stage's value in another way, through new stages."""

from dataclasses import replace

from compiler.errors import ScheduleError
from compiler.ir.expr import Axis, Index, Read
from compiler.ir.program import Tensor
from compiler.rewrites import REWRITES
from compiler.schedule.bounds import unfold
from compiler.schedule.fusion_steps import with_reduction_loops
from compiler.schedule.initial import initial_state
from compiler.schedule.loop_steps import require_untouched
from compiler.schedule.state import Split, Stage, State, Total


def rfactor(state: State, stage: str, loop: str) -> State:
    """`S[i] = sum[a, b](…)` at `a` becomes `S.partial[i, a] = sum[b](…)` and `S[i] = sum[a](S.partial[i, a])`."""
    target = state.stage(stage)
    reducing = [candidate.name for candidate in target.loops if candidate.reduces]
    if not target.reduction or not target.loop(loop).reduces:
        raise ScheduleError(f"{loop} is not a reduction loop of {stage}", reducing)
    require_untouched(state, target, reducing)
    reduction = target.reduction
    extents, values, guards = unfold(target, {axis.name: axis.extent for axis in target.all_axes}, str)
    values = {axis.name: values[axis.name] for axis in reduction.axes}
    tails = [guard for reduces, guard in guards if reduces]
    kept = Axis(loop, extents[loop])
    axes = (*target.axes, kept)
    name = state.fresh_name(f"{stage}.partial")
    names = [name, *(f"{name}.{position}" for position in range(1, len(reduction.terms)))]
    if any(state.fresh_name(other) != other for other in names):
        raise ScheduleError(f"the name {names[-1]} is taken")
    outputs = tuple(
        Tensor(n, term.dtype, tuple(axis.extent for axis in axes))
        for n, term in zip(names, reduction.terms, strict=True)
    )
    partial = reduction.over((Axis(other, extents[other]) for other in reducing if other != loop), values)
    partial = replace(partial, where=(*partial.where, *tails))
    totals = tuple(Total(position, output.dtype) for position, output in enumerate(outputs))
    indices = tuple(Index.of(axis.name) for axis in axes)
    final = replace(reduction, axes=(kept,), terms=tuple(Read(t.name, indices, t.dtype) for t in outputs), where=())
    spatial, relations = {axis.name for axis in target.axes}, []
    for relation in target.relations:
        if (relation.parent if isinstance(relation, Split) else relation.parts[0]) in spatial:
            relations.append(relation)
            spatial |= {relation.outer, relation.inner} if isinstance(relation, Split) else {relation.fused}
    loops = with_reduction_loops(tuple(other for other in target.loops if not other.reduces), [loop])
    merged = replace(target, reduction=final, loops=loops, relations=tuple(relations), prefetches=())
    parts = Stage.plain(name, outputs, axes, totals, partial)
    parts = replace(parts, recurrence=target.recurrence, batches=target.batches if target.recurrence else ())
    return state.replacing(target, parts, merged)


def rewrite(state: State, stage: str, rule: str) -> State:
    """Apply a rule of `compiler.rewrites`. It changes the program itself, so scheduling starts afresh."""
    if rule not in REWRITES:
        raise ScheduleError(f"there is no rule {rule!r}", REWRITES)
    state.stage(stage)
    if state != initial_state(state.program):
        raise ScheduleError("rewrites come before all other steps")
    return initial_state(REWRITES[rule].apply(state.program, stage))
