"""A harness checks and times the candidates of one task. It runs in a child process."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from math import prod
from pathlib import Path
from typing import Any, ClassVar, Generic, TypeVar

import numpy as np

from compiler.ranges import Sizes
from tilewright.bundle import Bundle
from tilewright.sizes import Values
from tilewright.tensors import Array, TensorSpec
from tuner.cells import holds, over_probes, probes_of, whole_range
from tuner.measure import limits, timing
from tuner.measure.instance import Instance
from tuner.measure.telling_sizes import ends, telling_sizes
from tuner.records import Cost, KernelTask, Measurement, Probe, Task, TrialState
from tuner.reference import Sample

_Loaded = TypeVar("_Loaded")

# Bytes to fill buffers with. As floats the first is NaN and the second is huge, and no right answer looks like both.
JUNK = 0xFF, 0x7B
_OUT_OF_THE_RACE = 1.3  # times the cost to beat: such a trial is not timed at probes that have no weight


class Harness(ABC):
    folder: Path  # keeps the expected results
    task: Any  # may be replaced by another that has the same folder, and so differs only in its box and probes

    @abstractmethod
    def prepare(self, extra_roundings: int) -> None:
        """Work out the expected results ahead of the trials that need them."""

    @abstractmethod
    def trial(self, bundle: bytes, extra_roundings: int, to_beat: float | None) -> Measurement:
        """Check the kernel and then time it. The measurement lacks the bundle, which the caller has already."""

    @abstractmethod
    def round(self, bundle: bytes, budget: float) -> Cost:
        """The cost of a checked kernel, from about `budget` seconds of calls in one round of a comparison."""


class KernelHarness(Harness, Generic[_Loaded]):
    """Checks against samples of the program's inputs and outputs. Each target has a subclass."""

    task: KernelTask
    unit: ClassVar[str] = "seconds"

    def __init__(self, task: KernelTask, folder: Path) -> None:
        self.task, self.folder, self.program = task, folder, task.whole_program()
        self._instances: dict[tuple[Values, bool], Instance] = {}

    @classmethod
    def for_task(cls, task: Task, folder: Path) -> Harness:
        """A target that can run whole models overrides this, to give them a harness of their own."""
        assert isinstance(task, KernelTask)
        return cls(task, folder)

    @abstractmethod
    def load(self, bundle: Bundle) -> _Loaded: ...

    @abstractmethod
    def check(
        self, kernel: _Loaded, instance: Instance, sample: Sample, at_end: bool, to_beat: float | None
    ) -> Measurement:
        """Run once, with buffers at the start or the end of their memory. The cost is that of this cold run."""

    @abstractmethod
    def caller(self, kernel: _Loaded, values: Values, inputs: Callable[[int], Array], limit: float) -> timing.Run:
        """A function that times calls at these sizes, for the latest kernel loaded. Inputs go by position."""

    def prepare(self, extra_roundings: int) -> None:
        for instance in self._kept_instances():
            instance.samples(extra_roundings)

    def trial(self, bundle: bytes, extra_roundings: int, to_beat: float | None) -> Measurement:
        whole, cold = Bundle.read(bundle), []
        kernel = self.load(whole)
        for instance in self._checked_instances(whole):
            samples = instance.samples(extra_roundings)
            for position, sample in enumerate(samples):
                at_end = position > 0 or (len(samples) == 1 and bool(instance.sizes))
                result = self.check(kernel, instance, sample, at_end, self._to_beat_at(instance.sizes, to_beat))
                if result.cost is None:
                    return Measurement(result.state, error=f"{described(instance.sizes)}{result.error}")
                cold.append(result.cost)
        return Measurement(TrialState.succeeded, self._cost(kernel, whole, cold, to_beat))

    def round(self, bundle: bytes, budget: float) -> Cost:
        whole = Bundle.read(bundle)
        kernel, box = self.load(whole), {size.name: (size.low, size.high) for size in whole.manifest.sizes}
        box = dict(zip(whole_range(self.program), box.values(), strict=True))  # a stored kernel may have other names
        probes = [probe for probe in self._probes() if holds(box, probe.sizes)]
        runs = (self._caller_at(kernel, whole, probe.sizes, None) for probe in probes)
        costs = [timing.round_seconds(run, budget / len(probes)) if self.unit == "seconds" else run(1) for run in runs]
        return over_probes(probes, [Cost(cost, self.unit) for cost in costs])

    def _probes(self) -> Sequence[Probe]:
        return self.task.probes or probes_of(whole_range(self.program), self.task.params)

    def _to_beat_at(self, sizes: Sizes, overall: float | None) -> float | None:
        return next((probe.to_beat for probe in self.task.probes if probe.sizes == sizes), None) if sizes else overall

    def _kept_instances(self) -> list[Instance]:
        """Those that every candidate meets. Calls are timed on the inputs of the first."""
        if self.task.box is None:
            greatest, least = ends(whole_range(self.program))
            return [self._instance(greatest, decisive=True), *([self._instance(least)] if least else [])]
        counted = (probe.sizes for probe in self._probes() if probe.weight)
        return [self._instance(min(counted, key=lambda sizes: prod(sizes.values())))]

    def _checked_instances(self, bundle: Bundle) -> Iterator[Instance]:
        yield from self._kept_instances()
        if self.program.sizes and self.task.box is None:
            yield from (Instance(self.task, sizes, None) for sizes in telling_sizes(self.program, bundle.schedule)[2:])

    def _instance(self, sizes: Sizes, decisive: bool = False) -> Instance:
        ordered = {size.name: sizes[size.name] for size in self.program.sizes}
        if (key := (tuple(ordered.values()), decisive)) not in self._instances:
            self._instances[key] = Instance(self.task, ordered, self.folder, decisive)
        return self._instances[key]

    def _cost(self, kernel: _Loaded, bundle: Bundle, cold: Sequence[Cost], to_beat: float | None) -> Cost:
        if not self.program.sizes:
            values = [cost.value for cost in cold]
            if cold[0].is_exact:  # that of the first sample, since branches and divisions make it depend on the data
                return cold[0]
            if timing.has_lost(min(values), to_beat):
                return Cost(min(values), spread=timing.summary(values).spread)
        probes, costs, lag = list[Probe](), list[Cost](), 1.0
        for probe in sorted(self._probes(), key=lambda probe: not probe.weight):
            if probe.weight or lag < _OUT_OF_THE_RACE:
                best = self._to_beat_at(probe.sizes, to_beat)
                run = self._caller_at(kernel, bundle, probe.sizes, best)
                probes.append(probe)
                costs.append(timing.trial_cost(run, best) if self.unit == "seconds" else Cost(run(1), self.unit))
                lag *= (costs[-1].value / best) ** probe.weight if best else 1
        return over_probes(probes, costs)

    def _caller_at(self, kernel: _Loaded, bundle: Bundle, sizes: Sizes, to_beat: float | None) -> timing.Run:
        """Timing needs no reference, so the inputs of one sample are cut or repeated to fit any sizes."""
        values, given = tuple(sizes[size.name] for size in self.program.sizes), self._kept_instances()[0].samples(0)[0]
        specs, limit = [spec.at(values) for spec in bundle.manifest.inputs], self.seconds_for_a_call(to_beat)
        run = self.caller(kernel, values, lambda position: fitted(given.inputs[position], specs[position]), limit)
        self._kept_instances()[0].release_samples()
        return run

    def seconds_for_a_call(self, to_beat: float | None) -> float:
        return limits.seconds_for_a_call(self.program, to_beat)


def described(sizes: Sizes) -> str:
    """The start of a message about a call at these sizes."""
    return f"at {', '.join(f'{name}={value}' for name, value in sizes.items())}, " if sizes else ""


def fitted(array: Array, spec: TensorSpec) -> Array:
    return array if array.shape == spec.shape else np.resize(array.reshape(-1)[: prod(spec.shape)], spec.shape)
