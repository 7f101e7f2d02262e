"""The schedules that are offered by name, and work for every program."""

from collections.abc import Callable
from contextlib import suppress

from compiler.errors import ScheduleError
from compiler.ir.program import Program
from compiler.schedule.initial import initial_state
from compiler.schedule.replay import Step, apply_step


def naive(program: Program) -> list[Step]:
    """The plain loop nest."""
    return []


def injective(program: Program) -> list[Step]:
    """Inline every stage without a reduction that can be, and apply the injective rule to the others."""
    state = initial_state(program)
    steps: list[Step] = []
    for name, stage in state.scheduled.items():
        if not stage.reduction:
            with suppress(ScheduleError):
                step = {"op": "inline", "stage": name}
                state = apply_step(state, step)
                steps.append(step)
    return steps + [{"op": "injective", "stage": name} for name in state.scheduled]


DEFAULT_SCHEDULES: dict[str, Callable[[Program], list[Step]]] = {"naive": naive, "injective": injective}
