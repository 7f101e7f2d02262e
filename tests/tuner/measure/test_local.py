import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import numpy as np
import psutil
import pytest

import tilewright
from compiler.library import operators
from tests.tuner.measure.planted import (
    DOUBLE,
    HANG,
    candidate,
    edited,
    eventually,
    followed_by,
    hanging,
    is_gone,
    never,
    results,
    with_temporary_folder,
)
from tuner.measure import UncheckableError
from tuner.measure.processor_lock import processor_lock
from tuner.records import KernelTask, TrialState
from tuner.targets.cpu.bench import CpuBench

MATMUL = KernelTask(operators()["matmul"].source, {"M": 13, "K": 229, "N": 31})
NORM = KernelTask(operators()["norm"].source, {"M": 1, "N": 1_000_003})
STAGED = KernelTask(
    """def staged(X: f32[40], W: const[f32[40]]):
    P[i:40] = 3 * W[i]
    T[i:40] = X[i] * P[i]
    Y[i:40] = T[i] + T[39 - i]
    return Y"""
)
BLOCKED = KernelTask(
    """def blocked(X: bf16[3, 20]):
    Y[i:3, j:20] = X[i, 19 - j]
    layout(X, lambda i, j: (j // 8, i, j % 8))
    layout(Y, lambda i, j: ((i, j // 8), (j % 8,)))
    return Y"""
)


@pytest.fixture(scope="module")
def bench():
    with CpuBench() as bench:
        yield bench


def test_right_kernels_are_timed_and_bundled(bench):
    tiled = [
        {"op": "set_layout", "tensor": "B", "layout": "lambda k, j: (j // 8, k, j % 8)"},
        {"op": "injective", "stage": "C"},
    ]
    task = replace(MATMUL, threads=2)
    a, b = np.ones((13, 229), "f4"), np.ones((229, 31), "f4")
    for found in results(bench, task, [candidate(task), candidate(task, tiled)]):
        assert found.state is TrialState.succeeded and found.cost.value > 0 and found.cost.spread >= 0
        assert (tilewright.load(found.bundle)(a, b) == 229).all()


@pytest.mark.parametrize(
    ("task", "pattern", "replacement", "message"),
    [
        (DOUBLE, "< 1003", "< 1000", "Y[1000] is nan"),
        (DOUBLE, "< 1003", "< 1004", "past the end of Y"),
        (MATMUL, "< 229", "< 228", "C[0, 0] is"),
        (MATMUL, r"(total\w*) = 0\.0f", r"\1 = C_[0]", "C[0, 0] is nan"),
        (NORM, ", 1000003LL", ", 1000002LL", "on small whole inputs"),
    ],
    ids=["dropped tail", "one past the end", "missing term", "missing initialisation", "one term in a million"],
)
def test_planted_miscompilations_are_caught(bench, task, pattern, replacement, message):
    right = candidate(task)
    good, bad = results(bench, task, [right, edited(right, pattern, replacement)])
    assert good.state is TrialState.succeeded
    assert (bad.state, bad.cost, bad.bundle) == (TrialState.wrong, None, None)
    assert message in bad.error


def test_every_way_to_fail_is_a_result_and_the_bench_goes_on(bench):
    right = candidate(STAGED)
    size = right.code.manifest["workspace_bytes"]
    faults = {
        f"((char *)workspace)[{size}] = 0;": ("wrong", "past the end of the workspace"),
        "((float *)args[2])[-1] = 0;": ("wrong", "4 bytes before the start of Y"),
        "((float *)args[0])[3] = 0;": ("crashed", "wrote to an input"),
        "*(volatile char *)packed = 0;": ("crashed", "SIG"),
        "(void)((volatile float *)args[0])[40];": ("crashed", "outside its buffers"),
        "if ((long)args[0] % 8) __builtin_trap();": ("crashed", "killed by SIG"),
        HANG: ("timed_out", "time limit"),
        "this is not C;": ("build_failed", "error"),
        "": ("succeeded", ""),
    }
    found = results(bench, STAGED, [followed_by(right, fault) for fault in faults], to_beat=1e-6)
    for measurement, (state, message) in zip(found, faults.values(), strict=True):
        assert measurement.state == state and message in (measurement.error or "")


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces the limit")
def test_memory_is_limited(bench):
    right = candidate(DOUBLE)
    greedy = followed_by(right, "void *malloc(unsigned long), *volatile got = malloc(64ul << 30); *(char *)got = 1;")
    huge = replace(right, code=replace(right.code, manifest=right.code.manifest | {"workspace_bytes": 1 << 50}))
    first, second = results(bench, DOUBLE, [greedy, huge])
    assert first.state is second.state is TrialState.crashed and "out of memory" in second.error


