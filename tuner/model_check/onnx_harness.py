"""The check of a model that came from an ONNX file, against that file."""

import pickle
from collections.abc import Sequence

from compiler.onnx import read_model
from compiler.ranges import Sizes, ranges_of
from tilewright.bundle import Bundle
from tilewright.entry import Entry
from tilewright.files import replace_file
from tilewright.tensors import Array, TensorSpec
from tuner.measure.harness import JUNK, described
from tuner.model_check.harness import ModelHarness, at
from tuner.model_check.reference import Expectation, Reference
from tuner.reference import UncheckableError


class OnnxHarness(ModelHarness):
    def prepare(self, extra_roundings: int) -> None:
        for sizes in self._checked_sizes:
            self._expected(sizes)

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
        whole = Entry(bundle)
        for sizes in self._checked_sizes:
            if expected := self._expected(sizes):
                damage, results = self._guarded_run(bundle, at(whole, sizes), [*expected.inputs.values()], JUNK[0])
                if fault := damage or self._reference(sizes).mismatch(expected, results):
                    return described(sizes) + fault
        return None

    def _example(self, specs: Sequence[TensorSpec]) -> Sequence[Array]:
        greatest = self._expected(self._checked_sizes[0])
        assert greatest
        return list(greatest.inputs.values())
