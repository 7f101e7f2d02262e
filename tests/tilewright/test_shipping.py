"""Bundles from the real compiler, used as their recipients would use them."""

import io
import os
import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np
import pytest

import compiler
import tilewright
from compiler.codegen import feature_flags
from compiler.frontend import parse
from compiler.machine import MACHINES, NEON
from tests.tools import require
from tilewright.bundle import Bundle
from tilewright.processor import architecture
from tuner.building.packaging import build_bundle
from tuner.records import KernelTask
from tuner.targets.cpu.host import host_machine

STORED = Path(__file__).parents[1] / "formats" / "bundle-1.zip"

PRODUCT = """def op(A: f32[8, 5], B: const[f32[5, 19]]):
    Twice[k:5, j:19] = 2 * B[k, j]
    C[i:8, j:19] = sum[k:5](A[i, k] * Twice[k, j])
    return C"""
SHARES = """def op(X: f32[8, 19]):
    total[i:8] = sum[j:19](X[i, j])
    Y[i:8, j:19] = X[i, j] / total[i]
    return Y"""

PROGRAM = """
#include <stdio.h>
#include <stdlib.h>
#include "first/kernel.h"
#include "second/kernel.h"
#include "first/runtime/tilewright_runtime.h"
#include "second/runtime/tilewright_runtime.h"

static int loops;
static void own_pool(tw_task task, void *closure, int64_t tasks) {
    for (loops++; tasks > 0;) task(closure, --tasks);
}
static void *room(size_t bytes) { return aligned_alloc(64, bytes / 64 * 64 + 64); }

int main(void) {
    static float a[ONE_ARG0_ELEMENTS], b[ONE_ARG1_ELEMENTS], c[ONE_ARG2_ELEMENTS], y[TWO_ARG1_ELEMENTS];
    for (int i = 0; i < 8 * 5; i++) a[i] = i;
    for (int i = 0; i < 5 * 19; i++) b[i] = i;
    const void *consts[] = {b};
    void *packed = room(ONE_PACKED_BYTES), *first[] = {a, b, c}, *second[] = {c, y};
    one_prepare(consts, packed);
    tw_parallel_for pools[] = {tw_pool_run, own_pool, 0};
    for (int p = 0; p < 3; p++) {
        one_run(first, packed, room(ONE_WORKSPACE_BYTES), pools[p]);
        two_run(second, room(TWO_PACKED_BYTES), room(TWO_WORKSPACE_BYTES), pools[p]);
        for (int i = 0; i < 8 * 19; i++) printf("%.9g ", y[i]), y[i] = c[i] = 0;
    }
    return loops < 2;
}
"""


def bundle_of(source, machine=None):
    machine, program = machine or host_machine(), parse(source, {})
    steps = [{"op": "injective", "stage": program.outputs[0]}]  # earlier stages stay in `packed` or the workspace
    return build_bundle(compiler.generate(program, steps, machine, 2), steps, KernelTask(source, threads=2), machine)


@pytest.mark.parametrize(("driver", "main"), [("gcc", "main.c"), ("g++", "main.cpp")])
def test_two_bundles_build_into_one_program_without_python(tmp_path, driver, main):
    program = PROGRAM
    for folder, source, alias in ("first", PRODUCT, "one"), ("second", SHARES, "two"):
        bundle = bundle_of(source)
        zipfile.ZipFile(io.BytesIO(bundle)).extractall(tmp_path / folder)
        symbol = Bundle.read(bundle).manifest.symbol
        program = program.replace(f"{alias}_", f"{symbol}_").replace(f"{alias.upper()}_", f"{symbol.upper()}_")
    (tmp_path / main).write_text(program)

    def run(*command):
        return subprocess.check_output(command, cwd=tmp_path, text=True, timeout=60)

    for folder in "first", "second":
        run(require("gcc"), "-O2", *feature_flags(host_machine()), "-c", f"{folder}/kernel.c", "-o", f"{folder}.o")
    runtime = "first/runtime/tilewright_runtime.c"
    run(require(driver), "-Wall", "-Werror", main, runtime, "first.o", "second.o", "-pthread", "-lm", "-o", "main")

    product = np.arange(40.0).reshape(8, 5) @ np.arange(95.0).reshape(5, 19)
    results = np.array(run("./main").split(), float).reshape(3, 8, 19)
    np.testing.assert_allclose(results, [product / product.sum(1, keepdims=True)] * 3, rtol=1e-5)


def test_a_named_layout_takes_and_returns_logical_arrays():
    source = """def op(X: f16[1, 9, 5, 33]):
    Y[n:1, j:9 * 5 * 33] = X[n, j // 165, j // 33 % 5, j % 33]
    layout(X, "nhwc-8h2w32c2w-2d")
    layout(Y, "nc-1024-2d")
    return Y"""
    x = np.arange(9 * 5 * 33).astype("f2").reshape(1, 9, 5, 33)
    np.testing.assert_array_equal(tilewright.load(bundle_of(source))(x), x.reshape(1, -1), strict=True)


def test_a_bundle_for_another_architecture_is_refused():
    foreign = NEON if architecture() == "x86_64" else MACHINES["avx2"]
    with pytest.raises(tilewright.BundleError, match=f"built for {foreign.architecture}.*tilewright rebuild"):
        tilewright.load(bundle_of(SHARES, foreign))


def test_a_stored_bundle_of_format_1_is_still_read_whole():
    stored = Bundle.read(STORED)
    assert (stored.manifest.fields["format"], stored.manifest.definition) == (1, PRODUCT)
    assert stored.manifest.packed_bytes >= 5 * 19 * 4
    assert stored.manifest.symbol.encode() in stored.file("header")
    assert compiler.resolve_schedule(parse(PRODUCT, {}), stored.schedule) == stored.schedule


@pytest.mark.skipif((architecture(), sys.platform) != ("x86_64", "linux"), reason="it was built for x86-64 Linux")
def test_a_stored_bundle_still_runs_and_its_runtime_serves_new_ones(tmp_path):
    (tmp_path / "new.zip").write_bytes(bundle_of(PRODUCT))
    script = """
import sys, numpy as np, tilewright
a, b = np.arange(40, dtype="f4").reshape(8, 5), np.arange(95, dtype="f4").reshape(5, 19)
for kernel in map(tilewright.load, sys.argv[1:]):
    assert (kernel(a, b) == 2 * a @ b).all() and (kernel.bind(B=b)(a[::-1]) == 2 * a[::-1] @ b).all()
"""
    environment = os.environ | {"PYTHONPATH": str(Path(tilewright.__file__).parents[1])}
    subprocess.run([sys.executable, "-P", "-c", script, STORED, tmp_path / "new.zip"], check=True, env=environment)
