"""Ranges on the targets other than the CPU, under their simulators."""

import numpy as np
import pytest

import compiler
import tilewright
from compiler.errors import ScheduleError
from compiler.library import operators
from compiler.machine import EXAMPLES
from tests.tools import require
from tests.tuner.jobs.test_kernel import Log
from tuner.jobs.kernel import run_job
from tuner.records import History, KernelTask, Plan
from tuner.targets.table import open_bench

PRODUCT = """def product(X: u8[M, 40], W: const[i8[40, N]]):
    Y[i:M, j:N] = sum[k:40](X[i, k] * W[k, j])
    return Y"""


@pytest.mark.parametrize("target", ["opencl", "hexagon-sim"])
def test_a_job_gives_one_kernel_for_every_size(target, request):
    require("qemu-hexagon") if target == "hexagon-sim" else request.getfixturevalue("opencl_device")
    task, rng = (
        KernelTask(PRODUCT, {"M": {"min": 0, "max": 5}, "N": 32}, target),
        np.random.default_rng(0),
    )
    with open_bench(target) as bench:
        outcome = run_job(task, Plan(trials=3, seconds=None), bench, History(), log := Log())
    assert [trial.error for trial in log.trials] == [None] * 3
    kernel = tilewright.load(outcome.best.bundle)
    for rows in 5, 1, 0, 3:
        x, w = rng.integers(0, 256, (rows, 40), "u1"), rng.integers(-128, 128, (40, 32), "i1")
        np.testing.assert_array_equal(kernel(x, w), x.astype("i4") @ w, strict=True)


def test_a_gpu_has_one_schedule_for_all_sizes():
    program = KernelTask(operators()["softmax"].source, {"M": {"min": 1, "max": 9}, "N": 8}).program()
    steps = [{"op": "when", "sizes": {"M": [1, 2]}}, {"op": "when", "sizes": {}}]
    with pytest.raises(ScheduleError, match="one schedule serves all sizes"):
        compiler.generate(program, steps, EXAMPLES["opencl"], 1)
