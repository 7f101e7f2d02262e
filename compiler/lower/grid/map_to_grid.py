"""Turn bound loops into loops over blocks and threads. A loop whose threads could not cooperate stays serial."""

from collections.abc import Iterable
from dataclasses import replace

from compiler.errors import ScheduleError
from compiler.ir.loops import LoopKind
from compiler.ir.program import Layout, Tensor
from compiler.lower.recurrence_loops import has_a_block_for_each_batch
from compiler.schedule.bounds import infer_nests
from compiler.schedule.legality import check_attachment
from compiler.schedule.state import GRID_KINDS, Accumulators, Loop, Stage, State


def map_to_grid(state: State) -> State:
    for name in reversed(state.scheduled):  # hosts come first
        state = state.replacing(state.stage(name), _mapped(state, state.stage(name)))
    # Only now are the stops final, since a loop over threads runs to its capacity.
    for name, nest in infer_nests(state).items():
        state = state.replacing(state.stage(name), _with_strides(state.stage(name), nest.stops))
    return replace(state, program=replace(state.program, inputs=tuple(map(_without_table, state.program.inputs))))


def _mapped(state: State, stage: Stage) -> Stage:
    def bound(level: str) -> list[Loop]:
        return _by_axis(loop for loop in stage.loops if str(loop.binding).startswith(level))

    blocks = bound("block") or [loop for loop in stage.loops if loop.kind is LoopKind.parallel]
    around = (loop for host, at in state.hosts(stage) for loop in host.loops[: at + 1])
    root = state.root_of(stage)
    has_its_thread = any(loop.kind is LoopKind.thread for loop in around) or (
        root.batch_loop is not None and not has_a_block_for_each_batch(state, root)
    )
    threads = [] if has_its_thread else bound("thread")
    team = next((loop for loop in threads if loop.reduces), None)
    gathered = team and _with_accumulators_around(state, stage, min(stage.position(loop.name) for loop in threads))
    threads = [loop for loop in threads if not loop.reduces or (gathered and loop is team)]
    stage = gathered or stage

    changed = {loop.name: replace(loop, kind=LoopKind.serial) for loop in stage.loops if loop.kind is LoopKind.parallel}
    for kind, loops in (
        (LoopKind.block, [] if stage.attached or stage.batch_loop is not None else blocks),
        (LoopKind.thread, threads),
    ):
        changed |= {loop.name: replace(loop, kind=kind) for loop in loops}
    return replace(
        stage,
        loops=tuple(changed.get(loop.name, loop) for loop in stage.loops),
        outputs=tuple(map(_without_table, stage.outputs)),
        storage=replace(stage.storage, is_ahead=not has_its_thread and _can_run_ahead(state, stage)),
        prefetches=(),
        streaming=False,
    )


def _can_run_ahead(state: State, stage: Stage) -> bool:
    """Its loop must run from start to end in one block, and all that it reads must exist before the launch."""
    if not stage.storage.is_ahead or stage.storage.buffers < 2 or stage.reduction or state.attached_to(stage):
        return False
    (host, position), *_ = state.hosts(stage)
    loop, companions = host.loops[position], state.companions(state.root_of(stage))
    changing = {t.name for s in state.scheduled.values() if s.attached or s in companions for t in s.outputs}
    return loop.kind is LoopKind.serial and not loop.narrowed and changing.isdisjoint(stage.inputs)


def _with_strides(stage: Stage, stops: dict[str, int]) -> Stage:
    for kind in GRID_KINDS:
        stride = 1
        for loop in _by_axis(loop for loop in stage.loops if loop.kind is kind):
            stage, stride = stage.with_loop(replace(loop, stride=stride)), stride * stops[loop.name]
    return stage


def _by_axis(loops: Iterable[Loop]) -> list[Loop]:
    return sorted(loops, key=lambda loop: str(loop.binding))


def _with_accumulators_around(state: State, stage: Stage, position: int) -> Stage | None:
    """Threads merge their totals outside all thread loops, where they can wait for each other."""
    depth = min(stage.accumulator_depth, position)
    scope = stage.accumulators.scope if stage.accumulators else "register"
    moved = replace(stage, accumulators=Accumulators(stage.loops[depth - 1].name if depth else None, scope))
    try:
        for inner in state.attached_to(stage):
            check_attachment(state.replacing(stage, moved), inner)
    except ScheduleError:
        return None
    return moved


def _without_table(tensor: Tensor) -> Tensor:
    """A GPU has no tables of pointers, so the blocks of such a layout follow one another in memory."""
    layout = tensor.layout
    return replace(tensor, layout=Layout(layout.axes, layout.table + layout.block)) if layout else tensor
