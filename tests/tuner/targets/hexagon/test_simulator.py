"""Counting packets, catching faults, and the calling convention."""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import compiler
import tilewright
from compiler.frontend import parse
from compiler.frontend.layouts import NAMED
from compiler.machine import HEXAGON
from tests.scheduling import definition, step
from tests.tuner.targets.hexagon.building import kernel_of
from tuner.records import Candidate, KernelTask, TrialState
from tuner.targets.hexagon import limits
from tuner.targets.table import find_devices

EXAMPLE = Path(__file__).parents[4] / "examples/hexagon/batch_flatten"
LOOP = definition("X: i32[2]", "Y[()] = sum[k:N, r:1000](X[0] * i32(r) ^ i32(k))")


def count(n, **options):
    return kernel_of(LOOP, N=n).simulator.run([np.array([3, 5], "i4")], **options).packets


def test_counts_are_exact_through_a_wrap_and_through_the_timers_ticks():
    each = count(11) - count(10)
    assert each > 1000 and count(10, counter=2**32 - 100) == count(10)
    assert abs(count(60_000) - count(10) - 59_990 * each) <= 2  # a larger constant may take a packet to load


@pytest.mark.parametrize(
    ("fault", "state", "message"),
    [
        ("Y_[37] = 0;", TrialState.wrong, "it wrote outside Y"),
        ("((i32 *)X_)[3] = 12345;", TrialState.wrong, "it wrote to X"),
        ("Y_[36] = 0;", TrialState.wrong, "Y[36] is 0"),
        ("(void)((volatile i32 *)X_)[64];", TrialState.crashed, "Segmentation fault"),
        ('for (;;) __asm__ volatile("");', TrialState.timed_out, "time limit"),
    ],
)
def test_a_planted_fault_costs_one_trial(bench, fault, state, message):
    task = KernelTask(definition("X: i32[37]", "Y[i:37] = X[i] | 1"), target="hexagon-sim")
    right = compiler.generate(parse(task.source, {}), [], HEXAGON, 1)
    planted = replace(right, source=right.source.replace("  }\n}\n\nvoid", f"  }}\n{fault}\n}}\n\nvoid"))
    results = [r for _, r in bench.measure(task, [Candidate([], planted), Candidate([], right)], 100, lambda: False)]
    assert [result.state for result in results] == [state, TrialState.succeeded] and message in results[0].error
    assert bench.compare(task, [results[1].bundle], 0, lambda: False) == [results[1].cost]


@pytest.mark.parametrize("layout", [*NAMED, "lambda n, h, w, c: ((c // 32, n), (w, h, c % 32))"])
def test_blocks_are_scattered_and_need_not_divide_the_axes(layout):
    shape, axes = ((2, 2100), "n, c") if layout.startswith("nc") else ((2, 9, 5, 70), "n, h, w, c")
    ranges = ", ".join(f"{axis}:{size}" for axis, size in zip(axes.split(", "), shape, strict=True))
    given = layout if layout.startswith("lambda") else repr(layout)
    stages = f"Y[{ranges}] = max(X[{axes}], 7); layout(X, {given}); layout(Y, {given})"
    steps = [step("split", "Y", "c", factor=32), step("vectorize", "Y", "c.i")]
    kernel = kernel_of(definition(f"X: u8{list(shape)}", stages), steps)
    x = np.random.default_rng(0).integers(0, 256, shape, np.uint8)
    np.testing.assert_array_equal(kernel(x), np.maximum(x, 7))
    assert kernel.simulator.run([kernel.simulator.inputs[0].to_physical(x)], at_end=True).damage is None


def test_the_example_schedule_moves_a_vector_in_nearly_every_packet():
    kernel = kernel_of(EXAMPLE.with_suffix(".tw").read_text(), json.loads(EXAMPLE.with_suffix(".json").read_text()))
    x = np.random.default_rng(0).standard_normal((2, 4, 8, 1024)).astype("f2")
    np.testing.assert_array_equal(kernel(x), x.reshape(2, -1))
    assert kernel.simulator.run([kernel.simulator.inputs[0].to_physical(x)]).packets < 1.25 * x.nbytes / 128


def test_a_kernel_binds_constants_and_checks_its_arguments():
    kernel = kernel_of(definition("W: const[i8[3]], X: i8[3]", "Y[i:3] = X[i] * W[2 - i]"))
    bound, out = kernel.bind(W=np.array([1, 2, 3], "i1")), np.zeros(6, "i4")
    bound(np.array([4, 0, 5, 0, 6], "i1")[::2], out=out[::2])
    assert out.tolist() == [12, 0, 10, 0, 6, 0]
    with pytest.raises(ValueError, match="shape"):
        bound(np.zeros(4, "i1"))


def test_without_qemu_everything_says_what_to_install(monkeypatch, tmp_path):
    kernel_of(LOOP, N=1).save(tmp_path / "kernel.zip")
    monkeypatch.setenv("PATH", str(tmp_path))
    assert "apt install qemu-user" in find_devices(["hexagon-sim"], None)[1]["hexagon-sim"]
    with pytest.raises(tilewright.BundleError, match="apt install qemu-user"):
        tilewright.load(tmp_path / "kernel.zip")


def test_padding_counts_towards_the_limit_on_bytes():
    source = definition("X: u8[200000, 1]", 'Y[n:200000, c:1] = X[n, c]; layout(Y, "nc-2048-2d")')
    assert "limit" in limits.why_too_large(parse(source, {}))
