"""Steps that decide where a stage is computed."""

from dataclasses import replace
from math import prod

from compiler.errors import ScheduleError
from compiler.ir.expr import Axis, Expr, Index, Pad, Read, accesses, substitute, transform, walk
from compiler.ir.loops import LoopKind
from compiler.ir.program import ExternCall, fresh
from compiler.ir.sizes import capacity
from compiler.schedule.legality import check_attachment
from compiler.schedule.recurrences import is_momentary
from compiler.schedule.repeats import is_copied_by_inlining, is_shared, marked_as_recomputed, marked_as_shared
from compiler.schedule.state import Loop, Reduction, Stage, State
from compiler.simplify import reads_stay_inside

SCOPES = ("register", "local", "shared")
MAX_INLINED_NODES = 4000  # inlining a stage that is read twice doubles it, so chains grow exponentially
MAX_INLINED_DEPTH = 120


def inline(state: State, stage: str) -> State:
    """Replace each read of the stage with its formula. If the stage reduces, its reader gains the reduction loops."""
    producer = state.stage(stage)
    readers = _scheduled_readers(state, producer)
    if state.attached_to(producer) or len(producer.outputs) > 1:
        raise ScheduleError(f"stage {stage} has several outputs, or other stages are computed at its loops")
    if producer.recurrence and not is_momentary(state, producer):
        raise ScheduleError(f"stage {stage} is read in a later step of its recurrence, or after the last")
    if producer.reduction or not isinstance(producer.results[0], Read | Pad):
        state = replace(state, inlined=(*state.inlined, (stage, _reads_of_each(producer, readers))))
    formula = producer
    if is_shared(state, producer):
        formula = (marked_as_recomputed if is_copied_by_inlining(state, producer) else marked_as_shared)(producer)
    for reader in readers:
        reduction = formula.reduction
        merged = _absorb_reduction(state, reader, formula, reduction) if reduction else _absorb(reader, formula)
        merged = replace(merged, prefetches=tuple(plan for plan in merged.prefetches if plan.tensor != stage))
        state = state.replacing(reader, merged)
    return state.replacing(producer)


def compute_at(state: State, stage: str, host: str, loop: str, scope: str | None = None) -> State:
    """In each iteration of the host's loop, compute just the part of the stage that the iteration reads."""
    producer = state.stage(stage)
    _scheduled_readers(state, producer)
    if producer.batch_loop is not None:
        raise ScheduleError(
            f"stage {stage} is computed in the {'steps' if producer.recurrence else 'batches'} of its recurrence"
        )
    later = list(state.scheduled)[list(state.scheduled).index(stage) + 1 :]
    state.stage(host).position(loop)
    storage = replace(producer.storage, scope=require_scope(scope or producer.storage.scope))

    def attach(place: tuple[str, str]) -> State:
        if place[0] not in later:
            raise ScheduleError(f"stage {place[0]} does not come after {stage}")
        moved = replace(producer, attached=place, storage=storage)
        changed = state.replacing(producer, moved)
        check_attachment(changed, moved)
        return changed

    def is_legal(place: tuple[str, str]) -> bool:
        try:
            attach(place)
        except ScheduleError:
            return False
        return True

    try:
        return attach((host, loop))
    except ScheduleError as error:
        places = [(name, candidate.name) for name in later for candidate in state.stage(name).loops]
        raise ScheduleError(error.reason, (f"{at} of {name}" for name, at in filter(is_legal, places))) from None


def require_scope(scope: str) -> str:
    if scope not in SCOPES:
        raise ScheduleError(f"there is no scope {scope!r}", SCOPES)
    return scope


def _scheduled_readers(state: State, producer: Stage) -> list[Stage]:
    def is_whole(stage: Stage) -> bool:
        return stage.name in state.program.outputs or any(isinstance(r, ExternCall) for r in state.readers(stage))

    if is_whole(producer):
        choices = (name for name, stage in state.scheduled.items() if not is_whole(stage))
        raise ScheduleError(f"{producer.name} is an output or feeds an extern stage, so it is computed whole", choices)
    return [reader for reader in state.readers(producer) if isinstance(reader, Stage)]


def _reads_of_each(producer: Stage, readers: list[Stage]) -> float:
    def points(axes: tuple[Axis, ...]) -> int:
        return prod(capacity(axis.extent) for axis in axes)

    total = 0.0
    for reader in readers:
        terms = points(reader.all_axes) * (reader.sparsity.share if reader.sparsity else 1)
        for exprs, count in ((reader.results, points(reader.axes)), (reader.terms, terms)):
            total += count * len({read for expr in exprs for read in accesses(expr) if read.tensor == producer.name})
    return total / max(points(producer.axes), 1)


def _absorb(reader: Stage, producer: Stage) -> Stage:
    size, depth = _measure(producer.results[0])
    for expr in reader.terms + reader.results:
        uses = sum(read.tensor == producer.name for read in accesses(expr))
        own_size, own_depth = _measure(expr)
        if uses and (own_size + uses * size > MAX_INLINED_NODES or own_depth + depth > MAX_INLINED_DEPTH):
            raise ScheduleError(f"inlining {producer.name} would take the formula of {reader.name} past the size limit")

    def expand(node: Expr) -> Expr:
        if isinstance(node, Pad) and node.tensor == producer.name:
            return transform(node.as_select(), expand)
        if isinstance(node, Read) and node.tensor == producer.name:
            return substitute(producer.results[0], _binding(producer, node))
        return node

    return reader.map(lambda expr: transform(expr, expand))


def _absorb_reduction(state: State, reader: Stage, producer: Stage, reduction: Reduction) -> Stage:
    if reader.reduction:
        raise ScheduleError(f"{producer.name} and its reader {reader.name} both reduce; use compute_at")
    read, *others = {read for expr in reader.results for read in accesses(expr) if read.tensor == producer.name}
    if others or isinstance(read, Pad) or not reads_stay_inside(read, reader.domain, state.tensors):
        raise ScheduleError(
            f"{reader.name} reads the reduction {producer.name} at several places or near its border; use compute_at"
        )
    values, taken, axes = _binding(producer, read), reader.names_in_use, []
    for axis in reduction.axes:
        axes.append(Axis(fresh(axis.name, taken), axis.extent))
        taken.add(axes[-1].name)
        values[axis.name] = Index.of(axes[-1].name)
    moved = reduction.over(axes, values)
    if any(accesses(index) for index in moved.where + moved.needed):
        raise ScheduleError(f"{reader.name} gathers from the conditional reduction {producer.name}; use compute_at")
    total = substitute(producer.results[0], values)
    merged = reader.map(lambda expr: transform(expr, lambda node: total if node == read else node))
    return replace(merged, reduction=moved, loops=with_reduction_loops(reader.loops, [axis.name for axis in axes]))


def with_reduction_loops(loops: tuple[Loop, ...], names: list[str]) -> tuple[Loop, ...]:
    """Add reduction loops innermost, but outside a vector loop."""
    at = len(loops) - sum(loop.kind is LoopKind.vectorized for loop in loops)
    return (*loops[:at], *(Loop(name, True) for name in names), *loops[at:])


def _binding(producer: Stage, read: Read) -> dict[str, Index]:
    return {axis.name: index for axis, index in zip(producer.axes, read.indices, strict=True)}


def _measure(expr: Expr) -> tuple[int, int]:
    """The number of nodes, and the depth."""
    depth, level = 0, [expr]
    while level:
        depth, level = depth + 1, [child for node in level for child in node.children()]
    return sum(1 for _ in walk(expr)), depth
