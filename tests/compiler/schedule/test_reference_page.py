"""docs/schedules.md is run, and held to the steps as they are."""

import inspect
import json
import re
from pathlib import Path

import pytest

import compiler
from compiler.errors import ScheduleError
from compiler.frontend import parse
from compiler.schedule import STEPS
from tests.scheduling import assert_right, step

PAGE = (Path(__file__).parents[3] / "docs/schedules.md").read_text(encoding="utf-8")
EXAMPLES = re.findall(r"```python\n(.*?)```\s*```json\n(.*?)```", PAGE, re.DOTALL)


@pytest.mark.parametrize("number", range(PAGE.count("```json")))
def test_an_example_is_right(number):
    source, schedule = EXAMPLES[number]
    assert_right(source, {}, json.loads(schedule))


def test_every_step_is_listed_with_its_fields():
    table = PAGE.partition("## Steps")[2].partition("###")[0]
    listed = {
        op: re.findall(r"`(\w+)`", fields) for op, fields in re.findall(r"^\| `(\w+)` \|(.*?)\|", table, re.MULTILINE)
    }
    actual = {
        op: [f for f in inspect.signature(function).parameters if f not in ("state", "stage")]
        for op, function in STEPS.items()
    }
    assert listed == actual | {"op": []}


def test_the_error_shown_is_the_one_given():
    with pytest.raises(ScheduleError) as caught:
        compiler.resolve_schedule(parse(EXAMPLES[0][0], {}), [step("parallel", "C", "k")])
    assert f"\n{caught.value}\n" in PAGE
