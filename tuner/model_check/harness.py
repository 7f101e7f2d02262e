"""Runs and times a whole model, in the process in which kernels run. Each kind of file has its own check."""

import json
from abc import abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property, lru_cache
from pathlib import Path
from random import Random
from typing import Any

import numpy as np

from compiler.frontend import parse
from compiler.network import Network
from compiler.ranges import Sizes, ranges_of
from tilewright import BundleError
from tilewright.bundle import Bundle
from tilewright.entry import Entry
from tilewright.gpu.launcher import Launcher
from tilewright.gpu.profiling import GpuProfiler
from tilewright.manifest import Manifest
from tilewright.profiling import Profiler, profiler_for
from tilewright.tensors import Array, TensorSpec
from tilewright.weights import Weights
from tuner.cells import over_probes, probes_of
from tuner.measure import foreign, limits, timing
from tuner.measure.guarded import GuardedTensor, guarded_input, guarded_run
from tuner.measure.guarded_launch import COMPILING_SECONDS, guarded_launch
from tuner.measure.harness import Harness
from tuner.measure.telling_sizes import corners, drawn, ends
from tuner.records import UNTIMED, Cost, Measurement, ModelTask, TrialState

_TIMING_SECONDS = 0.2
_KEPT_BYTES = 256 << 20  # of one model's packed weights
_RANDOM = 3  # sizes to check at, besides the corners of the ranges


class ModelHarness(Harness):
    """Each kernel has been checked with its own tolerance already, so `extra_roundings` plays no part."""

    task: ModelTask

    def __init__(self, task: ModelTask, folder: Path) -> None:
        self.task, self.folder = task, folder
        self._loaded: dict[bytes, tuple[Profiler | GpuProfiler, int]] = {}  # with the bytes that it has packed
        self._findings: dict[str, Any] = {}
        self._whole = {name: (r.low, r.high) for name, r in sorted(ranges_of(task.params).items()) if r.low < r.high}

    def trial(self, bundle: bytes, extra_roundings: int, to_beat: float | None) -> Measurement:
        whole = Bundle.read(bundle)
        if fault := self._check(whole):
            return Measurement(TrialState.wrong, error=fault)
        findings = self._findings | ({} if _can_be_timed(whole.manifest) else foreign.findings(whole.manifest))
        return Measurement(TrialState.succeeded, self.round(bundle, _TIMING_SECONDS), findings=findings)

    def round(self, bundle: bytes, budget: float) -> Cost:
        opened = Bundle.read(bundle)
        if not _can_be_timed(opened.manifest):
            return UNTIMED
        probes, profiler, costs = probes_of(self._whole, self.task.params), self._profiler(bundle), []
        limit = _seconds_for_a_call(opened)
        for probe in probes:
            profiler.at([probe.sizes[size.name] for size in opened.manifest.sizes])
            with limits.time_limit(2 * limit + budget):
                profiler.warm()
                times = profiler.seconds_by_kernel(budget / len(probes))
            costs.append(
                replace(timing.summary(times.sum(1).clip(1e-9).tolist()), parts=(*np.median(times, 0).tolist(),))
            )
        return over_probes(probes, costs)

    @cached_property
    def _checked_sizes(self) -> list[Sizes]:
        """The greatest come first. Each kernel has been checked at the boundaries of its own cases and tiles."""
        rng = Random(0)
        found = [*ends(self._whole), *corners(self._whole, rng), *(drawn(self._whole, rng) for _ in range(_RANDOM))]
        return list({tuple(sizes.values()): sizes for sizes in found}.values())

    @abstractmethod
    def _check(self, bundle: Bundle) -> str | None:
        """What is wrong with the model, if anything."""

    @abstractmethod
    def _example(self, specs: Sequence[TensorSpec]) -> Sequence[Array]:
        """Inputs to time it on. They are cut or repeated to fit the specs."""

    def _guarded_run(
        self, bundle: Bundle, entry: Entry | Launcher, arrays: Sequence[Array], junk: int
    ) -> tuple[str | None, list[Array]]:
        """The weights need no guards: they are mapped read-only, and each kernel's own check has bounded its reads."""
        limit, weights = _seconds_for_a_call(bundle), self._weights(bundle)
        if isinstance(entry, Launcher):
            results = guarded_launch(entry, arrays, junk, limit, weights.array)[1]
            return (results, []) if isinstance(results, str) else (None, results)
        pairs = zip(entry.inputs[:-1], arrays, strict=True)
        tensors = [guarded_input(spec, array, True, junk) for spec, array in pairs]
        inputs = [*(tensor.argument for tensor in tensors), weights.array]
        outputs = [GuardedTensor(spec, True, junk) for spec in entry.outputs]
        _, damage = guarded_run(entry, inputs, outputs, True, junk, (limit, limit), weights.release_pages)
        return damage, [spec.to_logical(y.physical) for spec, y in zip(entry.outputs, outputs, strict=True)]

    def _profiler(self, content: bytes) -> Profiler | GpuProfiler:
        """Packing takes a while, so small models stay loaded from round to round."""
        self._loaded = {key: kept for key, kept in self._loaded.items() if kept[1] <= _KEPT_BYTES}
        if content not in self._loaded:
            weights = self._weights(bundle := Bundle.read(content))
            values = [self._checked_sizes[0][size.name] for size in bundle.manifest.sizes]
            example = self._example([spec.at(values) for spec in bundle.manifest.inputs[:-1]])
            held = sum(buffer.size for buffer in bundle.manifest.buffers if buffer.holds != "workspace")
            self._loaded[content] = profiler_for(bundle, weights.array, example), held
            weights.release_pages()
        return self._loaded[content][0]

    def _weights(self, bundle: Bundle) -> Weights:
        stored = self.task.weights
        if bundle.manifest.weights_sha256 != stored.sha256:  # as for a stored model that another release laid out
            raise BundleError("the bundle was made for other weights than this task's")
        with stored.path.open("rb") as file:
            return Weights(file.fileno(), 0, stored.size, stored.sha256)


def loaded(bundle: Bundle) -> Callable[[Sizes], Entry | Launcher]:
    """Its code, for calls at any sizes."""
    whole = Launcher(bundle) if bundle.manifest.launches else foreign.entry_for(bundle)
    return lambda sizes: whole.at(tuple(sizes[size.name] for size in bundle.manifest.sizes))


def _can_be_timed(manifest: Manifest) -> bool:
    return bool(manifest.launches) or foreign.runs_here(manifest)


def _seconds_for_a_call(bundle: Bundle) -> float:
    compiling = COMPILING_SECONDS * len(bundle.manifest.fields["kernels"]) if bundle.manifest.launches else 0
    return _seconds_for_calls(json.dumps(bundle.manifest.fields)) + compiling


@lru_cache(1)
def _seconds_for_calls(manifest: str) -> float:
    network = Network.of(json.loads(manifest))
    each = [
        limits.seconds_for_a_call(parse(text, network.params(n)), None)
        for n, text in enumerate(network.definitions.values())
    ]
    return limits.GRACE_SECONDS + sum(each[call.kernel] for call in network.calls)
