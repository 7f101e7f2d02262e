"""Searches on a stand-in bench of 2, 16 and 64 cores with a scripted clock, and the kernels chosen for 64 threads."""

import json
import re
import zlib
from dataclasses import replace

import pytest

from compiler.machine import AVX512
from tests.scheduling import MATMUL, definition, imagined_device, library
from tests.tuner.jobs.test_kernel import Log
from tuner.jobs import searching
from tuner.jobs.first_choices import first_choices
from tuner.jobs.kernel import run_job
from tuner.records import Cost, History, KernelTask, Measurement, Plan, TrialState
from tuner.search import Search

MAKING, BUILDING, TIMING, RANKING = 0.025, 0.12, 0.025, 0.1


class ManyCores:
    """Builds run side by side, and all end before the first timing."""

    def __init__(self, cores, monkeypatch, cost=lambda text: 1 + zlib.crc32(text) % 1000 / 1000):
        self.device, self.width, self.cost = replace(imagined_device(AVX512), cores=cores), cores, cost
        self.now, self.batches, self.ranked_while_building, self._free_at = 0.0, [], 0, [0.0]
        offspring = Search._offspring

        def slow_offspring(search, parents):
            self.ranked_while_building += max(self._free_at) > self.now
            self.now += RANKING
            return offspring(search, parents)

        monkeypatch.setattr(searching, "monotonic", lambda: self.now)
        monkeypatch.setattr(Search, "_offspring", slow_offspring)

    def measure(self, task, candidates, to_beat, stop):
        self._free_at, built = [self.now] * self.width, []
        for candidate in candidates:
            self.now += MAKING
            self._free_at = sorted([max(self._free_at[0], self.now) + BUILDING, *self._free_at[1:]])
            built.append(json.dumps(candidate.schedule).encode())
        self.now = max(self.now, *self._free_at)
        self.batches.append(len(built))
        for position, bundle in enumerate(built):
            if not stop():
                self.now += TIMING
                yield position, Measurement(TrialState.succeeded, Cost(self.cost(bundle)), bundle)

    def compare(self, task, bundles, seconds, stop):
        return [Cost(self.cost(bundle)) for bundle in bundles]


def search(bench, seconds):
    task, log = KernelTask(MATMUL, {"M": 256, "K": 256, "N": 256}, threads=bench.width), Log()
    return run_job(task, Plan(None, seconds), bench, History(), log), log.trials


def test_many_cores_time_more_trials_than_two_and_little_that_is_built_goes_untimed(monkeypatch):
    counts = []
    for cores in 2, 16, 64:
        with monkeypatch.context() as patch:
            _, trials = search(bench := ManyCores(cores, patch), 2)
        assert bench.now <= 2 and sum(bench.batches) - len(trials) <= 3 and len(bench.batches) >= 4
        counts.append(len(trials))
    assert 12 <= counts[0] < min(counts[1:])


def test_one_large_batch_without_a_gain_is_not_convergence(monkeypatch):
    outcome, trials = search(bench := ManyCores(64, monkeypatch, cost=lambda text: 1.0), None)
    assert outcome.stopped == "converged" and len(bench.batches) >= 8 and len(trials) >= 100
    assert bench.ranked_while_building > 0


def tasks_of(source, params):
    task, device = KernelTask(source, params, threads=64), replace(imagined_device(AVX512), cores=64)
    code = next(first_choices(task, device, 0, [])).candidate.code
    return max(map(int, re.findall(r"tw_share shares\[(\d+)\]", code.source)), default=1)


SUM = definition("A: f32[N]", "Y[()] = sum[i:N](A[i] * A[i])", "Y")
ADD = definition("A: f32[B, N], C: f32[B, N]", "Y[b:B, i:N] = A[b, i] + C[b, i]", "Y")


@pytest.mark.parametrize(
    ("source", "params"),
    [(MATMUL, {"M": 64, "K": 64, "N": 64}), (SUM, {"N": 1 << 16}), (ADD, {"B": 256, "N": 64})],
    ids=["product", "sum", "addition"],
)
def test_a_small_kernel_leaves_most_threads_alone(source, params):
    assert tasks_of(source, params) <= 16


@pytest.mark.parametrize(
    ("source", "params"),
    [
        (MATMUL, {"M": 1024, "K": 1024, "N": 1024}),
        (MATMUL, {"M": 1, "K": 4096, "N": 16384}),
        (SUM, {"N": 1 << 25}),
        (ADD, {"B": 3, "N": 1 << 23}),
        library("conv2d", N=8),
    ],
    ids=["product", "one row", "sum", "addition", "convolution"],
)
def test_a_large_kernel_offers_tasks_to_nearly_all(source, params):
    assert tasks_of(source, params) >= 48
