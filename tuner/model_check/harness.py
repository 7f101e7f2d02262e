"""Checks and times a whole model, in the process in which kernels run."""

import pickle
from functools import cached_property
from pathlib import Path

from compiler.frontend import parse
from compiler.network import Network
from compiler.onnx import read_model
from tilewright import BundleError
from tilewright.bundle import Bundle
from tilewright.entry import Entry
from tilewright.files import replace_file
from tilewright.tensors import aligned_empty
from tilewright.weights import Weights
from tuner.measure import limits, timing
from tuner.measure.guarded import GuardedTensor, guarded_input, guarded_run
from tuner.measure.harness import JUNK, Harness
from tuner.model_check.reference import Expectation, Reference
from tuner.records import Measurement, ModelTask, TrialState

_TIMING_SECONDS = 1.0


class ModelHarness(Harness):
    """Checks against the model's ONNX file. Its tolerance is fixed, so `extra_roundings` plays no part."""

    def __init__(self, task: ModelTask, folder: Path) -> None:
        self._task, self.folder = task, folder

    def prepare(self, extra_roundings: int) -> None:
        self._expected  # noqa: B018

    def trial(self, bundle: bytes, extra_roundings: int, to_beat: float | None) -> Measurement:
        whole = Bundle.read(bundle)
        if fault := self._check(whole):
            return Measurement(TrialState.wrong, error=fault)
        return Measurement(
            TrialState.succeeded, timing.summary(timing.batch_times(self._bound(whole), _TIMING_SECONDS))
        )

    def round(self, bundle: bytes, budget: float) -> float:
        return timing.round_seconds(self._bound(Bundle.read(bundle)), budget)

    def _reference(self) -> Reference:
        """It is not kept, since the pages of the ONNX files that it has read would stay in memory with it."""
        return Reference(read_model(*self._task.onnx.mapped()), self._task.params)

    @cached_property
    def _expected(self) -> Expectation:
        path = self.folder / "expected"
        if not path.exists():
            replace_file(path, [pickle.dumps(self._reference().draw())])
        expected: Expectation = pickle.loads(path.read_bytes())
        return expected

    def _check(self, bundle: Bundle) -> str | None:
        """The weights need no guards: they are mapped read-only, and each kernel's own check has bounded its reads."""
        entry, junk, limit, weights = Entry(bundle), JUNK[0], _seconds_for_a_call(bundle), self._weights(bundle)
        pairs = zip(entry.inputs[:-1], self._expected.inputs.values(), strict=True)
        tensors = [guarded_input(spec, array, True, junk) for spec, array in pairs]
        inputs = [*(tensor.argument for tensor in tensors), weights.array]
        outputs = [GuardedTensor(spec, True, junk) for spec in entry.outputs]
        _, damage = guarded_run(entry, inputs, outputs, True, junk, (limit, limit), weights.release_pages)
        del weights, inputs  # to make room for the reference, which is run again to explain a mismatch
        return damage or self._reference().mismatch(self._expected, [output.physical for output in outputs])

    def _bound(self, bundle: Bundle) -> timing.Run:
        entry, limit, weights = Entry(bundle), _seconds_for_a_call(bundle), self._weights(bundle)
        inputs = zip(entry.inputs[:-1], self._expected.inputs.values(), strict=True)
        args = [*(spec.to_physical(array) for spec, array in inputs), weights.array]
        args += [aligned_empty(spec.shape, spec.dtype) for spec in entry.outputs]
        packed, workspace = aligned_empty(entry.packed_bytes), aligned_empty(entry.workspace_bytes)
        entry.prepare(args, packed)
        weights.release_pages()

        def run(calls: int) -> float:
            with limits.time_limit(limit):
                return entry.run(args, packed, workspace, calls)

        run(1)  # pages in the weights that were not repacked
        return run

    def _weights(self, bundle: Bundle) -> Weights:
        stored = self._task.weights
        if bundle.manifest.weights_sha256 != stored.sha256:  # as for a stored model that another release laid out
            raise BundleError("the bundle was made for other weights than this task's")
        with stored.path.open("rb") as file:
            return Weights(file.fileno(), 0, stored.size, stored.sha256)


def _seconds_for_a_call(bundle: Bundle) -> float:
    network = Network.of(bundle.manifest.fields)
    each = [limits.seconds_for_a_call(parse(text, {}), None) for text in network.definitions.values()]
    return limits.GRACE_SECONDS + sum(each[call.kernel] for call in network.calls)
