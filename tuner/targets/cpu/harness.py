"""Checks and times kernels on this machine's processor."""

from collections.abc import Callable
from math import prod
from pathlib import Path
from typing import Any, TypeVar

from compiler.ir.program import Program
from tilewright.bundle import Bundle
from tilewright.entry import Entry
from tilewright.tensors import Array, TensorSpec, aligned_empty
from tuner.measure import limits, timing
from tuner.measure.guarded import GuardedTensor, guarded_input, guarded_run
from tuner.measure.harness import JUNK, Harness, KernelHarness
from tuner.records import Cost, Measurement, ModelTask, Task, TrialState
from tuner.reference import Sample

T = TypeVar("T")

_KEPT_BYTES = 128 << 20  # tensors larger than this in all get fresh buffers for each run, so only one set is alive


class CpuHarness(KernelHarness):
    def __init__(self, program: Program, folder: Path) -> None:
        super().__init__(program, folder)
        self._longest_call = limits.seconds_for_a_call(program, None)
        self._kept: dict[str, Any] = {}
        self._kept_for: tuple[TensorSpec, ...] = ()

    @classmethod
    def for_task(cls, task: Task, folder: Path) -> Harness:
        if not isinstance(task, ModelTask):
            return super().for_task(task, folder)
        from tuner.model_check.harness import ModelHarness  # it needs the `onnx` extra

        return ModelHarness(task, folder)

    def trial(self, bundle: bytes, extra_roundings: int, to_beat: float | None) -> Measurement:
        entry, chosen = Entry(Bundle.read(bundle)), self.samples(extra_roundings)
        limit = limits.seconds_for_a_call(self.program, to_beat)
        with limits.memory_limit(_footprint(entry)):
            cold = []
            for position, sample in enumerate(chosen):
                seconds, fault = self._check(entry, sample, position > 0, limit)
                if fault:
                    return Measurement(TrialState.wrong, error=fault)
                cold.append(seconds)
            if timing.has_lost(min(cold), to_beat):
                return Measurement(TrialState.succeeded, Cost(min(cold), spread=timing.summary(cold).spread))
            return Measurement(TrialState.succeeded, timing.trial_cost(self._bound(entry, limit), to_beat))

    def round(self, bundle: bytes, budget: float) -> float:
        entry = Entry(Bundle.read(bundle))
        self.samples(0)
        with limits.memory_limit(_footprint(entry)):
            return timing.round_seconds(self._bound(entry, self._longest_call), budget)

    def _check(self, entry: Entry, sample: Sample, at_end: bool, limit: float) -> tuple[float, str | None]:
        """Run once. Inputs and packed constants are read-only, so a write to them is a crash."""
        junk = JUNK[at_end]

        def make_tensors() -> list[GuardedTensor]:
            # Inputs lie in the other junk, or a stray copy from one to an output would change nothing.
            pairs = zip(entry.inputs, sample.inputs, strict=True)
            inputs = [guarded_input(spec, array, at_end, JUNK[not at_end]) for spec, array in pairs]
            return inputs + [GuardedTensor(spec, at_end, junk) for spec in entry.outputs]

        tensors = self._keep(sample.description, entry, make_tensors)
        inputs, outputs = [tensor.argument for tensor in tensors[: len(entry.inputs)]], tensors[len(entry.inputs) :]
        for output in outputs:
            output.fill_with_junk()
        seconds, damage = guarded_run(entry, inputs, outputs, at_end, junk, (self._longest_call, limit))
        results = [spec.to_logical(output.physical) for spec, output in zip(entry.outputs, outputs, strict=True)]
        return seconds, damage or sample.mismatch(self.program, results)

    def _bound(self, entry: Entry, limit: float) -> timing.Run:
        """A function that times calls on buffers like those of a user's bound kernel."""

        def make_tensors() -> list[Array]:
            inputs = zip(entry.inputs, self.samples(0)[0].inputs, strict=True)
            outputs = [_touched(spec.physical_shape, spec.dtype) for spec in entry.outputs]
            return [spec.to_physical(array) for spec, array in inputs] + outputs

        tensors = self._keep("timing", entry, make_tensors)
        packed, workspace = aligned_empty(entry.packed_bytes), _touched((entry.workspace_bytes,), "u1")
        args = [spec.argument(tensor) for spec, tensor in zip(_specs(entry), tensors, strict=True)]
        with limits.time_limit(self._longest_call):
            entry.prepare(args, packed)

        def run(calls: int, keep_alive: object = tensors) -> float:
            with limits.time_limit(limit):
                return entry.run(args, packed, workspace, calls)

        return run

    def _keep(self, role: str, entry: Entry, make: Callable[[], T]) -> T:
        """Reuse buffers while candidates agree on their layouts."""
        if _specs(entry) != self._kept_for:
            self._kept, self._kept_for = {}, _specs(entry)
        made: T | None = self._kept.get(role)
        if made is None:
            made = make()
            self.release_samples()  # the inputs have been copied
        if _tensor_bytes(entry) <= _KEPT_BYTES:
            self._kept[role] = made
        return made


def _specs(entry: Entry) -> tuple[TensorSpec, ...]:
    return entry.inputs + entry.outputs


def _tensor_bytes(entry: Entry) -> int:
    return sum(prod(spec.physical_shape) * spec.dtype.itemsize for spec in _specs(entry))


def _footprint(entry: Entry) -> int:
    return _tensor_bytes(entry) + entry.packed_bytes + entry.workspace_bytes


def _touched(shape: tuple[int, ...], dtype: Any) -> Array:
    array = aligned_empty(shape, dtype)
    array.fill(0)
    return array
