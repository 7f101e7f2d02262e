"""docs/language.md says what the code does."""

import ast
import re
from pathlib import Path

import numpy as np
import pytest

from compiler.frontend import einsum_source, limits, parse
from compiler.frontend.layouts import NAMED
from compiler.ir.folding import value_of
from compiler.library import operators
from tests.compiler.frontend.helpers import definition, refusal
from tuner.reference import evaluate

MANUAL = (Path(__file__).parents[3] / "docs" / "language.md").read_text(encoding="utf-8")
EXAMPLES = re.findall(r"```python\n(def .*?)```", MANUAL, re.DOTALL)


def section(title):
    return MANUAL.partition(f"# {title}\n")[2].partition("\n#" + "#")[0]


@pytest.mark.parametrize("source", EXAMPLES, ids=lambda source: source[4:].partition("(")[0])
def test_examples(source):
    """Comments give an example's parameters and inputs, and what it gives or why it is refused."""
    notes = dict(re.findall(r"^# (\w+): (.*)$", source.replace("\n#   ", " "), re.MULTILINE))
    params = {name: ast.literal_eval(value) for name, value in re.findall(r"(\w+)=(\S+)", notes.get("params", ""))}
    if "refused" in notes:
        assert str(refusal(source, params)) == notes["refused"]
        return
    program = parse(source, params)
    given = ast.literal_eval(f"[{notes['inputs']}]")
    arrays = [np.array(values, t.dtype.numpy_name) for values, t in zip(given, program.inputs, strict=True)]
    for result, expected in zip(evaluate(program, arrays), ast.literal_eval(f"[{notes['gives']}]"), strict=True):
        np.testing.assert_allclose(result, np.array(expected, result.dtype), rtol=1e-6, strict=True)


def test_the_table_of_types():
    rows = re.findall(r"^\| `(.+?)` \| `(\w+)` \|", section("Types"), re.MULTILINE)
    assert len(rows) > 8
    for expression, dtype in rows:
        names = set(re.findall(r"\b(?:bf16|[fiu]\d+|bool)\b", expression))
        inputs = ", ".join(f"{name}: {name}[()]" for name in names)
        read = re.sub(r"\b(bf16|[fiu]\d+|bool)\b", r"\1[()]", expression)
        assert parse(definition(inputs, f"Y[()] = {read}"), {}).tensors["Y"].dtype.value == dtype, expression


def test_the_table_of_arithmetic():
    claims = re.findall(r"`([^`]+)` is `([^`]+)`", section("Arithmetic"))
    assert len(claims) > 8
    for expression, value in claims:
        assert str(value_of(parse(definition("", f"Y[()] = {expression}"), {}).stages[0].body)) == value, expression


def test_the_einsum():
    assert einsum_source("ik,kj->ij") in section("Einsum")


def test_nothing_is_left_out():
    assert all(f"`{name}`" in section("The library") for name in operators())
    assert all(f"| `{name}` | `{function}` |" in MANUAL for name, function in NAMED.items())
    counts = "SOURCE_CHARACTERS NAME_CHARACTERS NESTING DEPTH NODES NUMBER_BITS INPUTS STAGES RANK LOOPS EXTENT"
    for name in [*counts.split(), "OPERATIONS", "EFFORT"]:
        assert f"| {getattr(limits, name):,} " in section("Limits"), name
    assert all(f"| {size // limits.GIB} GiB" in section("Limits") for size in (limits.TENSOR_BYTES, limits.TOTAL_BYTES))
