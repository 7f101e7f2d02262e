"""Whatever the rules offer must be legal and right, on any machine."""

import math
import random
from dataclasses import replace
from functools import partial

import pytest

import compiler
from compiler.frontend import parse
from compiler.library import operators
from compiler.machine import AVX2, AVX512, MACHINES, NEON
from tests.emulation import run_emulated
from tests.scheduling import MATMUL, assert_matches_reference, assert_right, definition, imagined_device, library
from tests.strategies.definitions import random_definition
from tuner.building.toolchain import build_library
from tuner.search import Search
from tuner.targets.cpu.cost_model import CpuCostModel
from tuner.targets.cpu.host import host_machine
from tuner.targets.cpu.rules import CpuSpace

CONVOLUTION = library("conv2d_bias_relu", N=1, H=13, W=10, C=9, K=20, R=3, S=3, P=1, T=1)
AWKWARD = {
    "matmul": library("matmul", M=29, K=67, N=43),
    "int8": library("matmul_int8", M=13, K=70, N=27),
    "convolution": CONVOLUTION,
    "depthwise": library("conv2d_depthwise", N=1, H=9, W=17, C=12),
    "attention": library("causal_attention", B=2, L=21, D=12),
    "transpose": library("transpose", M=37, N=45),
}


def first_choice(program, machine, threads=2):
    search = Search(CpuSpace(program, machine, threads), CpuCostModel(imagined_device(machine), threads))
    return next(search.first_choices()).schedule


def test_random_designs_are_legal_and_have_a_cost():
    rng = random.Random(0)
    programs = [parse(operator.source, operator.defaults) for operator in operators().values()]
    for program in programs + [parse(*random_definition(rng)) for _ in range(40)]:
        machine, threads = rng.choice(list(MACHINES.values())), rng.choice([1, 2, 8])
        space, model = CpuSpace(program, machine, threads), CpuCostModel(imagined_device(machine, 8), threads)
        design = space.design({}, rng)
        compiler.resolve_schedule(program, space.schedule(design))
        costs = model.stages(design)
        assert all(map(math.isfinite, model.features(costs).values()))


def schedule_from(space, choices):
    return space.schedule(space.design(choices))


@pytest.mark.parametrize("name", AWKWARD)
def test_random_designs_are_right(name):
    space, rng = CpuSpace(parse(*AWKWARD[name]), host_machine(), 2), random.Random(name)
    for _ in range(2):
        assert_right(*AWKWARD[name], space.schedule(space.design({}, rng)))


@pytest.mark.parametrize(
    ("operator", "rule"),
    [
        (CONVOLUTION, "winograd2"),
        (CONVOLUTION, "winograd4"),
        (library("conv2d_transposed", H=5, W=6, C=7, K=9), "phases"),
    ],
)
def test_rewrites_are_offered_only_when_allowed_and_are_right(operator, rule):
    program, wanted = parse(*operator), {"0 rewrite": rule}
    schedule = schedule_from(CpuSpace(program, host_machine(), 2), wanted)
    assert schedule[0]["rule"] == rule
    assert_right(*operator, schedule)
    assert all(step["op"] != "rewrite" for step in schedule_from(CpuSpace(program, AVX2, 2, rewrites=False), wanted))


@pytest.mark.parametrize("name", ["matmul", "int8", "convolution", "attention"])
def test_neon_kernels_run_under_emulation(name):
    program, machine = parse(*AWKWARD[name]), replace(NEON, features=("neon", "dotprod", "i8mm"))
    schedule = schedule_from(CpuSpace(program, machine, 1), {})
    run = partial(run_emulated, compiler.generate(program, schedule, machine, 1), machine)
    assert_matches_reference(program, schedule, lambda *inputs: run(inputs))


@pytest.mark.parametrize(("name", "instruction"), [("matmul", "f32x16"), ("int8", "vpdpbusd")])
def test_avx512_kernels_cross_compile(name, instruction, tmp_path):
    program, machine = parse(*AWKWARD[name]), replace(AVX512, features=(*AVX512.features, "avx512vnni"))
    source = compiler.generate(program, schedule_from(CpuSpace(program, machine, 2), {}), machine, 2).source
    build_library({"kernel.c": source}, tmp_path / "kernel.so", machine)
    assert instruction in source


@pytest.mark.parametrize("machine", [AVX2, AVX512, NEON])
def test_the_first_tile_fills_the_register_file_without_spilling(machine):
    [tiling] = CpuSpace(parse(MATMUL, dict.fromkeys("MKN", 960)), machine, 1).design({}).tilings.values()
    accumulators = math.prod(dim.tile for dim in tiling.dims) // tiling.profile.lanes
    assert machine.vector_registers / 2 < accumulators < machine.vector_registers - 1


@pytest.mark.parametrize(("rows", "streams"), [(1, 4), (200, 1)])
def test_only_weights_that_are_read_once_come_in_several_streams(rows, streams):
    operator, machine = library("dense_relu", M=rows, K=67, N=251), replace(host_machine(), l2_bytes=4096)
    space = CpuSpace(parse(*operator), machine, 2)
    design = space.design({"0 vector": "axis 1", "0 tile along axis 1": "0:1x4"})
    assert max(operand.streams for tiling in design.tilings.values() for operand in tiling.operands) == streams
    assert_right(*operator, space.schedule(design))


def test_attention_never_holds_its_whole_score_matrix():
    program = parse(*library("causal_attention", B=4, L=1024, D=64))
    assert (
        compiler.generate(program, first_choice(program, AVX2), AVX2, 2).manifest["workspace_bytes"] < 1024 * 1024 * 4
    )


def test_an_odd_contraction_under_other_names_gets_a_matmuls_treatment():
    source = definition(
        "p: f32[40, 8, 96], q: f32[96, 8, 64]", "z[u:40, w:64] = sum[s:8, t:96](p[u, s, t] * q[t, s, w])", "z"
    )
    assert {"vectorize", "unroll", "cache_write", "parallel"} <= {
        s["op"] for s in first_choice(parse(source, {}), AVX2)
    }


def test_choices_carry_over_to_another_shape():
    small, large = (CpuSpace(parse(MATMUL, dict.fromkeys("MKN", size)), AVX2, 2) for size in (500, 640))
    chosen = small.design({"0 tile along axis 1": "0:6x2", "0 depth": 128, "0 unroll": 2}).choices
    carried = large.design(chosen).choices
    assert (carried["0 tile along axis 1"], carried["0 depth"], carried["0 unroll"]) == ("0:6x2", 128, 2)
