"""The check of a whole model, on faults that no check of one kernel could see."""

from contextlib import closing
from dataclasses import replace

import numpy as np
import pytest

from compiler.network import Address
from compiler.onnx import OnnxModel
from tests.compiler.onnx.building import bundled, candidate_of, imported, written
from tests.compiler.onnx.samples import classifier
from tests.tilewright.test_model import X, Y
from tests.tuner.measure.planted import results
from tilewright import load
from tilewright.bundle import Bundle
from tuner.jobs.rebuild import rebuild
from tuner.measure import UncheckableError
from tuner.model_check.reference import Reference
from tuner.records import HashedFile, ModelTask, OnnxFiles, TrialState
from tuner.targets.cpu.bench import CpuBench


@pytest.fixture(scope="module")
def bench(tmp_path_factory):
    with closing(CpuBench(folder=tmp_path_factory.mktemp("home"))) as bench:
        yield bench


def model_task(model, network, folder, **params):
    folder.mkdir()
    (folder / "model.onnx").write_bytes(model.SerializeToString())
    (folder / "weights").write_bytes(b"".join(network.weight_chunks()))
    onnx, weights = OnnxFiles(HashedFile.of(folder / "model.onnx")), HashedFile.of(folder / "weights")
    return ModelTask(network.text(), params, threads=2, onnx=onnx, weights=weights)


def test_faults_between_kernels_are_caught(bench, tmp_path):
    model = classifier()
    network = imported(model, batch=3)
    first, second, last = network.calls
    weights = np.frombuffer(b"".join(network.weight_chunks()), "f4").copy()
    weights[-13] += 0.01  # in the last bias, where the ReLU lets it through
    faulty = {
        "one weight is off": replace(network, weights=(weights,)),
        "a call is missing": replace(network, calls=(first, last)),
        "two calls are swapped": replace(network, calls=(second, first, last)),
        "the workspace is too small": replace(network, activation_bytes=64),
        "the output is not written": replace(
            network, calls=(first, second, last._replace(addresses=(*last.addresses[:-1], Address("workspace", 0))))
        ),
    }
    honest, *others = (
        results(bench, model_task(model, each, tmp_path / str(number), batch=3), [candidate_of(each)])[0]
        for number, each in enumerate((network, *faulty.values()))
    )
    assert honest.state == TrialState.succeeded
    assert [fault for fault, result in zip(faulty, others, strict=True) if result.cost] == []


def test_token_ids_are_drawn_from_their_table():
    model = written("net (int64[64] ids) => (float[64, 2] y) { y = Gather(table, ids) }", table=(5, 2))
    assert set(Reference(OnnxModel(model), {}).draw().inputs["ids"]) == set(range(5))


def test_a_model_that_gives_only_nan_is_not_passed_unchecked():
    model = written("net (float[8] x) => (float[8] y) { zero = Sub(x, x)  y = Div(zero, zero) }")
    with pytest.raises(UncheckableError, match="NaN"):
        Reference(OnnxModel(model), {}).draw()


def test_a_foreign_model_is_rebuilt_from_its_definitions_and_weights(bench):
    old = Bundle.read(bundled(imported(classifier(), batch=3)))
    unusable = {name: b"junk" for name in old.files if name != "schedule.json"}
    foreign = Bundle.of(old.manifest.fields | {"architecture": "riscv64"}, old.files | unusable)
    assert load(rebuild(replace(foreign, weights=old.weights), bench))(X)["y"] == Y
