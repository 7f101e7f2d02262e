"""Checks and times a whole model, in the process in which kernels run."""

import pickle
from collections.abc import Callable
from functools import cached_property
from pathlib import Path
from random import Random

from compiler.frontend import parse
from compiler.network import Network
from compiler.onnx import read_model
from compiler.ranges import Sizes, ranges_of
from tilewright import BundleError
from tilewright.bundle import Bundle
from tilewright.entry import Entry
from tilewright.files import replace_file
from tilewright.tensors import Array, aligned_empty
from tilewright.weights import Weights
from tuner.cells import over_probes, probes_of
from tuner.measure import limits, timing
from tuner.measure.guarded import GuardedTensor, guarded_input, guarded_run
from tuner.measure.harness import JUNK, Harness, described, fitted
from tuner.measure.telling_sizes import corners, drawn, ends
from tuner.model_check.reference import Expectation, Reference
from tuner.records import Cost, Measurement, ModelTask, TrialState
from tuner.reference import UncheckableError

_TIMING_SECONDS = 1.0
_RANDOM = 3  # sizes to check at, besides the corners of the ranges


class ModelHarness(Harness):
    """Checks against the model's ONNX file. Its tolerance is fixed, so `extra_roundings` plays no part."""

    task: ModelTask

    def __init__(self, task: ModelTask, folder: Path) -> None:
        self.task, self.folder = task, folder
        self._whole = {name: (r.low, r.high) for name, r in sorted(ranges_of(task.params).items()) if r.low < r.high}

    def prepare(self, extra_roundings: int) -> None:
        for sizes in self._checked_sizes:
            self._expected(sizes)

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

    def _reference(self, sizes: Sizes) -> Reference:
        """It is not kept, since the pages of the ONNX files that it has read would stay in memory with it."""
        numbers = {name: each.low for name, each in ranges_of(self.task.params).items()} | dict(sizes)
        return Reference(read_model(*self.task.onnx.mapped()), self.task.params | numbers)

    def _expected(self, sizes: Sizes) -> Expectation | None:
        """Only the greatest sizes must be checkable. ONNX Runtime refuses some empty tensors, for example."""
        path = self.folder / "-".join(["expected", *map(str, sizes.values())])
        if not path.exists():
            try:
                found = self._reference(sizes).draw()
            except UncheckableError:
                if sizes == self._checked_sizes[0]:
                    raise
                found = None
            replace_file(path, [pickle.dumps(found)])
        expected: Expectation | None = pickle.loads(path.read_bytes())
        return expected

    def _check(self, bundle: Bundle) -> str | None:
        whole, limit = Entry(bundle), _seconds_for_a_call(bundle)
        for sizes in self._checked_sizes:
            if expected := self._expected(sizes):
                damage, results = self._guarded_run(bundle, _at(whole, sizes), expected, limit)
                if fault := damage or self._reference(sizes).mismatch(expected, results):
                    return described(sizes) + fault
        return None

    def _guarded_run(
        self, bundle: Bundle, entry: Entry, expected: Expectation, limit: float
    ) -> tuple[str | None, list[Array]]:
        """The weights need no guards: they are mapped read-only, and each kernel's own check has bounded its reads."""
        junk, weights = JUNK[0], self._weights(bundle)
        pairs = zip(entry.inputs[:-1], expected.inputs.values(), strict=True)
        tensors = [guarded_input(spec, array, True, junk) for spec, array in pairs]
        inputs = [*(tensor.argument for tensor in tensors), weights.array]
        outputs = [GuardedTensor(spec, True, junk) for spec in entry.outputs]
        _, damage = guarded_run(entry, inputs, outputs, True, junk, (limit, limit), weights.release_pages)
        return damage, [output.physical for output in outputs]

    def _callers(self, bundle: Bundle) -> Callable[[Sizes], timing.Run]:
        whole, limit, weights = Entry(bundle), _seconds_for_a_call(bundle), self._weights(bundle)
        packed, workspace = aligned_empty(whole.packed_bytes), aligned_empty(whole.workspace_bytes)
        whole.prepare([weights.array] * len(whole.inputs), packed)
        weights.release_pages()
        greatest = self._expected(self._checked_sizes[0])
        assert greatest

        def caller(sizes: Sizes) -> timing.Run:
            entry = _at(whole, sizes)
            inputs = zip(entry.inputs[:-1], greatest.inputs.values(), strict=True)
            args = [*(spec.to_physical(fitted(array, spec)) for spec, array in inputs), weights.array]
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


def _at(entry: Entry, sizes: Sizes) -> Entry:
    return entry.at([sizes[size.name] for size in entry.sizes])


def _seconds_for_a_call(bundle: Bundle) -> float:
    network = Network.of(bundle.manifest.fields)
    each = [
        limits.seconds_for_a_call(parse(text, network.params(n)), None)
        for n, text in enumerate(network.definitions.values())
    ]
    return limits.GRACE_SECONDS + sum(each[call.kernel] for call in network.calls)
