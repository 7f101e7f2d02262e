"""The schedules that are offered by name, and work for every program."""

from collections.abc import Callable, Container
from contextlib import suppress

from compiler.errors import ScheduleError
from compiler.ir.program import Program
from compiler.rewrites import REWRITES
from compiler.schedule.initial import initial_state
from compiler.schedule.loop_steps import INJECTIVE_LANES
from compiler.schedule.recurrences import independent_axes
from compiler.schedule.replay import Step
from compiler.schedule.script import Script
from compiler.schedule.sparse_loops import sparse_loops
from compiler.schedule.spread import spread

_BLOCK_THREADS = 256
_WIDE_BYTES = 16
_CORE_TOTALS, _THREAD_TOTALS = 1 << 18, 256  # that a scatter holds at once

InjectiveRule = Callable[[Script, str], None]  # writes the steps that share one stage's elements among the threads


def across_cores(script: Script, stage: str) -> None:
    _batch(script, stage, INJECTIVE_LANES)
    if script.state.stage(stage).sparsity:
        workers = None if script.state.stage(stage).batches else "cores"
        sparse_loops(script, stage, _CORE_TOTALS, INJECTIVE_LANES, workers)
    else:
        script.add("injective", stage)


def across_grid(script: Script, stage: str) -> None:
    _batch(script, stage, 1)
    found = script.state.stage(stage)
    if found.sparsity:
        sparse_loops(script, stage, _THREAD_TOTALS, 1, None if found.recurrence else "grid")
    elif not found.recurrence:
        run = 1 if found.reduction else _WIDE_BYTES // max(found.outputs[0].dtype.bytes, 2)
        spread(script, stage, _BLOCK_THREADS, run)


def naive(program: Program, rule: InjectiveRule) -> list[Step]:
    """The plain loop nest, except that scatters and segments still skip the terms that do not count."""
    script = with_default_rewrites(program, ["extremes"])
    for name, stage in script.state.scheduled.items():
        if stage.sparsity:
            sparse_loops(script, name, _THREAD_TOTALS if rule is across_grid else _CORE_TOTALS, 1, None)
    return script.steps


def injective(program: Program, rule: InjectiveRule) -> list[Step]:
    """Inline the stages without a reduction wherever that is legal, and apply the target's rule to the others."""
    script = with_default_rewrites(program)
    for name, stage in script.state.scheduled.items():
        if not stage.reduction:
            with suppress(ScheduleError):
                script.add("inline", name)
    for name in script.state.scheduled:
        rule(script, name)
    return script.steps


def with_default_rewrites(program: Program, among: Container[str] = REWRITES) -> Script:
    script = Script(initial_state(program), [])
    for rule in (rule for rule in REWRITES.values() if rule.is_default and rule.name in among):
        for name in script.state.program.tensors:
            while rule.applies(script.state.program, name):
                script.add("rewrite", name, rule=rule.name)
    return script


def _batch(script: Script, stage: str, lanes: int) -> None:
    """Cut the stage's recurrence, if it has one, along every axis that allows it. The last keeps `lanes` together."""
    found = script.state.stage(stage)
    axes = list(independent_axes(script.state, found)) if found.recurrence else []
    for axis in axes:
        script.add("batch", stage, axis=axis, factor=lanes if axis == axes[-1] else 1)


DEFAULT_SCHEDULES = {"naive": naive, "injective": injective}
