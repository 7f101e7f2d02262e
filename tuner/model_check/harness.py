"""Checks and times a whole model, in the process in which kernels run."""

import pickle
from functools import cached_property
from pathlib import Path

import numpy as np

from compiler.frontend import parse
from compiler.onnx import read_model
from tilewright.bundle import Bundle
from tilewright.entry import Entry
from tilewright.tensors import aligned_empty
from tuner.measure import limits, timing
from tuner.measure.guarded import GuardedTensor, guarded_scratch
from tuner.measure.harness import JUNK
from tuner.model_check.reference import Expectation, Reference
from tuner.records import Measurement, Task, TrialState

_TIMING_SECONDS = 1.0


class ModelHarness:
    """It answers the requests that a `Harness` does."""

    def __init__(self, task: Task, folder: Path) -> None:
        self._task, self.folder = task, folder

    def prepare(self, _: list[int]) -> None:
        self._expected  # noqa: B018

    def trial(self, bundle: bytes, _: int, __: float | None) -> Measurement:
        whole = Bundle.read(bundle)
        if fault := self._check(whole):
            return Measurement(TrialState.wrong, error=fault)
        return Measurement(
            TrialState.succeeded, timing.summary(timing.batch_times(self._bound(whole), _TIMING_SECONDS))
        )

    def round(self, bundle: bytes, budget: float) -> float:
        return timing.round_seconds(self._bound(Bundle.read(bundle)), budget)

    @cached_property
    def _reference(self) -> Reference:
        assert self._task.model
        return Reference(read_model(self._task.model), self._task.params)

    @cached_property
    def _expected(self) -> Expectation:
        path = self.folder / "expected"
        if not path.exists():
            draft = path.with_suffix(".draft")
            draft.write_bytes(pickle.dumps(self._reference.draw()))
            draft.replace(path)
        expected: Expectation = pickle.loads(path.read_bytes())
        return expected

    def _check(self, bundle: Bundle) -> str | None:
        entry, junk = Entry(bundle), JUNK[0]
        tensors = [GuardedTensor(spec, True, junk) for spec in entry.inputs + entry.outputs]
        for spec, array, tensor in zip(entry.inputs, self._inputs(bundle), tensors, strict=False):
            spec.to_physical(array, into=tensor.physical)
            tensor.freeze()
        packed = guarded_scratch("the packed weights", entry.packed_bytes, True, junk)
        workspace = guarded_scratch("the workspace", entry.workspace_bytes, True, junk)
        outputs, args = tensors[len(entry.inputs) :], [tensor.argument for tensor in tensors]
        with limits.time_limit(_seconds_for_a_call(bundle)):
            entry.prepare(args, packed.address)
            packed.freeze()
            entry.run(args, packed.address, workspace.address)
        damage = next(filter(None, (buffer.damage() for buffer in (*outputs, packed, workspace))), None)
        return damage or self._reference.mismatch(self._expected, [output.physical for output in outputs])

    def _bound(self, bundle: Bundle) -> timing.Run:
        entry, limit = Entry(bundle), _seconds_for_a_call(bundle)
        args = [spec.to_physical(array) for spec, array in zip(entry.inputs, self._inputs(bundle), strict=True)]
        args += [aligned_empty(spec.shape, spec.dtype) for spec in entry.outputs]
        packed, workspace = aligned_empty(entry.packed_bytes), aligned_empty(entry.workspace_bytes)
        entry.prepare(args, packed)

        def run(calls: int) -> float:
            with limits.time_limit(limit):
                return entry.run(args, packed, workspace, calls)

        return run

    def _inputs(self, bundle: Bundle) -> list[np.ndarray]:
        return [*self._expected.inputs.values(), np.frombuffer(bundle.file("weights"), np.uint8)]


def _seconds_for_a_call(bundle: Bundle) -> float:
    each = [limits.seconds_for_a_call(parse(kernel["definition"], {}), None) for kernel in bundle.manifest["kernels"]]
    return limits.GRACE_SECONDS + sum(each[kernel] for kernel, _ in bundle.manifest["calls"])
