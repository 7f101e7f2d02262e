"""The schedules that are offered by name, and work for every program."""

from collections.abc import Callable
from contextlib import suppress

from compiler.errors import ScheduleError
from compiler.ir.program import Program
from compiler.schedule.initial import initial_state
from compiler.schedule.replay import Step
from compiler.schedule.script import Script
from compiler.schedule.spread import spread

_BLOCK_THREADS = 256
_WIDE_BYTES = 16

InjectiveRule = Callable[[Script, str], None]  # writes the steps that share one stage's elements among the threads


def across_cores(script: Script, stage: str) -> None:
    script.add("injective", stage)


def across_grid(script: Script, stage: str) -> None:
    found = script.state.stage(stage)
    run = 1 if found.reduction else _WIDE_BYTES // max(found.outputs[0].dtype.bytes, 2)
    spread(script, stage, _BLOCK_THREADS, run)


def naive(program: Program, rule: InjectiveRule) -> list[Step]:
    """The plain loop nest."""
    return []


def injective(program: Program, rule: InjectiveRule) -> list[Step]:
    """Inline the stages without a reduction wherever that is legal, and apply the target's rule to the others."""
    script = Script(initial_state(program), [])
    for name, stage in script.state.scheduled.items():
        if not stage.reduction:
            with suppress(ScheduleError):
                script.add("inline", name)
    for name in script.state.scheduled:
        rule(script, name)
    return script.steps


DEFAULT_SCHEDULES = {"naive": naive, "injective": injective}
