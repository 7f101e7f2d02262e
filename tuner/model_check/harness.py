"""Runs and times a whole model, in the process in which kernels run. Each kind of file has its own check."""

import json
from abc import abstractmethod
from collections.abc import Callable, Sequence
from functools import cached_property, lru_cache
from pathlib import Path
from random import Random

from compiler.frontend import parse
from compiler.network import Network
from compiler.ranges import Sizes, ranges_of
from tilewright import BundleError
from tilewright.bundle import Bundle
from tilewright.entry import Entry
from tilewright.tensors import Array, TensorSpec, aligned_empty
from tilewright.weights import Weights
from tuner.cells import over_probes, probes_of
from tuner.measure import limits, timing
from tuner.measure.guarded import GuardedTensor, guarded_input, guarded_run
from tuner.measure.harness import Harness, fitted
from tuner.measure.telling_sizes import corners, drawn, ends
from tuner.records import Cost, Measurement, ModelTask, TrialState

_TIMING_SECONDS = 0.2
_RANDOM = 3  # sizes to check at, besides the corners of the ranges


class ModelHarness(Harness):
    """Each kernel has been checked with its own tolerance already, so `extra_roundings` plays no part."""

    task: ModelTask

    def __init__(self, task: ModelTask, folder: Path) -> None:
        self.task, self.folder = task, folder
        self._whole = {name: (r.low, r.high) for name, r in sorted(ranges_of(task.params).items()) if r.low < r.high}

    def trial(self, bundle: bytes, extra_roundings: int, to_beat: float | None) -> Measurement:
        whole = Bundle.read(bundle)
        if fault := self._check(whole):
            return Measurement(TrialState.wrong, error=fault)
        return Measurement(TrialState.succeeded, self.round(bundle, _TIMING_SECONDS))

    def round(self, bundle: bytes, budget: float) -> Cost:
        probes, caller = probes_of(self._whole, self.task.params), self._callers(Bundle.read(bundle))
        times = (timing.batch_times(caller(probe.sizes), budget / len(probes)) for probe in probes)
        return over_probes(probes, list(map(timing.summary, times)))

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
        self, bundle: Bundle, entry: Entry, arrays: Sequence[Array], junk: int
    ) -> tuple[str | None, list[Array]]:
        """The weights need no guards: they are mapped read-only, and each kernel's own check has bounded its reads."""
        limit, weights = _seconds_for_a_call(bundle), self._weights(bundle)
        pairs = zip(entry.inputs[:-1], arrays, strict=True)
        tensors = [guarded_input(spec, array, True, junk) for spec, array in pairs]
        inputs = [*(tensor.argument for tensor in tensors), weights.array]
        outputs = [GuardedTensor(spec, True, junk) for spec in entry.outputs]
        _, damage = guarded_run(entry, inputs, outputs, True, junk, (limit, limit), weights.release_pages)
        return damage, [output.physical for output in outputs]

    def _callers(self, bundle: Bundle) -> Callable[[Sizes], timing.Run]:
        whole, limit, weights = Entry(bundle), _seconds_for_a_call(bundle), self._weights(bundle)
        packed, workspace = aligned_empty(whole.packed_bytes), aligned_empty(whole.workspace_bytes)
        example = self._example(at(whole, self._checked_sizes[0]).inputs[:-1])
        whole.prepare([*example, weights.array], packed)
        weights.release_pages()

        def caller(sizes: Sizes) -> timing.Run:
            entry = at(whole, sizes)
            inputs = zip(entry.inputs[:-1], example, strict=True)
            args = [*(x if spec.const else spec.to_physical(fitted(x, spec)) for spec, x in inputs), weights.array]
            args += [aligned_empty(spec.shape, spec.dtype) for spec in entry.outputs]

            def run(calls: int) -> float:
                with limits.time_limit(limit):
                    return entry.run(args, packed, workspace, calls)

            run(1)  # pages in the workspace, and the weights that were not repacked
            return run

        return caller

    def _weights(self, bundle: Bundle) -> Weights:
        stored = self.task.weights
        if bundle.manifest.weights_sha256 != stored.sha256:  # as for a stored model that another release laid out
            raise BundleError("the bundle was made for other weights than this task's")
        with stored.path.open("rb") as file:
            return Weights(file.fileno(), 0, stored.size, stored.sha256)


def at(entry: Entry, sizes: Sizes) -> Entry:
    return entry.at([sizes[size.name] for size in entry.sizes])


def _seconds_for_a_call(bundle: Bundle) -> float:
    return _seconds_for_calls(json.dumps(bundle.manifest.fields))


@lru_cache(1)
def _seconds_for_calls(manifest: str) -> float:
    network = Network.of(json.loads(manifest))
    each = [
        limits.seconds_for_a_call(parse(text, network.params(n)), None)
        for n, text in enumerate(network.definitions.values())
    ]
    return limits.GRACE_SECONDS + sum(each[call.kernel] for call in network.calls)
