"""Schedules that change with the sizes. A `when` starts a case, which has the steps up to the next `when`.

    [{"op": "when", "sizes": {"M": [1, 8]}}, …steps for 1 to 8 rows…, {"op": "when", "sizes": {}}, …for the rest…]

A call runs the first case that holds its sizes. Together the cases must hold the whole range.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from compiler.errors import ScheduleError
from compiler.ir.program import Program
from compiler.ranges import Box
from compiler.schedule.replay import Step

WHEN = "when"
MAX_CASES = 16


@dataclass(frozen=True)
class Case:
    box: Box  # a size that it does not name has its whole range
    steps: list[Step]
    start: int = 0  # the position of its first step in the whole schedule


def joined(cases: Sequence[Case]) -> list[Step]:
    """The schedule that has these cases. A lone case for all sizes needs no `when`."""
    if len(cases) == 1 and not cases[0].box:
        return cases[0].steps
    headings = ({"op": WHEN, "sizes": {name: list(ends) for name, ends in case.box.items()}} for case in cases)
    return [step for heading, case in zip(headings, cases, strict=True) for step in (heading, *case.steps)]


def cases_of(program: Program, steps: list[Step]) -> list[Case]:
    """Raises `ScheduleError` for a faulty `when`. The other steps are checked when they are applied."""
    numbered = enumerate(steps if isinstance(steps, list) else [])
    starts = [position for position, step in numbered if isinstance(step, dict) and step.get("op") == WHEN]
    if not starts:
        return [Case({}, steps)]
    if starts[0] or len(starts) > MAX_CASES:
        reason = f"a schedule with cases starts with one, and has at most {MAX_CASES}"
        raise ScheduleError(reason, step=WHEN, position=starts[0 if starts[0] else MAX_CASES])
    whole = {size.name: (size.low, size.high) for size in program.sizes}
    cases = [
        Case(_box(steps[start], whole, start), steps[start + 1 : stop], start + 1)
        for start, stop in zip(starts, [*starts[1:], len(steps)], strict=True)
    ]
    if (missed := _uncovered(whole, [case.box for case in cases])) is not None:
        sizes = ", ".join(f"{name}={low}" for name, (low, _) in missed.items())
        raise ScheduleError(f"no case holds {sizes}", step=WHEN, position=starts[-1])
    return cases


def _box(step: Step, whole: Box, position: int) -> Box:
    if step.keys() != {"op", "sizes"} or not isinstance(step["sizes"], dict):
        raise ScheduleError('its one field is "sizes", as in {"M": [1, 8]}', (), WHEN, position)
    for name, ends in step["sizes"].items():
        if name not in whole:
            raise ScheduleError(f"{str(name)[:40]!r} is not a parameter that is a range", whole, WHEN, position)
        low, high = whole[name]
        is_pair = isinstance(ends, list) and [type(end) for end in ends] == [int, int]
        if not is_pair or not low <= ends[0] <= ends[1] <= high:
            raise ScheduleError(f"{name} needs a least and a greatest value within {low}..{high}", (), WHEN, position)
    return {name: (low, high) for name, (low, high) in step["sizes"].items()}


def _uncovered(part: Box, boxes: list[Box]) -> Box | None:
    """A box within `part` that none of the `boxes` meets, if there is one."""
    meeting = [box for box in boxes if all(box[n][0] <= part[n][1] and part[n][0] <= box[n][1] for n in box)]
    if not meeting:
        return part
    if any(all(box[n][0] <= part[n][0] and part[n][1] <= box[n][1] for n in box) for box in meeting):
        return None
    name, cut = next(
        (name, cut)
        for name, (low, high) in meeting[0].items()
        for cut in (low - 1, high)
        if part[name][0] <= cut < part[name][1]
    )
    halves = ({**part, name: ends} for ends in ((part[name][0], cut), (cut + 1, part[name][1])))
    return next((found for half in halves if (found := _uncovered(half, meeting)) is not None), None)
