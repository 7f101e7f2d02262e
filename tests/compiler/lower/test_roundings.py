"""A value that is computed or read twice is the same both times. Other products still fuse with their adds."""

import random
import re
import subprocess

import numpy as np
import pytest

import compiler
import tilewright
from compiler.frontend import parse
from compiler.machine import AVX2, NEON
from tests.emulation import run_emulated
from tests.scheduling import MATMUL, definition, imagined_device, library, step, tiled_matmul
from tests.strategies.schedules import random_schedule
from tests.tools import require
from tests.tuner.targets.hexagon.building import kernel_of as hexagon_kernel
from tuner.building.packaging import build_bundle
from tuner.building.toolchain import clang_command
from tuner.records import KernelTask
from tuner.targets.cpu.host import host_machine
from tuner.targets.table import space_and_model

M, N = 6, 37
INPUTS = "X: {0}[6, 37], s: {0}[()], mask: {0}[37]"
GAP = "top[i:6] = max[j:37]({0}); Y[i:6, j:37] = {1} - top[i]"
NAMED_GAP = GAP.format("Z[i, j]", "Z[i, j]")

# Each gives a value less its row's maximum, which is exactly 0 somewhere in every row and never more.
GAPS = {
    "named": f"Z[i:6, j:37] = X[i, j] * s[()]; {NAMED_GAP}",
    "named, in a branch": f"Z[i:6, j:37] = -(X[i, j] * s[()]) if j > i else -inf; {NAMED_GAP}",
    "a power": f"Z[i:6, j:37] = X[i, j] ** 3; {NAMED_GAP}",
    "through a view": f"P[j:37, i:6] = X[i, j] * s[()]; Z[i:6, j:37] = P[j, i]; {NAMED_GAP}",
    "spelled twice": "top[a:6] = max[b:37](s[()] * X[a, b]); Y[i:6, j:37] = X[i, j] * s[()] - top[i]",
    "in one stage": "Y[i:6, j:37] = X[i, j] * s[()] - max[k:37](X[i, k] * s[()])",
    "through a reshape": GAP.format("X[i, j] * s[()]", "X[(i * 37 + j) // 37, 36 - j] * s[()]"),
}


def arrays(dtype="f4"):
    rng = np.random.default_rng(0)
    return tuple(np.asarray(a, dtype) for a in (rng.standard_normal((M, N)), 3.3e4, rng.standard_normal(N)))


def run_here(source, schedule, inputs, c_compiler=None):
    machine, program = host_machine(), parse(source, {})
    steps = compiler.resolve_schedule(program, schedule)
    code = compiler.generate(program, steps, machine, 2)
    return tilewright.load(build_bundle(code, steps, KernelTask(source), machine, c_compiler))(*inputs)


def schedules_of(source, seed):
    """The most fused, one from the search's space, and one of any steps at all."""
    program, rng = parse(source, {}), random.Random(seed)
    space, _ = space_and_model(program, KernelTask(source, threads=2), imagined_device(host_machine()))
    return ["injective", space.schedule(space.design({}, rng)), random_schedule(rng, program)]


def assert_tops_are_zero(gaps, schedule):
    np.testing.assert_array_equal(gaps.max(1), 0, str(schedule))


@pytest.fixture(params=["clang", "gcc"])
def c_compiler(request):
    return require("gcc") if request.param == "gcc" else None


@pytest.mark.parametrize("name", GAPS)
def test_the_greatest_value_less_the_maximum_is_zero(name, c_compiler):
    source = definition(INPUTS.format("f32"), GAPS[name])
    for schedule in schedules_of(source, f"{name} {bool(c_compiler)}"):
        assert_tops_are_zero(run_here(source, schedule, arrays(), c_compiler), schedule)


@pytest.mark.parametrize("is_named", [True, False])
def test_so_it_is_when_only_one_copy_can_move_its_product_out_of_a_loop(is_named, c_compiler):
    logit = "(X[i, 0] * s[()] + mask[j])"
    stages = f"Z[i:6, j:37] = {logit}; {NAMED_GAP}" if is_named else GAP.format(logit, logit)
    schedule = [*[step("inline", "Z")] * is_named, step("reorder", "Y", loops=["j", "i"])]
    x, s, mask = arrays()
    gaps = run_here(definition(INPUTS.format("f32"), stages), schedule, (x, s, mask * s), c_compiler)
    assert_tops_are_zero(gaps, schedule)


def test_a_softmax_of_a_fully_masked_row_is_uniform(c_compiler):
    source = definition(
        INPUTS.format("f32"),
        "Z[i:6, j:37] = (X[i, j] + mask[j]) * s[()]; top[i:6] = max[j:37](Z[i, j]); "
        "E[i:6, j:37] = exp(Z[i, j] - top[i]); total[i:6] = sum[j:37](E[i, j]); Y[i:6, j:37] = E[i, j] / total[i]",
    )
    inputs = arrays()[0], np.array(0.3, "f4"), np.full(N, -3e38, "f4")
    np.testing.assert_allclose(run_here(source, "injective", inputs, c_compiler), 1 / N, rtol=1e-6)


