"""Reading steps from JSON and applying them. A step's fields are the parameters of its function."""

import inspect
from collections.abc import Callable
from types import NoneType, UnionType
from typing import Any, get_args

from compiler.errors import ScheduleError
from compiler.ir.program import Program
from compiler.schedule import algebra_steps, cache_steps, fusion_steps, hoisting, loop_steps, recurrence_steps
from compiler.schedule.initial import initial_state
from compiler.schedule.legality import check_sizes, check_state
from compiler.schedule.state import State

Step = dict[str, Any]

MAX_STEPS = 2000
MAX_NUMBER = 1 << 40

_FUNCTIONS: tuple[Callable[..., State], ...] = (
    loop_steps.split,
    loop_steps.fuse,
    loop_steps.reorder,
    loop_steps.parallel,
    loop_steps.vectorize,
    loop_steps.unroll,
    loop_steps.bind,
    loop_steps.partition,
    loop_steps.narrow,
    loop_steps.tensorize,
    loop_steps.prefetch,
    loop_steps.injective,
    fusion_steps.inline,
    fusion_steps.compute_at,
    hoisting.hoist,
    recurrence_steps.batch,
    recurrence_steps.join,
    recurrence_steps.follow,
    cache_steps.cache_read,
    cache_steps.cache_write,
    cache_steps.set_layout,
    cache_steps.swizzle,
    cache_steps.pipeline,
    cache_steps.stream,
    algebra_steps.rfactor,
    algebra_steps.rewrite,
)
STEPS = {function.__name__: function for function in _FUNCTIONS}
_FIELDS = {op: dict(list(inspect.signature(function).parameters.items())[1:]) for op, function in STEPS.items()}
_TYPE_NAMES = {
    str: "a string",
    int: f"a whole number up to {MAX_NUMBER}",
    list[str]: "a list of strings",
    NoneType: "null",
}


def apply_schedule(program: Program, steps: object, start: int = 0) -> State:
    """An error counts the steps' positions from `start`."""
    if not isinstance(steps, list) or len(steps) > MAX_STEPS:
        raise ScheduleError(f"a schedule is a list of steps, up to the limit of {MAX_STEPS}")
    state = initial_state(program)
    for position, step in enumerate(steps, start):
        try:
            state = apply_step(state, step)
        except ScheduleError as error:
            raise ScheduleError(error.reason, error.choices, error.step, position) from None
    try:
        check_sizes(state)
    except ScheduleError as error:
        last = max((at for at, step in enumerate(steps, start) if step["op"] == error.step), default=None)
        raise ScheduleError(error.reason, error.choices, error.step, last) from None
    return state


def apply_step(state: State, step: object) -> State:
    if not isinstance(step, dict) or not isinstance(op := step.get("op"), str) or op not in STEPS:
        found = f", not {str(step['op'])[:40]!r}" if isinstance(step, dict) and "op" in step else ""
        raise ScheduleError(f'a step is an object whose "op" names what to do{found}', STEPS)
    arguments = {field: value for field, value in step.items() if field != "op"}
    try:
        _check_fields(_FIELDS[op], arguments)
        state = STEPS[op](state, **arguments)
        check_state(state)
    except ScheduleError as error:
        raise ScheduleError(error.reason, error.choices, op) from None
    return state


def _check_fields(fields: dict[str, inspect.Parameter], arguments: Step) -> None:
    for name, value in arguments.items():
        if name not in fields:
            raise ScheduleError(f"there is no field {name!r}", fields)
        annotation = fields[name].annotation
        allowed = get_args(annotation) if isinstance(annotation, UnionType) else (annotation,)
        if not any(_is_of_type(value, wanted) for wanted in allowed):
            raise ScheduleError(f"the field {name!r} must be {' or '.join(_TYPE_NAMES[wanted] for wanted in allowed)}")
    for name, field in fields.items():
        if field.default is field.empty and name not in arguments:
            raise ScheduleError(f"the field {name!r} is missing")


def _is_of_type(value: object, wanted: object) -> bool:
    if isinstance(value, list):
        return wanted == list[str] and all(isinstance(item, str) for item in value)
    return type(value) is wanted and not (isinstance(value, int) and abs(value) > MAX_NUMBER)
