"""The rules, the cost models, lowering and the printer all follow the table of instructions."""

import random
from dataclasses import replace

import pytest

import compiler
from compiler.errors import ScheduleError
from compiler.frontend import parse
from compiler.ir.dtypes import DType
from compiler.ir.instructions import INSTRUCTIONS, DotInstruction
from compiler.machine import AVX2, AVX512, GPUS, HEXAGON, NEON, SSE2
from tests.scheduling import MATMUL, assert_right, definition, imagined_device, library, step
from tuner.records import KernelTask
from tuner.search.ranking import Ranker
from tuner.targets.cpu.host import host_machine
from tuner.targets.table import space_and_model

# Written in C, so that it runs on any processor.
UNSIGNED_BYTES = """\
for (int shift = 0; shift < 32; shift += 8) total += (a >> shift & 255) * (b >> shift & 255); /* a new row */
return total;"""


def product(a, b, rows, terms, columns, result="{}"):
    total = result.format(f"sum[k:{terms}](A[i, k] * B[k, j])")
    return definition(
        f"A: {a}[{rows}, {terms}], B: const[{b}[{terms}, {columns}]]", f"Y[i:{rows}, j:{columns}] = {total}"
    )


def designed(source, params, machine, rng=None):
    """The predicted cost, the schedule and the source of the rules' first design, or of a random one."""
    program = parse(source, params)
    space, model = space_and_model(program, KernelTask(source, params, machine.target), imagined_device(machine))
    ranked = Ranker(space, model).rank({}, rng)
    schedule = space.schedule(ranked.design)
    return ranked.cost, schedule, compiler.generate(program, schedule, machine, 1).source


def named(schedule):
    return [step["instruction"] for step in schedule if step["op"] == "tensorize"]


@pytest.fixture
def table():
    before = list(INSTRUCTIONS)
    yield INSTRUCTIONS
    INSTRUCTIONS[:] = before


def test_a_new_row_is_chosen_priced_and_printed(table):
    source, machine = product("u8", "u8", 9, 70, 43), host_machine()
    lanes = machine.lanes(DType.i32)
    row = DotInstruction(machine.features[0], "bytes", DType.u8, DType.u8, 4, UNSIGNED_BYTES, lanes=lanes)
    table.insert(0, row)
    cost, schedule, _ = designed(source, {}, machine)
    assert named(schedule) == [row.full_name]
    assert "a new row" in assert_right(source, {}, schedule).source
    table[0] = replace(row, cost=5)
    assert designed(source, {}, machine)[0] > 2 * cost


def test_a_new_matrix_row_has_its_own_shape_and_fragments(table):
    shallow = {"terms": 8, "a_words": ((0, 0), (8, 0)), "b_words": (0,)}
    table.insert(0, replace(GPUS["sm_80"].matrix_instructions[0], name="m16n8k8", spelling="NEW;", **shallow))
    _, schedule, source = designed(MATMUL.replace("f32", "f16"), {"M": 32, "K": 8, "N": 32}, GPUS["sm_80"])
    assert named(schedule) == ["mma.m16n8k8"]
    assert "f32 c3, u32 a0, u32 a1, u32 b0) {\n  NEW;" in source


@pytest.mark.parametrize(
    "machine",
    [
        AVX2,
        replace(AVX512, features=(*AVX512.features, "avx512vnni")),
        replace(NEON, features=("neon", "dotprod")),
        HEXAGON,
    ],
    ids=lambda machine: machine.features[-1],
)
def test_what_the_rules_price_as_an_instruction_is_lowered_to_it(machine):
    rng, used = random.Random(0), 0
    for _ in range(12):
        types, sizes = rng.choice([("u8", "i8"), ("i8", "i8")]), rng.choices([2, 3, 5, 7, 12, 17, 33], k=3)
        result = rng.choice(["{}", "{}", "i64({}) * 3", "f32({}) / 2"])
        _, schedule, source = designed(product(*types, *sizes, result), {}, machine, rng)
        for name in named(schedule):
            assert f"tw_{name.partition('.')[2]}_" in source
            used += 1
    assert used


@pytest.mark.parametrize(
    "operator",
    [library("quantised_dense", M=5, K=37, N=43), (product("u8", "i8", 5, 9, host_machine().lanes(DType.i32) - 1), {})],
    ids=["64-bit requantisation", "under one vector of columns"],
)
def test_awkward_products_use_an_instruction_and_are_right(operator):
    _, schedule, _ = designed(*operator, host_machine())
    assert named(schedule)
    assert_right(*operator, schedule)


def test_a_named_instruction_that_does_not_fit_is_refused_only_where_the_machine_has_it():
    def unpacked(**fields):
        steps = [step("split", "Y", "k", factor=2), step("reorder", "Y", loops=["k.o", "k.i", "j"])]
        return [*steps, step("vectorize", "Y", "j"), step("tensorize", "Y", "k.i", **fields)]

    program = parse(product("i16", "i16", 4, 8, 8), {})
    with pytest.raises(ScheduleError, match=r"loop k\.i of Y does not have .* that avx2\.pmaddwd needs"):
        compiler.generate(program, unpacked(instruction="avx2.pmaddwd"), AVX2, 1)
    for machine, fields in ((AVX2, {}), (SSE2, {"instruction": "avx2.pmaddwd"})):
        assert "pmaddwd" not in compiler.generate(program, unpacked(**fields), machine, 1).source
    with pytest.raises(ScheduleError, match="there is no instruction 'vfoo'"):
        compiler.resolve_schedule(program, unpacked(instruction="vfoo"))
