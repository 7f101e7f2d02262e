"""The check of a model that came from an ONNX file, against that file."""

import pickle
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property

from compiler.onnx import read_model
from compiler.onnx.compression import Compressed, with_small_weights
from compiler.onnx.signature import state_pairs, with_total_length
from compiler.ranges import Sizes, ranges_of
from tilewright.bundle import Bundle
from tilewright.files import replace_file
from tilewright.tensors import Array, TensorSpec
from tuner.measure.harness import JUNK, described
from tuner.model_check.agreement import deviation
from tuner.model_check.harness import ModelHarness, loaded
from tuner.model_check.reference import Expectation, Reference
from tuner.reference import UncheckableError


class OnnxHarness(ModelHarness):
    def prepare(self, extra_roundings: int) -> None:
        for sizes in self._checked_sizes:
            self._expected(sizes)

    @cached_property
    def _compressed(self) -> dict[str, Compressed | None]:
        return {}

    def _reference(self, sizes: Sizes, is_rounded: bool = True) -> Reference:
        """It is not kept, since the pages of the ONNX files that it has read would stay in memory with it."""
        numbers = {name: each.low for name, each in ranges_of(self.task.params).items()} | dict(sizes)
        model, options = read_model(*self.task.onnx.mapped()), self.task.onnx.options
        with_total_length(model.proto, state_pairs(model.proto, options), self.task.params)
        rounded = with_small_weights(model, options, self._compressed) if is_rounded else model
        return Reference(rounded, self.task.params | numbers, is_rounded and bool(options.precision))

    def _expected(self, sizes: Sizes) -> Expectation | None:
        """Only the greatest sizes must be checkable. ONNX Runtime refuses some empty tensors, for example."""
        path = self.folder / "-".join(["expected", *map(str, sizes.values())])
        if not path.exists():
            try:
                found = self._reference(sizes).draw()
                if self.task.onnx.options.rounds and sizes == self._checked_sizes[0]:
                    found = replace(found, original=self._reference(sizes, False).outputs(found.inputs))
            except UncheckableError:
                if sizes == self._checked_sizes[0]:
                    raise
                found = None
            replace_file(path, [pickle.dumps(found)])
        expected: Expectation | None = pickle.loads(path.read_bytes())
        return expected

    def _check(self, bundle: Bundle) -> str | None:
        at = loaded(bundle)
        for sizes in self._checked_sizes:
            if expected := self._expected(sizes):
                damage, results = self._guarded_run(bundle, at(sizes), [*expected.inputs.values()], JUNK[0])
                if fault := damage or self._reference(sizes).mismatch(expected, results):
                    return described(sizes) + fault
                if expected.original:
                    state = {link.output for link in bundle.manifest.state}
                    pairs = enumerate(zip(expected.original.items(), results, strict=True))
                    errors = [{"output": name, **deviation(y, x)} for n, ((name, x), y) in pairs if n not in state]
                    self._findings = {"rounding_errors": errors}
        return None

    def _example(self, specs: Sequence[TensorSpec]) -> Sequence[Array]:
        greatest = self._expected(self._checked_sizes[0])
        assert greatest
        return list(greatest.inputs.values())
