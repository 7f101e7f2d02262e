"""The schedules that are offered by name, and work for every program."""

from collections.abc import Callable
from contextlib import suppress

from compiler.errors import ScheduleError
from compiler.ir.program import Program
from compiler.machine import GPU_TARGETS
from compiler.schedule.initial import initial_state
from compiler.schedule.replay import Step
from compiler.schedule.script import Script
from compiler.schedule.spread import spread

_BLOCK_THREADS = 256
_WIDE_BYTES = 16


def naive(program: Program, target: str) -> list[Step]:
    """The plain loop nest."""
    return []


def injective(program: Program, target: str) -> list[Step]:
    """Inline every stage without a reduction that can be, and apply the target's injective rule to the others."""
    script = Script(initial_state(program), [])
    for name, stage in script.state.scheduled.items():
        if not stage.reduction:
            with suppress(ScheduleError):
                script.add("inline", name)
    for name, stage in script.state.scheduled.items():
        if target in GPU_TARGETS:
            run = 1 if stage.reduction else _WIDE_BYTES // max(stage.outputs[0].dtype.bytes, 2)
            spread(script, name, _BLOCK_THREADS, run)
        else:
            script.add("injective", name)
    return script.steps


DEFAULT_SCHEDULES: dict[str, Callable[[Program, str], list[Step]]] = {"naive": naive, "injective": injective}
