"""Each step on awkward sizes, against the reference. Random combinations are in tests/test_random_programs.py."""

import re

import pytest

import compiler
from compiler.frontend import parse
from compiler.schedule import apply_schedule
from compiler.schedule.bounds import infer_nests
from tests.scheduling import MATMUL, SOFTMAX, assert_right, definition, library, step, tiled_matmul

PRIME = {"M": 23, "K": 71, "N": 37}
DENSE = definition(
    "A: f32[M, K], B: const[f32[K, N]], b: f32[N]",
    "Z[i:M, j:N] = sum[k:K](A[i, k] * B[k, j]); Y[i:M, j:N] = f16(max(Z[i, j] + b[j], 0))",
)
BLUR = definition(
    "X: f32[19, 41]", "H[y:19, x:39] = X[y, x] + X[y, x + 2]; Y[y:19, x:39] = pad(H[y - 1, x], 0) + pad(H[y + 1, x], 0)"
)
PANELS = "lambda k, j: (j // 16, k, j % 16)"


def loop_names(source, params, steps):
    state = apply_schedule(parse(source, params), steps)
    return {name: [loop.name for loop in stage.loops] for name, stage in state.scheduled.items()}


def test_a_packed_panel_holds_just_one_pass_of_one_column():
    steps = [*tiled_matmul(), step("cache_read", "C", "k.o", tensor="B", layout=PANELS)]
    assert_right(MATMUL, PRIME, steps)
    assert infer_nests(apply_schedule(parse(MATMUL, PRIME), steps))["B.cache"].shape == (32, 16)


def test_passes_meet_beside_a_narrow_output_and_const_weights_are_packed_once():
    steps = [step("inline", "Z"), *tiled_matmul("Y"), step("cache_read", "Y", tensor="B", layout=PANELS)]
    manifest = assert_right(DENSE, PRIME, steps).manifest
    assert manifest["packed_bytes"] == 48 * 71 * 4


def test_several_readers_share_a_stage_under_one_loop():
    steps = [step("split", "Y", "i", factor=4), step("parallel", "Y", "i.o")]
    steps += [step("compute_at", stage, "i.o", host="Y") for stage in ("total", "E", "top")]
    steps += [step("vectorize", stage, "j") for stage in ("top", "E", "total")]
    assert assert_right(SOFTMAX, {"M": 1001, "N": 45}, steps).manifest["workspace_bytes"] == 0


def test_a_stencils_producer_covers_its_halo():
    steps = [step("split", "Y", "y", factor=4), step("compute_at", "H", "y.o", host="Y"), step("partition", "Y", "y.o")]
    assert_right(BLUR, {}, [*steps, {"op": "set_layout", "tensor": "H", "padding": 3, "buffers": 2}])
    assert infer_nests(apply_schedule(parse(BLUR, {}), steps))["H"].shape == (6, 39)


def test_a_copy_of_a_padded_read_has_the_border():
    source, params = library("conv2d", H=7, W=9, C=3, K=5, N=1, R=3, S=3, P=1, T=1)
    program = parse(source, params)
    steps = [step("cache_read", program.stages[0].tensor.name, tensor=program.inputs[0].name)]
    assert_right(source, params, steps)
    assert "f32[1, 9, 11, 3]" in compiler.describe(program, steps)


@pytest.mark.parametrize(
    "reduction", ["sum[k:203](1 / X[i, k])", "prod[k:203](1 + X[i, k] / 64)", "argmin[k:203](floor(X[i, k]))"]
)
def test_rfactor_and_vector_lanes_leave_out_the_tail(reduction):
    steps = [step("split", "Y", "k", factor=44), step("rfactor", "Y", "k.o"), step("vectorize", "Y.partial", "k.i")]
    assert_right(
        definition("X: f32[3, 203]", f"Y[i:3] = {reduction}"), {}, [*steps, step("parallel", "Y.partial", "k.o")]
    )


def test_a_reduction_in_a_branch_keeps_its_condition():
    source = definition(
        "X: f32[9, 5]", "Y[i:20] = sum[k:5](X[i, k]) if i < 9 else max[k:5](X[i - 9, k]) if i < 18 else 0"
    )
    assert_right(source, {}, compiler.resolve_schedule(parse(source, {}), "injective"))


def test_bound_loops_prefetches_and_streams_run_on_a_cpu():
    steps = [step("bind", "C", "i", to="block.x"), step("bind", "C", "k", to="thread.x"), step("stream", "C")]
    code = assert_right(MATMUL, PRIME, [*steps, step("prefetch", "C", "j", tensor="B", distance=99)])
    assert "parallel_for(" in code.source and "prefetch" in code.source


def test_an_extern_stage_can_be_rewired_to_a_copy():
    source = definition("X: f32[4, 9]", "Y: f32[4, 9]; Y = extern.cumsum(X)")
    steps = [step("cache_read", "Y", tensor="X"), step("injective", "X.cache")]
    assert_right(source, {}, steps)
    assert "extern.cumsum(X.cache)" in compiler.describe(parse(source, {}), steps)


def test_a_schedule_can_lay_out_the_arguments():
    steps = [{"op": "set_layout", "tensor": name, "layout": "lambda a, b: (b // 8, a, b % 8)"} for name in "AC"]
    assert assert_right(MATMUL, PRIME, steps).manifest["outputs"][0]["layout"]["block_shape"] == [5, 23, 8]


def test_the_injective_rule_applies_to_one_stage_of_a_schedule():
    steps = [step("unroll", "total", "j"), step("injective", "E")]
    assert_right(SOFTMAX, {"M": 5, "N": 21}, steps)
    assert loop_names(SOFTMAX, {"M": 5, "N": 21}, steps) == {
        "top": ["i", "j"],
        "E": ["outer", "inner"],
        "total": ["i", "j"],
        "Y": ["i", "j"],
    }


def test_names_are_derived_as_documented():
    source = definition("X: f32[6, 6]", "Z[i:6] = sum[j:6](max[k:6](X[j, k]) * X[i, j]); Y[j:6] = -Z[j]")
    steps = [
        step("inline", "Z"),
        step("split", "Y", "j2", factor=2),
        step("rfactor", "Y", "j2.i"),
        step("cache_read", "Z.r1", tensor="X"),
        step("cache_read", "Y.partial", tensor="X"),
        step("fuse", "X.cache", loops=["d0", "d1"]),
    ]
    assert loop_names(source, {}, steps) == {
        "X.cache": ["d0+d1"],
        "Z.r1": ["j", "k"],
        "X.cache2": ["d0", "d1"],
        "Y.partial": ["j", "j2.i", "j2.o"],
        "Y": ["j", "j2.i"],
    }


def test_offsets_past_32_bits_are_exact():
    program = parse(definition("X: u8[3, 2**30]", "Y[i:3] = X[i, 2**30 - 1]"), {})
    source = compiler.generate(program, [step("unroll", "Y", "i")], compiler.machine.AVX2, 1).source
    assert re.search(rf"\[{3 * 2**30 - 1}(LL)?\]", source)