def test_blocks_of_a_table_are_guarded_apart(bench):
    right = candidate(BLOCKED)
    good, bad = results(bench, BLOCKED, [right, followed_by(right, "((short **)args[1])[4][8] = 0;")])
    assert good.state is TrialState.succeeded and "past the end of block 4 of Y" in bad.error


def test_winograd_gets_its_own_tolerance(bench):
    convolution = operators()["conv2d_bias_relu"]
    task = KernelTask(convolution.source, convolution.defaults | {"H": 9, "W": 10, "C": 3, "K": 5})
    fast = candidate(task, [{"op": "rewrite", "stage": "Z", "rule": "winograd4"}])
    off = followed_by(fast, "((float *)args[3])[77] += 0.05f;")
    found = results(bench, task, [fast, replace(fast, schedule=[]), off])
    assert [measurement.state for measurement in found] == ["succeeded", "wrong", "wrong"]


def test_a_task_that_cannot_be_checked_is_refused(bench):
    task = KernelTask("def f(X: f32[4]):\n    Y[i:4] = sqrt(-1 - abs(X[i]))\n    return Y")
    with pytest.raises(UncheckableError, match="each element of Y is NaN"):
        results(bench, task, [candidate(task)])


def test_compare_times_each_kernel_that_runs(bench):
    right = candidate(DOUBLE)
    sleepy = followed_by(right, "int usleep(unsigned); usleep(20000);")
    quick, slow = (found.bundle for found in results(bench, DOUBLE, [right, sleepy], to_beat=1e-6))
    costs = bench.compare(DOUBLE, [slow, b"no bundle", quick], 0.1, never)
    assert costs[0].value >= 0.02 > costs[2].value and costs[1] is None
    assert bench.compare(DOUBLE, [quick], 10, lambda: True) == [None]


def test_stop_ends_a_running_kernel_and_a_wait_for_the_device(bench, tmp_path):
    marker, right = tmp_path / "running", candidate(DOUBLE)
    assert not list(bench.measure(DOUBLE, [hanging(right, marker)], None, marker.exists))
    answers = iter([False] * 5)
    with processor_lock(never, exclusive=True):
        assert not list(bench.measure(DOUBLE, [right], None, lambda: next(answers, True)))
    assert results(bench, DOUBLE, [right])[0].state is TrialState.succeeded


def test_two_benches_never_run_kernels_at_once(bench, tmp_path):
    calls = "int mkdir(const char *, int), rmdir(const char *), usleep(unsigned);"
    held = tmp_path / "held"
    alone = followed_by(
        candidate(DOUBLE), f'{calls} if (mkdir("{held}", 0700)) __builtin_trap(); usleep(9000); rmdir("{held}");'
    )
    with CpuBench() as other, ThreadPoolExecutor() as pool:
        results(other, DOUBLE, [])
        for found in pool.map(lambda each: results(each, DOUBLE, [alone] * 3), (bench, other)):
            assert {measurement.state for measurement in found} == {TrialState.succeeded}


def test_a_killed_owner_leaves_no_process_and_no_file(tmp_path):
    marker, scratch = tmp_path / "running", tmp_path / "scratch"
    scratch.mkdir()
    script = f"""
from tests.tuner.measure.planted import *
from tuner.targets.cpu.bench import CpuBench
results(CpuBench(), DOUBLE, [hanging(candidate(DOUBLE), {str(marker)!r})])"""
    root = Path(__file__).parents[3]
    with subprocess.Popen([sys.executable, "-c", script], env=with_temporary_folder(scratch), cwd=root) as owner:
        try:
            eventually(marker.exists)
            children = psutil.Process(owner.pid).children(recursive=True)
        finally:
            owner.kill()
    assert children
    eventually(lambda: all(map(is_gone, children)), 5)
    assert {path.suffix for path in scratch.iterdir()} == {".gate", ".lock"}


def test_another_compiler_and_a_clean_close(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    before = set(psutil.Process().children())
    with CpuBench("no-such-compiler") as bench:
        [found] = results(bench, DOUBLE, [candidate(DOUBLE)])
    assert found.state is TrialState.build_failed and "no-such-compiler" in found.error
    assert set(psutil.Process().children()) <= before
    assert not any(path.is_dir() for path in tmp_path.iterdir())
