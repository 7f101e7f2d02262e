"""The roofline counts what a kernel must really do. Each expected figure is worked out by hand."""

from dataclasses import replace

import pytest

from compiler.frontend import parse, work
from compiler.machine import AVX2, FLEET
from tests.scheduling import MATMUL, definition, imagined_device, library
from tuner.roofline import arithmetic_of, as_computed, bandwidth_for


@pytest.mark.parametrize(
    ("inputs", "stage", "touched"),
    [
        ("T: f32[30000, 64], ids: i32[8]", "Y[n:8, d:64] = T[ids[n], d]", 8 * 64 * 4 + 8 * 4 + 8 * 64 * 4),
        ("A: f32[1000]", "Y[i:10] = A[100 * i] * A[100 * i]", 40 + 40),
        ("A: f32[12]", "Y[i:10] = sum[r:3](A[i + r])", 48 + 40),
        ("A: f32[100, 100]", "Y[i:100] = A[i, i]", 400 + 400),
    ],
)
def test_only_the_bytes_that_a_call_touches_count(inputs, stage, touched):
    assert work(parse(definition(inputs, stage, "Y"), {})).bytes == touched


@pytest.mark.parametrize(
    ("types", "term", "machine", "speed"),
    [
        ("f32 f32", "A[i, k] * B[k, j]", "avx2", 1),
        ("f64 f64", "A[i, k] * B[k, j]", "avx2", 0.5),
        ("u8 i8", "i32(A[i, k]) * i32(B[k, j])", "avx2", 2),
        ("u8 i8", "i32(A[i, k]) * i32(B[k, j])", "avx512vnni", 4),
    ],
)
def test_the_peak_is_that_of_the_kernels_types(types, term, machine, speed):
    inputs = "A: {}[8, 16], B: {}[16, 4]".format(*types.split())
    found = arithmetic_of(parse(definition(inputs, f"Y[i:8, j:4] = sum[k:16]({term})", "Y"), {}), FLEET[machine])
    assert (found.flops, found.flops / found.effort) == (2 * 8 * 16 * 4, speed)


@pytest.mark.parametrize(("dtype", "speed"), [("u8", 4), ("i16", 2), ("i32", 1), ("f64", 0.5)])
@pytest.mark.parametrize("term", ["A[i + k]", "pad(A[i - k], 0)"])
def test_a_reduction_runs_at_the_peak_of_what_it_reads(dtype, term, speed):
    found = arithmetic_of(parse(definition(f"A: {dtype}[16]", f"Y[i:8] = max[k:3]({term})", "Y"), {}), AVX2)
    assert found.flops / found.effort == speed


def test_rewrites_masks_and_work_on_weights_lower_the_count():
    program = parse(*library("conv2d", H=24, W=24, C=64, K=64))
    stage = next(stage.tensor.name for stage in program.stages)
    rewritten = as_computed(program, [{"op": "rewrite", "rule": "winograd4", "stage": stage}], {})
    assert 0.25 < arithmetic_of(rewritten, AVX2).flops / arithmetic_of(program, AVX2).flops < 0.5
    causal = definition("A: f32[256, 256]", "Y[i:256] = sum[k:256](A[i, k] if k <= i else 0)", "Y")
    assert arithmetic_of(parse(causal, {}), AVX2).flops < 1.2 * 256 * 256
    scaled = definition("A: f32[9], W: const[f32[9]]", "Y[i:9] = A[i] + exp(W[i] * 2)", "Y")
    assert arithmetic_of(parse(scaled, {}), AVX2).flops == 9
    ranged = parse(MATMUL, {"M": {"min": 1, "max": 9}, "K": 2, "N": 3})
    assert arithmetic_of(as_computed(ranged, [], {"M": 5}), AVX2).flops == 2 * 5 * 2 * 3


def test_data_moves_at_the_speed_of_the_cache_that_holds_it():
    device = replace(imagined_device(AVX2), cores=2, bandwidth=10.0, cache_speeds=(400.0, 100.0, 20.0))
    found = [bandwidth_for(size, device, 2) for size in (60 << 10, 1 << 20, 8 << 20, 1 << 30)]
    assert found == [(800, "L1"), (200, "L2"), (40, "L3"), (10, "memory")]
    speed, level = bandwidth_for(5 << 18, device, 2)  # a little more than L2 holds
    assert 40 < speed < 200 and level == "L3"
