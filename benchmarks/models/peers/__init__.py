"""Contenders on a model of one output. Each `ways` takes the case, the threads and an `Entry`."""

from dataclasses import dataclass
from pathlib import Path

from benchmarks.case import Array, Case


@dataclass(frozen=True)
class Entry:
    file: Path  # the ONNX file, or our bundle
    input_names: list[str]
    is_transformer: bool

    def inputs(self, case: Case) -> dict[str, Array]:
        return dict(zip(self.input_names, case.inputs, strict=True))
