"""What checks and measures the kernels of one program. It lives in the child process, and each target has its own."""

from abc import ABC, abstractmethod
from pathlib import Path

from compiler.ir.program import Program
from tuner.measure import samples
from tuner.records import Measurement
from tuner.reference import Sample, draw_samples, widened

# As floats the first is NaN and the second is huge. No right answer looks like both.
JUNK = 0xFF, 0x7B


class Rig(ABC):
    """`folder` keeps the program's samples."""

    def __init__(self, program: Program, folder: Path) -> None:
        self.program, self.folder = program, folder
        self._samples: dict[int, list[Sample]] = {}

    def samples(self, neighbourhood: int) -> list[Sample]:
        if neighbourhood not in self._samples:
            path = self.folder / f"{neighbourhood}.samples"
            if not path.exists() and neighbourhood:
                samples.save([widened(self.program, sample, neighbourhood) for sample in self.samples(0)], path)
            elif not path.exists():
                samples.save(draw_samples(self.program), path)
            self._samples[neighbourhood] = samples.mapped(path)
        return self._samples[neighbourhood]

    def prepare(self, neighbourhoods: list[int]) -> None:
        for neighbourhood in neighbourhoods:
            self.samples(neighbourhood)

    @abstractmethod
    def trial(self, bundle: bytes, neighbourhood: int, to_beat: float | None) -> Measurement:
        """The measurement lacks the bundle, which the caller has."""

    @abstractmethod
    def round(self, bundle: bytes, budget: float) -> float:
        """The cost of a checked kernel, from one turn of about `budget` seconds."""
