"""A printed program parses back to the same computation."""

import random
from contextlib import suppress
from dataclasses import replace

import pytest

from compiler.errors import DefinitionError
from compiler.frontend import computation_key, parse
from compiler.ir.dtypes import DType
from compiler.ir.expr import Axis, Index, Read
from compiler.ir.program import Compute, Program, Tensor
from compiler.library import operators
from compiler.printer import definition_text
from tests.compiler.frontend.fuzz import generated
from tests.strategies.definitions import random_definition


def assert_round_trip(program):
    text = definition_text(program)
    assert computation_key(parse(text, {})) == computation_key(program), text


@pytest.mark.parametrize("operator", operators().values(), ids=operators())
def test_the_library_survives_a_round_trip(operator):
    assert_round_trip(parse(operator.source, operator.defaults))


def test_random_programs_survive_a_round_trip():
    for seed in range(300):
        assert_round_trip(parse(*random_definition(random.Random(seed))))


def test_random_expressions_survive_a_round_trip():
    programs = []
    for seed in range(600):
        with suppress(DefinitionError):
            programs.append(parse(*generated(random.Random(seed))))
    assert len(programs) > 50
    for program in programs:
        assert_round_trip(program)


@pytest.mark.parametrize(
    "formula",
    [
        "(F[i] - 1.5) ** 2 - (F[i] - (F[i] + -0.0))",
        "pad(H[2 * i - 1], 0.1) if i % 2 == 0 else max(H[i], -inf)",
        "pad(H[i + 1], f32(0.1))",
        "F[i64(I[i])] * (inf - inf)",
        "i8(1) if (I[i] < 0 or i < 2) and not F[i] > 1e-30 else i8(-1)",
        "min(i, 3) + 0",
        "sum[k:3](F[-(i // 4) + 5] * f32(k))",
    ],
)
def test_the_text_has_only_the_brackets_and_casts_that_it_needs(formula):
    source = f"def f(F: f32[8], H: const[f16[8]], I: i32[8]):\n    Y[i:8] = {formula}\n    return Y\n"
    assert definition_text(parse(source, {})) == source


@pytest.mark.parametrize("name", ["x): import os #", "lambda", "9 é\n", "", "Ｙ"])
def test_no_name_becomes_code(name):
    x, y = Tensor(name, DType.f32, (4,)), Tensor("Y", DType.f32, (4,))
    program = Program("f", (x,), (Compute(y, (Axis(name, 4),), Read(name, (Index.of(name),), DType.f32)),), ("Y",))
    assert_round_trip(replace(program, name=name))
