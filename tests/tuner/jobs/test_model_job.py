"""A model's job keeps a change only if the whole model gains. The bench is real, but the test decides its times."""

from contextlib import closing
from dataclasses import replace

import numpy as np
import pytest

import tilewright
from compiler.onnx import import_model, read_model
from tests.compiler.onnx.building import bundled, by_onnx_runtime, written
from tests.tuner.model_check.test_check import model_task
from tilewright.bundle import Bundle
from tuner.jobs.budget import parts_of
from tuner.jobs.first_choices import first_choices
from tuner.jobs.kernel import kernel_key
from tuner.jobs.kernel_tasks import kernel_tasks
from tuner.jobs.model import run_model_job
from tuner.processes.stopping import never
from tuner.records import Cost, History, ModelTask, Plan, Task
from tuner.targets.cpu.bench import CpuBench


@pytest.fixture(scope="module")
def bench(tmp_path_factory):
    with closing(CpuBench(folder=tmp_path_factory.mktemp("home"))) as bench:
        yield bench


def two_layers():
    text = "net (float[256, 8] x) => (float[256, 8] y) { a = MatMul(x, up)  b = Relu(a)  y = MatMul(b, down) }"
    return written(text, up=(8, 128), down=(128, 8))


def with_alternatives(model):
    return import_model(read_model(model.SerializeToString()), {}, "net", with_alternatives=True)


class Ledger:
    def __init__(self):
        self.stored, self.count = {}, 0

    def use(self, kernels):
        self.sources = [kernel.source for kernel in kernels]

    def history(self, part):
        return History()

    def best(self, part):
        return self.stored[self.sources[part]]

    def store(self, part, found, beat_incumbent):
        self.count += 1
        self.stored[self.sources[part]] = self.count, found

    def on_progress(self, parts):
        self.parts = list(parts)

    def on_trial(self, *_):
        pass

    def on_linked(self, model):
        pass

    def cancelled(self):
        return False


class Rigged:
    """Alone, each kernel is faster than all before it. In a race, the newer model takes `ratio` times as long."""

    def __init__(self, bench, ratio):
        self.device, self.width, self.prepare = bench.device, bench.width, bench.prepare
        self._bench, self._ratio, self._costs, self.models = bench, ratio, {}, []

    def measure(self, task, candidates, to_beat, stop):
        for position, result in self._bench.measure(task, candidates, None, stop):
            if isinstance(task, ModelTask):
                self.models.append(result.bundle)
            else:
                result = replace(result, cost=self._costs.setdefault(result.bundle, Cost(1 / (100 + len(self._costs)))))
            yield position, result

    def compare(self, task, bundles, seconds, stop):
        if not isinstance(task, ModelTask):
            return [self._costs[bundle] for bundle in bundles]
        counts = (len(Bundle.read(bundle).manifest.fields["kernels"]) for bundle in bundles)
        return [Cost(time, parts=(time / n,) * n) for time, n in zip((1, self._ratio), counts, strict=True)]


@pytest.mark.parametrize(("ratio", "calls"), [(0.9, 1), (1.1, 2)])
def test_new_schedules_and_fusions_are_kept_only_if_the_model_gains(bench, tmp_path, monkeypatch, ratio, calls):
    monkeypatch.setattr("tuner.jobs.model._TRIALS_FOR_RESTRUCTURING", 1)
    network, rigged, ledger = with_alternatives(two_layers()), Rigged(bench, ratio), Ledger()
    task = model_task(two_layers(), network, tmp_path / "files")
    outcome = run_model_job(task, network, Plan(3, None), rigged, ledger, parts_of(network.taking()))
    assert len(rigged.models) > 2 and outcome.best.bundle == rigged.models[-1 if ratio < 1 else 0]
    manifest = Bundle.read(outcome.best.bundle).manifest
    assert len(manifest.fields["calls"]) == calls == manifest.definition.count("def ")
    assert [part.name for part in ledger.parts] == [kernel["name"] for kernel in manifest.fields["kernels"]]


def test_every_alternative_computes_the_same():
    text = """net (float[1, 3, 120, 120] x) => (float[1, 4, 900] y) {
        a = Conv<pads = [1, 1, 1, 1]>(x, first)  b = Relu(a)  c = Conv<pads = [1, 1, 1, 1], group = 4>(b, depthwise)
        d = Reshape(c, rows)  q = MatMul(d, wq)  k = MatMul(d, wk)  t = Transpose<perm = [0, 2, 1]>(k)
        s = MatMul(q, t)  p = Softmax(s)  y = MatMul(left, p)
    }"""
    shapes = {"first": (4, 3, 3, 3), "depthwise": (4, 1, 3, 3), "wq": (64, 40), "wk": (64, 40), "left": (4, 900)}
    model = written(text, **shapes, rows=[1, 900, 64])
    network, feeds = with_alternatives(model), {"x": np.random.default_rng(0).standard_normal((1, 3, 120, 120), "f4")}
    assert {None in alternative.values() for alternative in network.alternatives} == {True, False}
    for alternative in network.alternatives:
        result = tilewright.load(bundled(network.taking([alternative])))(feeds)["y"]
        np.testing.assert_allclose(result, by_onnx_runtime(model, feeds)[0], rtol=1e-3, atol=1e-3)


def test_kernels_of_a_large_model_are_timed_with_cold_weights_under_keys_of_their_own(bench):
    machine = replace(bench.device.machine, l2_bytes=256 << 10, l3_bytes=2 << 20)
    text = "net (float[2, 512] x) => (float[2, 4] y) { a = MatMul(x, u)  b = MatMul(a, v)  y = MatMul(b, w) }"
    network, device = with_alternatives(written(text, u=(512, 400), v=(400, 512), w=(512, 4))), bench.device
    cold, warm = (kernel_tasks(Task(""), network, each) for each in (replace(device, machine=machine), None))
    assert [task.weights_level for task in cold] == [3, 3, 0]
    assert [kernel_key(a, device) == kernel_key(b, device) for a, b in zip(cold, warm, strict=True)] == [0, 0, 1]
    candidate = next(first_choices(cold[0], device, 0, [])).candidate
    assert any(step["op"] == "prefetch" for step in candidate.schedule)
    [(_, result)] = bench.measure(cold[0], [candidate], None, never)
    assert result.cost.value > 0
