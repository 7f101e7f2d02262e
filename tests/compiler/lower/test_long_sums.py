"""Long float sums do not drift, whatever the schedule. Errors are in roundings of the exact result."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import compiler
import tilewright
from compiler.frontend import parse
from compiler.machine import GPUS
from tests.scheduling import MATMUL, assert_matches_reference, assert_right, definition, step, tiled_matmul
from tests.tools import require, require_module
from tests.tuner.targets.gpu.designs import designed
from tests.tuner.targets.gpu.emulation import emulated_bundle
from tuner.building.packaging import build_bundle
from tuner.records import KernelTask
from tuner.targets.cpu.host import host_machine

FLAT_VALUES = (0.7, 0.1, 1 / 3, 0.9)
PRIME = 200_003
# PyTorch's `sum` errs by up to 15 roundings on flat data, and its `matmul` by 30 to 100 at these lengths.
SUM_ROUNDINGS, PRODUCT_ROUNDINGS = 16, 80

COLUMNS = definition("X: f32[K, N]", "Y[j:N] = sum[k:K](X[k, j])")
ROWS = definition("X: f32[N, K]", "Y[j:N] = sum[k:K](X[j, k])")
IMAGE = definition("X: f32[H, W, 3]", "Y[c:3] = sum[h:H, w:W](X[h, w, c]) / (H * W)")
SQUARES = definition("X: f32[K]", "S[k:K] = X[k] * X[k]; Y[()] = sum[k:K](S[k])")
K_OUTSIDE = step("reorder", "Y", loops=["k", "j"])


def split(factor, loop="k"):
    return step("split", "Y", loop, factor=factor)


SUMS = {
    "naive": (IMAGE, {"H": 1080, "W": 1920}, "naive"),
    "injective": (IMAGE, {"H": 1080, "W": 1920}, "injective"),
    "passes over two axes": (IMAGE, {"H": 331, "W": 509}, [step("reorder", "Y", loops=["h", "w", "c"])]),
    "vectors": (ROWS, {"N": 2, "K": PRIME}, [step("vectorize", "Y", "k")]),
    "several vectors": (ROWS, {"N": 2, "K": PRIME}, [split(48), step("vectorize", "Y", "k.i")]),
    "unrolled": (ROWS, {"N": 2, "K": 5003}, [split(199), step("unroll", "Y", "k.i")]),
    "rfactor": (ROWS, {"N": 2, "K": PRIME}, [split(5), step("rfactor", "Y", "k.o")]),
    "passes": (COLUMNS, {"N": 5, "K": PRIME}, [K_OUTSIDE]),
    "a row of totals": (COLUMNS, {"N": 5, "K": PRIME}, [K_OUTSIDE, step("cache_write", "Y")]),
    "a vector of totals": (COLUMNS, {"N": 5, "K": PRIME}, [K_OUTSIDE, step("vectorize", "Y", "j")]),
    "blocks in passes": (COLUMNS, {"N": 5, "K": PRIME}, [split(99), step("reorder", "Y", loops=["k.o", "j", "k.i"])]),
    "squares": (SQUARES, {"K": PRIME}, [step("inline", "S")]),
    "a guest": (SQUARES, {"K": PRIME}, [split(7), step("compute_at", "S", "k.o", host="Y")]),
    "f64": (COLUMNS.replace("f32", "f64"), {"N": 2, "K": PRIME}, []),
}
PRODUCTS = {
    "naive": "naive",
    "one pass": tiled_matmul(depth=PRIME),
    "many passes": tiled_matmul(depth=8),
}


def kernel_for(source, params, schedule):
    program, machine = parse(source, params), host_machine()
    steps = compiler.resolve_schedule(program, schedule)
    code = compiler.generate(program, steps, machine, 2)
    return tilewright.load(build_bundle(code, steps, KernelTask(source, params), machine))


def roundings(result, exact):
    return float(np.max(np.abs(result.astype("f8") / exact - 1))) / np.finfo(result.dtype).epsneg


@pytest.mark.parametrize("name", SUMS)
def test_a_flat_sum_does_not_drift(name):
    source, params, schedule = SUMS[name]
    kernel, [tensor] = kernel_for(source, params, schedule), parse(source, params).inputs
    for value in FLAT_VALUES:
        x = np.full(tensor.shape, value, tensor.dtype.numpy_name)
        exact = float(x.flat[0]) ** (2 if source == SQUARES else 1) * params.get("K", 1)
        assert roundings(kernel(x), np.float64(exact)) <= SUM_ROUNDINGS


@pytest.mark.parametrize("name", [name for name in SUMS if "K" in SUMS[name][1]])
def test_every_term_is_added_once(name):
    source, params, schedule = SUMS[name]
    assert_right(source, params | {"K": 5003}, schedule)


@pytest.mark.parametrize("name", PRODUCTS)
def test_a_flat_product_does_not_drift(name):
    kernel = kernel_for(MATMUL, {"M": 7, "K": 50_021, "N": 19}, PRODUCTS[name])
    for value in FLAT_VALUES:
        a, b = np.full((7, 50_021), value, "f4"), np.full((50_021, 19), value, "f4")
        assert roundings(kernel(a, b), a.astype("f8") @ b) <= PRODUCT_ROUNDINGS


def test_the_error_is_like_that_of_pytorch():
    torch = pytest.importorskip("torch")
    kernel = kernel_for(COLUMNS, {"K": 100_003, "N": 64}, "injective")
    rng = np.random.default_rng(0)
    for x in (rng.random((100_003, 64), "f4"), np.tile(rng.random(64, "f4"), (100_003, 1))):
        exact = x.sum(0, "f8")
        assert roundings(kernel(x), exact) <= roundings(torch.from_numpy(x).sum(0).numpy(), exact) + 2


@pytest.mark.parametrize("name", ["a vector of totals", "passes"])
def test_infinities_and_nans_survive(name):
    source, params, schedule = SUMS[name]
    x = np.ones((PRIME, 5), "f4")
    x[3, :3], x[-2, 2:4] = (np.inf, np.nan, np.inf), -np.inf
    np.testing.assert_array_equal(kernel_for(source, params, schedule)(x), [np.inf, np.nan, np.nan, -np.inf, PRIME])


@pytest.mark.parametrize(
    ("source", "length", "is_cut"),
    [
        (COLUMNS, 32, False),
        (COLUMNS, 33, True),
        (MATMUL.replace("M", "2"), 256, False),
        (MATMUL.replace("M", "2"), 257, True),
        (COLUMNS.replace("f32", "i32"), PRIME, False),
        (COLUMNS.replace("sum", "max"), PRIME, False),
    ],
)
def test_only_long_float_sums_are_cut(source, length, is_cut):
    nest = compiler.loop_nest(parse(source, {"K": length, "N": 3}), "naive", host_machine(), 1)
    assert ("block" in nest) == is_cut


def test_cumsum_does_not_drift():
    source = definition("X: f32[K]", "Y: f32[K]; Y = extern.cumsum(X)")
    x = np.full(PRIME, 0.7, "f4")
    assert roundings(kernel_for(source, {"K": PRIME}, "naive")(x), np.cumsum(x, dtype="f8")) <= 1


def test_sums_on_an_emulated_gpu(tmp_path):
    """In another process, since each can load only one stand-in for the driver."""
    require("g++")
    require_module("cuda")
    script = f"from tests.compiler.lower.test_long_sums import check_on_gpu; check_on_gpu({str(tmp_path)!r})"
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


def check_on_gpu(folder):
    def emulated(source, params, schedule):
        code = compiler.generate(parse(source, params), schedule, GPUS["sm_90"], 1)
        return tilewright.load(emulated_bundle(code, schedule, KernelTask(source, params, "cuda"), Path(folder)))

    for length, columns, schedule in (
        (PRIME, 2, [split(251), step("bind", "Y", "k.i", to="thread.x")]),  # a team that cannot shuffle
        (300, 13_000, [K_OUTSIDE]),  # more totals than a block's memory holds
    ):
        kernel = emulated(COLUMNS, {"K": length, "N": columns}, schedule)
        for value in FLAT_VALUES:
            x = np.full((length, columns), value, "f4")
            assert roundings(kernel(x), x.sum(0, "f8")) <= SUM_ROUNDINGS

    # Several buffers still save a barrier in a loop that is cut. A pipeline has one more, after the loop.
    task, _, pipelined, _ = designed("product", GPUS["sm_90"])
    params = task.params | {"K": 1021}
    for schedule, barriers in (pipelined, 2), ([each for each in pipelined if each["op"] != "pipeline"], 1):
        kernel = emulated(MATMUL, params, schedule)
        assert "block0" in kernel.source and kernel.source.count("__syncthreads();") == barriers
        assert_matches_reference(parse(MATMUL, params), schedule, kernel)
