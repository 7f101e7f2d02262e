"""Checks and times kernels on this machine's processor."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from math import prod
from pathlib import Path
from typing import Any, TypeVar

from tilewright.bundle import Bundle
from tilewright.entry import Entry
from tilewright.sizes import Values
from tilewright.tensors import Array, TensorSpec, aligned_empty
from tuner.measure import foreign, limits, timing
from tuner.measure.guarded import GuardedTensor, guarded_input, guarded_run
from tuner.measure.harness import JUNK, Harness, KernelHarness
from tuner.measure.instance import Instance
from tuner.measure.rotation import Rotation
from tuner.model_check.choice import model_harness
from tuner.records import UNTIMED, Cost, KernelTask, Measurement, ModelTask, Task, TrialState
from tuner.reference import Sample

T = TypeVar("T")

_KEPT_BYTES = 384 << 20  # of buffers that later runs may use again; past it, only one set of them is alive
_ROTATION = Rotation()  # its memory serves every task in turn


class CpuHarness(KernelHarness[Entry]):
    def __init__(self, task: KernelTask, folder: Path) -> None:
        super().__init__(task, folder)
        self._longest_call = self.seconds_for_a_call(None)
        self._kept: list[tuple[object, int, Any]] = []  # what each is for, its bytes, and itself; the latest is last
        self._scratch: tuple[Array, Array] | None = None  # the latest kernel's packed constants and workspace

    @classmethod
    def for_task(cls, task: Task, folder: Path) -> Harness:
        return model_harness(task, folder) if isinstance(task, ModelTask) else super().for_task(task, folder)

    def load(self, bundle: Bundle) -> Entry:
        self._scratch = None
        return foreign.entry_for(bundle)

    def trial(self, bundle: bytes, extra_roundings: int, to_beat: float | None) -> Measurement:
        result, manifest = super().trial(bundle, extra_roundings, to_beat), Bundle.read(bundle).manifest
        return result if foreign.runs_here(manifest) else replace(result, findings=foreign.findings(manifest))

    def round(self, bundle: bytes, budget: float) -> Cost:
        return super().round(bundle, budget) if foreign.runs_here(Bundle.read(bundle).manifest) else UNTIMED

    def _cost(self, kernel: Entry, bundle: Bundle, cold: Sequence[Cost], to_beat: float | None) -> Cost:
        return super()._cost(kernel, bundle, cold, to_beat) if foreign.runs_here(bundle.manifest) else UNTIMED

    def check(
        self, kernel: Entry, instance: Instance, sample: Sample, at_end: bool, to_beat: float | None
    ) -> Measurement:
        """Inputs and packed constants are read-only, so a write to them is a crash."""
        entry, junk = kernel.at(instance.values), JUNK[at_end]

        def make_tensors() -> list[GuardedTensor]:
            # Inputs lie in the other junk, or a stray copy from one to an output would change nothing.
            pairs = zip(entry.inputs, sample.inputs, strict=True)
            inputs = [guarded_input(spec, array, at_end, JUNK[not at_end]) for spec, array in pairs]
            instance.release_samples()  # the inputs have been copied
            return inputs + [GuardedTensor(spec, at_end, junk) for spec in entry.outputs]

        with limits.memory_limit(_footprint(entry)):
            role = instance, sample.description
            tensors = self._keep(role, _specs(entry), make_tensors) if instance.is_kept else make_tensors()
            inputs, outputs = [each.argument for each in tensors[: len(entry.inputs)]], tensors[len(entry.inputs) :]
            for output in outputs:
                output.fill_with_junk()
            allowed = self._longest_call, self.seconds_for_a_call(to_beat)
            seconds, damage = guarded_run(entry, inputs, outputs, at_end, junk, allowed)
            results = [spec.to_logical(output.physical) for spec, output in zip(entry.outputs, outputs, strict=True)]
            fault = damage or sample.mismatch(instance.program, results)
        return Measurement(TrialState.wrong, error=fault) if fault else Measurement(TrialState.succeeded, Cost(seconds))

    def caller(self, kernel: Entry, values: Values, inputs: Callable[[int], Array], limit: float) -> timing.Run:
        """The buffers are like those of a user's bound kernel."""
        entry = kernel.at(values)

        def tensor(position: int, spec: TensorSpec) -> Array:
            def make() -> Array:
                is_input = position < len(entry.inputs)
                return spec.to_physical(inputs(position)) if is_input else _touched(spec.physical_shape, spec.dtype)

            return self._keep(position, (spec,), make)

        with limits.memory_limit(_footprint(entry)):
            tensors = [tensor(*pair) for pair in enumerate(_specs(entry))]
            args = [spec.argument(tensor) for spec, tensor in zip(_specs(entry), tensors, strict=True)]
            if not self._scratch:  # packing is the same at every size
                self._scratch = aligned_empty(entry.packed_bytes), _touched((entry.workspace_bytes,), "u1")
                with limits.time_limit(self._longest_call):
                    entry.prepare(args, self._scratch[0])
        call = (
            _ROTATION.caller(entry, args, *self._scratch, self.task.reach)
            if self.task.reach
            else partial(entry.run, args, *self._scratch)
        )

        def run(calls: int, keep_alive: object = tensors) -> float:
            with limits.time_limit(limit) as paused:
                return call(calls) - paused()

        return run

    def _keep(self, role: object, specs: Sequence[TensorSpec], make: Callable[[], T]) -> T:
        """Reuse buffers while candidates agree on their shapes and layouts."""
        size, key = _bytes(specs), (role, specs)
        found = next((each for each in self._kept if each[0] == key), None)
        self._kept = [each for each in self._kept if each is not found]
        while self._kept and size + sum(each[1] for each in self._kept) > _KEPT_BYTES:
            del self._kept[0]
        made: T = found[2] if found else make()
        if size <= _KEPT_BYTES // 3:
            self._kept.append((key, size, made))
        return made


def _specs(entry: Entry) -> tuple[TensorSpec, ...]:
    return entry.inputs + entry.outputs


def _bytes(specs: Sequence[TensorSpec]) -> int:
    return sum(prod(spec.physical_shape) * spec.dtype.itemsize for spec in specs)


def _footprint(entry: Entry) -> int:
    return _bytes(_specs(entry)) + entry.packed_bytes + entry.workspace_bytes


def _touched(shape: tuple[int, ...], dtype: Any) -> Array:
    array = aligned_empty(shape, dtype)
    array.fill(0)
    return array
