"""Kernels for other processors are checked as strictly as this one's, and never given a time."""

from dataclasses import replace

import pytest

import compiler
from compiler.machine import AVX2, FLEET, NEON
from tests.scheduling import MATMUL, definition
from tests.tools import require
from tilewright.bundle import Bundle
from tilewright.processor import architecture
from tuner.measure import foreign
from tuner.processes.stopping import never
from tuner.records import UNTIMED, Candidate, KernelTask, TrialState
from tuner.targets.cpu.bench import CpuBench
from tuner.targets.cpu.harness import CpuHarness

OTHER = NEON if architecture() == "x86_64" else AVX2
DOUBLING = KernelTask(definition("A: f32[40]", "Y[i:40] = A[i] * 2", "Y"))


@pytest.fixture(scope="module")
def bench():
    require(f"qemu-{OTHER.architecture}")
    with CpuBench() as opened:
        yield opened


def candidate(task, machine, schedule="injective", old="", new=""):
    steps = compiler.resolve_schedule(task.program(), schedule)
    code = compiler.generate(task.program(), steps, machine, task.threads)
    assert old in code.source
    return Candidate(steps, replace(code, source=code.source.replace(old, new) if old else code.source))


def measured(bench, task, *arguments):
    [(_, result)] = bench.measure(task, [candidate(task, *arguments)], None, never)
    return result


@pytest.mark.parametrize(
    "task",
    [
        KernelTask(MATMUL, {"M": {"min": 1, "max": 9}, "K": 7, "N": 21}, threads=2),
        KernelTask(definition("A: f64[9], B: f64[9]", "Y[i:9] = abs(A[i]) ** B[i]", "Y")),
        KernelTask(
            "def f(X: f16[1, 9, 5, 33]):\n    Y[n:1, j:1485] = X[n, j // 165, j // 33 % 5, j % 33]\n"
            '    layout(X, "nhwc-8h2w32c2w-2d")\n    layout(Y, "nc-1024-2d")\n    return Y'
        ),
    ],
    ids=["a range", "libm", "tables of pointers"],
)
def test_a_right_kernel_passes_under_the_emulator_and_has_no_time(bench, task):
    result = measured(bench, task, OTHER)
    assert (result.state, result.cost, result.error) == (TrialState.succeeded, UNTIMED, None)
    assert Bundle.read(result.bundle).manifest.fields["checked"] == "run under an emulator"


@pytest.mark.parametrize(
    ("old", "new", "state"),
    [
        ("2.0f", "3.0f", TrialState.wrong),
        ("< 40;", "< 39;", TrialState.wrong),
        ("Y_[Y_i_] =", "(void)((volatile float *)A_)[Y_i_ + 1]; Y_[Y_i_] =", TrialState.crashed),
        ("Y_[Y_i_] =", "Y_[-1] = Y_[Y_i_] =", TrialState.wrong),
        ("Y_[Y_i_] =", "((float *)A_)[0] = Y_[Y_i_] =", TrialState.crashed),
    ],
)
@pytest.mark.parametrize("machine", [OTHER, FLEET["apple"]], ids=["emulated", "another system"])
def test_planted_faults_are_caught(bench, machine, old, new, state):
    assert measured(bench, DOUBLING, machine, "naive", old, new).state == state


def test_code_that_nothing_can_run_is_checked_through_its_source_and_says_so(bench, tmp_path, monkeypatch):
    right, wrong = (measured(bench, DOUBLING, OTHER), candidate(DOUBLING, OTHER, "injective", "2.0f", "3.0f"))
    monkeypatch.setattr(foreign, "can_emulate", lambda *_: False)
    harness, bundle = CpuHarness(DOUBLING, tmp_path), Bundle.read(right.bundle)
    result = harness.trial(right.bundle, 0, None)
    assert (result.cost, result.findings) == (UNTIMED, {"checked": "never run"})
    faulty = Bundle.of(bundle.manifest.fields, bundle.files | {"kernel.c": wrong.code.source.encode()})
    assert harness.trial(faulty.to_bytes(), 0, None).state == TrialState.wrong
