"""A job's decisions, on a bench whose costs are scripted; and one job on the real bench."""

import json
import zlib
from dataclasses import replace

import numpy as np
import pytest

import tilewright
from compiler.errors import ScheduleError
from compiler.machine import AVX2
from tests.scheduling import MATMUL, definition, imagined_device, library, step, tiled_matmul
from tuner.jobs import searching
from tuner.jobs.kernel import kernel_key, run_job
from tuner.records import Built, Cost, History, KernelTask, Measurement, Plan, TrialState
from tuner.targets.cpu.bench import CpuBench

TASK = KernelTask(MATMUL, {"M": 48, "K": 40, "N": 64}, threads=2)
RENAMED = replace(
    TASK, source=definition("x: f32[M, K], w: f32[K, N]", "y[r:M, c:N] = sum[t:K](x[r, t] * w[t, c])", "y")
)


class ScriptedBench:
    """A bundle is its schedule as JSON. The clock moves a second for each measurement."""

    device, width = imagined_device(AVX2), 1

    def __init__(self, cost=None):
        self.cost = cost or (lambda text: 9.0 if b"injective" in text else 1 + zlib.crc32(text) % 1000 / 1000)
        self.measured, self.compared = [], []

    def measure(self, task, candidates, to_beat, stop):
        for position, candidate in enumerate(candidates):
            if not stop():
                self.measured.append(bundle := json.dumps(candidate.schedule).encode())
                cost = self.cost(bundle)
                failure = Measurement(TrialState.wrong, error="C[0, 0] is off")
                yield position, Measurement(TrialState.succeeded, Cost(cost), bundle) if cost else failure

    def compare(self, task, bundles, seconds, stop):
        self.compared += bundles
        return [Cost(self.cost(bundle)) for bundle in bundles]


class Log:
    def __init__(self, cancel_after=None):
        self.trials, self.bests, self.baseline, self.cancel_after = [], [], None, cancel_after

    def on_baseline(self, cost, built):
        self.baseline = cost

    def on_trial(self, trial, built):
        self.trials.append(trial)
        self.bests += [built] if built else []

    def cancelled(self):
        return len(self.trials) == self.cancel_after


def run(plan, bench=None, task=TASK, log=None, **history):
    log = log or Log()
    return run_job(task, plan, bench or ScriptedBench(), History(**history), log), log


def test_trials_are_a_ceiling_and_the_best_of_them_wins():
    outcome, log = run(Plan(trials=7, seconds=None))
    assert (outcome.stopped, len(log.trials), outcome.baseline) == ("trials", 7, Cost(9.0))
    assert (
        outcome.best.cost
        == min((trial.cost for trial in log.trials), key=lambda cost: cost.value)
        == log.bests[-1].cost
    )


def test_seconds_are_a_ceiling_that_counts_time_used_before_a_restart(monkeypatch):
    bench = ScriptedBench()
    monkeypatch.setattr(searching, "monotonic", lambda: len(bench.measured))
    outcome, log = run(Plan(trials=None, seconds=10), bench, seconds_used=4)
    # The baseline takes one of the six seconds left, and a trial starts only if it can end before the final's share.
    assert (outcome.stopped, len(log.trials)) == ("seconds", 4)


def test_a_budget_that_the_baseline_uses_up_still_tries_the_first_choice():
    outcome, log = run(Plan(trials=None, seconds=1e-9))
    assert len(log.trials) == 1 and outcome.best.cost.value < outcome.baseline.value


def test_no_trials_means_no_search_and_no_baseline():
    bench = ScriptedBench()
    outcome, log = run(Plan(trials=0), bench)
    assert (len(bench.measured), log.trials, outcome.baseline) == (1, [], None) and outcome.best


def test_a_given_schedule_is_the_only_one_measured():
    outcome, log = run(Plan(schedule=tiled_matmul()))
    assert [trial.schedule for trial in log.trials] == [outcome.best.schedule] == [tiled_matmul()]


def test_a_given_rewrite_is_refused_when_rewrites_are_off():
    task = KernelTask(*library("conv2d", R=3, S=3, T=1), rewrites=False)
    with pytest.raises(ScheduleError, match="rewrites are off"):
        run(Plan(schedule=[step("rewrite", "Y", rule="winograd2")]), task=task)


def test_failures_are_recorded_and_the_baseline_stands():
    outcome, log = run(Plan(trials=3), ScriptedBench(lambda text: 9.0 if b"injective" in text else None))
    assert [trial.state for trial in log.trials] == [TrialState.wrong] * 3
    assert outcome.best.cost == outcome.baseline == Cost(9.0)


def test_a_job_with_no_right_kernel_says_why():
    outcome, _ = run(Plan(trials=2), ScriptedBench(lambda text: None))
    assert outcome.best is None and "C[0, 0] is off" in outcome.error


def test_a_further_job_under_other_names_never_measures_a_source_twice():
    assert kernel_key(TASK, ScriptedBench.device) == kernel_key(RENAMED, ScriptedBench.device)
    _, first = run(Plan(trials=6))
    _, again = run(Plan(trials=2), task=RENAMED)
    _, further = run(Plan(trials=6), task=RENAMED, earlier=first.trials)
    assert again.trials[0].source_digest == first.trials[0].source_digest
    assert len({trial.source_digest for trial in first.trials + further.trials}) == 12


def test_the_key_tells_threads_rewrites_and_devices_apart():
    tasks = (TASK, replace(TASK, threads=1), replace(TASK, rewrites=False))
    devices = (ScriptedBench.device, replace(ScriptedBench.device, kind="other"))
    assert len({kernel_key(task, device) for task in tasks for device in devices}) == 6


def test_a_resumed_job_keeps_to_its_budget_and_its_best():
    whole, first = run(Plan(trials=6))
    outcome, second = run(Plan(trials=6), own=first.trials)
    assert (second.trials, outcome.best) == ([], whole.best)


@pytest.mark.parametrize(("recorded", "now", "replaced"), [(0.1, 5.0, True), (5.0, 0.1, False)])
def test_a_stored_best_is_judged_by_a_head_to_head_and_not_by_its_record(recorded, now, replaced):
    bench = ScriptedBench(lambda text: now if text == b"stored" else 1.0)
    outcome, _ = run(Plan(trials=2), bench, incumbent=Built([], Cost(recorded), b"stored"))
    assert b"stored" in bench.compared and outcome.beat_incumbent is replaced


def test_cancelling_keeps_the_best_so_far():
    outcome, log = run(Plan(trials=50), log=Log(cancel_after=3))
    assert (outcome.stopped, len(log.trials), outcome.best) == ("cancelled", 3, log.bests[-1])


def test_a_small_space_is_exhausted():
    outcome, log = run(Plan(trials=500), task=KernelTask(definition("X: f32[20]", "Y[i:20] = -X[i]")))
    assert outcome.stopped == "exhausted" and len(log.trials) < 10


def test_a_real_job_gives_a_right_kernel():
    with CpuBench() as bench:
        outcome, log = run(Plan(trials=4, seconds=None), bench)
    assert [trial.state for trial in log.trials] == [TrialState.succeeded] * 4
    a, b = np.random.default_rng(0).standard_normal((48, 40), np.float32), np.eye(40, 64, dtype=np.float32)
    np.testing.assert_array_equal(tilewright.load(outcome.best.bundle)(a, b), a @ b)
