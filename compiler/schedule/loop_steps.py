"""Steps that shape and mark one stage's loops."""

from dataclasses import replace

from compiler.errors import ScheduleError
from compiler.ir.expr import Expr
from compiler.ir.instructions import INSTRUCTIONS, narrow_factors
from compiler.ir.loops import LoopKind
from compiler.ir.program import fresh
from compiler.ir.reducers import SUM
from compiler.ir.sizes import capacity
from compiler.schedule.state import Fuse, Loop, PrefetchPlan, Split, Stage, State

BINDINGS = tuple(f"{level}.{axis}" for level in ("block", "thread") for axis in "xyz")
MAX_LOOPS = 64
INJECTIVE_LANES = 16


def split(state: State, stage: str, loop: str, factor: int, names: list[str] | None = None) -> State:
    """`for i in range(10)` becomes `for i.o in range(3): for i.i in range(4): if 4 * i.o + i.i < 10`."""
    target = state.stage(stage)
    require_untouched(state, target, [loop])
    if factor < 1:
        raise ScheduleError(f"the factor is {factor}, but must be at least 1")
    if len(target.loops) >= MAX_LOOPS:
        raise ScheduleError(f"stage {stage} has reached the limit of {MAX_LOOPS} loops")
    names = [f"{loop}.o", f"{loop}.i"] if names is None else names
    if len(names) != 2:
        raise ScheduleError("names must hold two names, for the outer and the inner loop")
    _require_new(target, names)
    at = target.position(loop)
    loops = (*target.loops[:at], *(Loop(name, target.loops[at].reduces) for name in names), *target.loops[at + 1 :])
    relation = Split(loop, names[0], names[1], factor)
    return state.replacing(target, replace(target, loops=loops, relations=(*target.relations, relation)))


def fuse(state: State, stage: str, loops: list[str], name: str | None = None) -> State:
    """`for i in range(3): for j in range(4)` becomes `for i+j in range(12)`."""
    target = state.stage(stage)
    require_untouched(state, target, loops)
    if len(loops) < 2:
        raise ScheduleError("there must be at least two loops to fuse", (loop.name for loop in target.loops))
    at = target.position(loops[0])
    parts = target.loops[at : at + len(loops)]
    if [part.name for part in parts] != loops:
        order = ", ".join(loop.name for loop in target.loops)
        raise ScheduleError(f"only adjacent loops fuse, outermost first, and the loops of {stage} are {order}")
    if len({part.reduces for part in parts}) > 1:
        raise ScheduleError("a reduction loop fuses only with other reduction loops")
    name = "+".join(loops) if name is None else name
    _require_new(target, [name])
    fused = (*target.loops[:at], Loop(name, parts[0].reduces), *target.loops[at + len(loops) :])
    return state.replacing(
        target, replace(target, loops=fused, relations=(*target.relations, Fuse(tuple(loops), name)))
    )


def reorder(state: State, stage: str, loops: list[str]) -> State:
    """The named loops take each other's places, outermost first. The others stay where they are."""
    target = state.stage(stage)
    if len(set(loops)) < len(loops):
        raise ScheduleError("a loop is named twice")
    moved = iter([target.loop(name) for name in loops])
    return state.replacing(
        target, replace(target, loops=tuple(next(moved) if loop.name in loops else loop for loop in target.loops))
    )


def parallel(state: State, stage: str, loop: str) -> State:
    """Share the loop's iterations among the threads."""
    return _mark(state, stage, loop, LoopKind.parallel)


def vectorize(state: State, stage: str, loop: str) -> State:
    """Run the innermost loop in vector lanes. A reduction loop has an accumulator in each lane until its end."""
    return _mark(state, stage, loop, LoopKind.vectorized)


def unroll(state: State, stage: str, loop: str) -> State:
    """Repeat the loop's body, simplified for each iteration."""
    return _mark(state, stage, loop, LoopKind.unrolled)


def tensorize(state: State, stage: str, loop: str, instruction: str | None = None) -> State:
    """Do a short reduction loop, just outside the vector loop, with a dot-product or matrix instruction.

    Where none fits, the loop is unrolled. But a machine that has the named `instruction` must be able to use it.
    """
    if not summed_factors(state.stage(stage)):
        raise ScheduleError(
            f"stage {stage} is not a sum of products of 8-bit or 16-bit integers, or of f16, bf16 or tf32"
        )
    names = [row.full_name for row in INSTRUCTIONS]
    if instruction is not None and instruction not in names:
        raise ScheduleError(f"there is no instruction {instruction[:40]!r}", names)
    state = _mark(state, stage, loop, LoopKind.tensorized)
    target = state.stage(stage)
    return state.replacing(target, target.with_loop(replace(target.loop(loop), instruction=instruction)))


def summed_factors(stage: Stage) -> tuple[Expr, Expr] | None:
    """The two factors of each term, if the stage is a sum of narrow products."""
    return narrow_factors(stage.terms[0]) if stage.reduction and stage.reduction.reducer == SUM else None


