"""docs/schedules.md is run, and held to the steps as they are."""

import inspect
import json
import re
import textwrap
from pathlib import Path

import pytest

import compiler
from compiler.errors import ScheduleError
from compiler.frontend import parse
from compiler.machine import AVX2
from compiler.schedule import STEPS
from tests.scheduling import assert_right, library, step

PAGE = (Path(__file__).parents[3] / "docs/schedules.md").read_text(encoding="utf-8")


def examples(language):
    """Each block in that language, with the latest definition and steps above it."""
    for kind, text in re.findall(r"```(\w+)\n(.*?)```", PAGE, re.DOTALL):
        if kind == "python":
            source, steps = text, []
        elif kind == "json":
            steps = json.loads(text)
        if kind == language:
            yield pytest.param(source, steps, text, id=source[4:].partition("(")[0])


def loops(source, steps):
    nest = compiler.loop_nest(parse(source, {}), steps, AVX2, 2).removeprefix("def run():\n")
    return re.sub(r"[\w.]+:(?=\w)", "", textwrap.dedent(nest))


@pytest.mark.parametrize(("source", "steps", "text"), list(examples("json")))
def test_an_example_is_right(source, steps, text):
    assert_right(source, {}, steps)


@pytest.mark.parametrize(("source", "steps", "text"), list(examples("text")))
def test_the_loops_shown_are_those_made(source, steps, text):
    assert loops(source, steps) == text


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
        compiler.resolve_schedule(parse(*library("matmul")), [step("parallel", "C", "k")])
    assert f"\n{caught.value}\n" in PAGE