@pytest.mark.parametrize(("dtype", "numpy_type"), [("f64", "f8"), ("f16", "f2")])
def test_so_it_is_in_other_types(dtype, numpy_type, c_compiler):
    source = definition(INPUTS.format(dtype), GAPS["named"].replace("s[()]", "s[()] * 0.3"))
    assert_tops_are_zero(run_here(source, "injective", arrays(numpy_type), c_compiler), dtype)


def test_so_it_is_on_arm():
    code = compiler.generate(parse(definition(INPUTS.format("f32"), GAPS["named"]), {}), "injective", NEON, 1)
    assert_tops_are_zero(*run_emulated(code, NEON, arrays()), "injective")


@pytest.mark.parametrize(("dtype", "numpy_type"), [("f32", "f4"), ("f64", "f8")])
def test_so_it_is_on_hexagon(dtype, numpy_type):
    require("qemu-hexagon")
    kernel = hexagon_kernel(definition(INPUTS.format(dtype), GAPS["named"]), "injective")
    assert_tops_are_zero(kernel(*arrays(numpy_type)), "injective")


def test_a_function_of_indices_is_not_folded_in_one_reader_only(c_compiler):
    source = definition(
        "X: f32[1]", "Z[j:37] = exp(f32(j) * 0.37); A[j:37] = Z[j] * X[0]; Y[j:37] = Z[j] * X[0]", "A, Y"
    )
    schedule = [step("inline", "Z"), step("unroll", "A", "j")]
    np.testing.assert_array_equal(*run_here(source, schedule, [np.ones(1, "f4")], c_compiler))


def test_a_stage_kept_in_registers_is_rounded_for_each_reader(c_compiler):
    source = definition(
        INPUTS.format("f32"), "Z[i:6, j:37] = X[i, j] * s[()]; Y[i:6, j:37] = (Z[i, j] + mask[j]) - Z[i, j]"
    )
    x, s, mask = arrays()
    found = run_here(source, [step("compute_at", "Z", "j", host="Y", scope="register")], (x, s, mask), c_compiler)
    np.testing.assert_array_equal(found, (x * s + mask) - x * s)


def test_a_stage_that_is_recomputed_in_overlapping_tiles_is_the_same_in_each(c_compiler):
    source = definition(
        "X: f32[38], s: f32[()], b: f32[()]",
        "Z[j:38] = (X[j] if j else X[0] * X[1]) * s[()] + b[()]; Y[j:37, k:2] = Z[j + k]",
    )
    x, s, b = np.linspace(1, 2, 38, dtype="f4"), np.array(3.3, "f4"), np.array(-4.7, "f4")
    found = run_here(source, [step("compute_at", "Z", "j", host="Y")], (x, s, b), c_compiler)
    np.testing.assert_array_equal(found[1:, 0], found[:-1, 1])
    np.testing.assert_array_equal(found[:, 1], x[1:] * s + b)


def fused_operations(source, params, schedule, machine, folder):
    """How many instructions in the kernel's assembly multiply and add."""
    code = compiler.generate(parse(source, params), schedule, machine, 1)
    (path := folder / "kernel.c").write_text(code.source)
    assembly = subprocess.check_output([*clang_command(machine), "-S", path, "-o", "-"], text=True)
    return len(re.findall(r"\t(vfn?m(add|sub)|fn?m(la|ls|add|sub))", assembly))


STILL_FUSED = {
    "one formula": "Y[i:6, j:37] = X[i, j] * s[()] + mask[j]",
    "a stage read once": "Z[i:6, j:37] = X[i, j] * s[()]; Y[i:6, j:37] = Z[i, j] + mask[j]",
    "a stage read in halves": "Z[i:6, j:37] = X[i, j] * s[()]; Y[i:3, j:37] = Z[i, j] + Z[i + 3, j]",
    "one read, written twice": "Z[i:6, j:37] = X[i, j] * s[()] + mask[j]; Y[i:6, j:37] = Z[i, j] * abs(Z[i, j])",
    "a stencil": "Y[i:6, j:36] = X[i, j] * s[()] + X[i, j + 1] * s[()]",
    "a term spelled twice": "Y[i:6] = sum[j:37](X[i, j] * mask[j]) / max[j:37](X[i, j] * mask[j])",
    "a shared sum": f"Z[i:6, j:37] = sum[k:3](X[k, j] * X[i, k]); {NAMED_GAP}",
}


@pytest.mark.parametrize("machine", [AVX2, NEON], ids=["avx2", "neon"])
@pytest.mark.parametrize("name", STILL_FUSED)
def test_other_products_still_fuse(name, machine, tmp_path):
    assert fused_operations(definition(INPUTS.format("f32"), STILL_FUSED[name]), {}, "injective", machine, tmp_path)


def test_products_and_convolutions_have_no_barrier():
    assert (
        "rounded" not in compiler.generate(parse(MATMUL, {"M": 50, "K": 70, "N": 40}), tiled_matmul(), AVX2, 2).source
    )
    source, params = library("conv2d_bias_relu")
    program = parse(source, params)
    space, _ = space_and_model(program, KernelTask(source, params, threads=2), imagined_device(AVX2))
    rules = space.design({}).questions["0 rewrite"].options
    assert len(rules) > 1
    for rule in rules:
        assert (
            "rounded"
            not in compiler.generate(program, space.schedule(space.design({"0 rewrite": rule})), AVX2, 2).source
        )