def bind(state: State, stage: str, loop: str, to: str) -> State:
    """Map the loop onto an axis of a grid of blocks of threads. A CPU's cores share a stage's first block loop."""
    target = state.stage(stage)
    taken = {other.binding for other in target.loops}
    if to not in BINDINGS or to in taken:
        raise ScheduleError(f"{to!r} is not a free axis of the grid", (axis for axis in BINDINGS if axis not in taken))
    over_blocks = to.startswith("block")
    if over_blocks and (target.loop(loop).reduces or target.attached):
        raise ScheduleError("blocks cannot cooperate, so only a spatial loop of a stage at the root binds to them")
    first = over_blocks and all(other.kind is not LoopKind.parallel for other in target.loops)
    state = _mark(state, stage, loop, LoopKind.parallel if first else LoopKind.serial)
    target = state.stage(stage)
    return state.replacing(target, target.with_loop(replace(target.loop(loop), binding=to)))


def partition(state: State, stage: str, loop: str) -> State:
    """Give the loop an interior that is free of the `pad` tests and index conditions which hold all through it."""
    target = state.stage(stage)
    return state.replacing(target, target.with_loop(replace(target.loop(loop), partitioned=True)))


def narrow(state: State, stage: str, loop: str) -> State:
    """Run only those iterations of the loop in which the conditions on the reduction's term can hold."""
    target = state.stage(stage)
    if not target.guarded_term:
        choices = (name for name, other in state.scheduled.items() if other.guarded_term)
        raise ScheduleError(f"stage {stage} has no term whose conditions bound its loops", choices)
    return state.replacing(target, target.with_loop(replace(target.loop(loop), narrowed=True)))


def prefetch(state: State, stage: str, tensor: str, loop: str, distance: int = 1, ahead_in: str | None = None) -> State:
    """Begin each iteration by prefetching the part of `tensor` that the iteration `distance` later will touch.

    With `ahead_in`, that is an iteration of this outer loop, and each iteration of `loop` fetches a share of its part.
    """
    target = state.stage(stage)
    touched = [*target.inputs, *(output.name for output in target.outputs)]
    if tensor not in touched:
        raise ScheduleError(f"stage {stage} does not touch {tensor!r}", touched)
    if distance < 0:
        raise ScheduleError("the distance must not be negative")
    plan = PrefetchPlan(tensor, target.loop(loop).name, distance, ahead_in and target.loop(ahead_in).name)
    return state.replacing(target, replace(target, prefetches=(*target.prefetches, plan)))


def injective(state: State, stage: str) -> State:
    """Make the stage's spatial loops into `outer`, which is threaded where that is legal, and a vector loop `inner`."""
    target = state.stage(stage)
    spatial = [loop.name for loop in target.loops if not loop.reduces]
    reducing = [loop.name for loop in target.loops if loop.reduces]
    require_untouched(state, target, spatial + reducing)
    if not spatial:
        return state
    taken = target.names_in_use
    outer, inner, flat, rows = (fresh(name, taken) for name in ("outer", "inner", "flat", "rows"))
    state = reorder(state, stage, spatial + reducing)
    if len(spatial) == 1:
        state = split(state, stage, spatial[0], INJECTIVE_LANES, [outer, inner])
    elif capacity(target.axes[-1].extent) < INJECTIVE_LANES // 2:
        state = split(fuse(state, stage, spatial, flat), stage, flat, INJECTIVE_LANES, [outer, inner])
    else:  # a vector that straddled two rows would have to gather what it reads
        state = fuse(
            split(state, stage, spatial[-1], INJECTIVE_LANES, [rows, inner]), stage, [*spatial[:-1], rows], outer
        )
    state = vectorize(reorder(state, stage, [*reducing, inner]), stage, inner)
    return state if target.attached or target.batches else parallel(state, stage, outer)


def require_untouched(state: State, stage: Stage, names: list[str]) -> None:
    """A loop that is about to be split or fused away must have no mark, and nothing may be attached to it."""
    used = {inner.attached[1] for inner in state.attached_to(stage) if inner.attached} | {
        name for plan in stage.prefetches for name in (plan.loop, plan.ahead_in)
    }
    if stage.accumulators and stage.accumulators.loop:
        used.add(stage.accumulators.loop)
    free = [loop.name for loop in stage.loops if loop == Loop(loop.name, loop.reduces) and loop.name not in used]
    for name in names:
        if stage.loop(name).name not in free:
            raise ScheduleError(
                f"an earlier step has marked or used loop {name} of {stage.name}; shape loops first", free
            )


def require_name(name: str) -> None:
    if not 0 < len(name) <= 200 or not all(character.isalnum() or character in "_.+" for character in name):
        raise ScheduleError(f"{name[:40]!r} is not a name: use up to 200 letters, digits, '_', '.' and '+'")


def _require_new(stage: Stage, names: list[str]) -> None:
    taken = stage.names_in_use
    for name in names:
        require_name(name)
        if name in taken:
            raise ScheduleError(f"stage {stage.name} already has or had a loop named {name}")
        taken.add(name)


def _mark(state: State, stage: str, name: str, kind: LoopKind) -> State:
    target = state.stage(stage)
    free = [loop.name for loop in target.loops if loop.kind is LoopKind.serial and not loop.binding]
    loop = target.loop(name)
    if name not in free:
        raise ScheduleError(f"loop {name} of {stage} is already {'bound' if loop.binding else loop.kind.value}", free)
    return state.replacing(target, target.with_loop(replace(loop, kind=kind)))
