"""A harness checks and times the candidates of one task. It runs in a child process."""

import mmap
from abc import ABC, abstractmethod
from pathlib import Path

from compiler.ir.program import Program
from tuner.measure import sample_files
from tuner.records import KernelTask, Measurement, Task
from tuner.reference import Sample, draw_samples, widened

# Bytes to fill buffers with. As floats the first is NaN and the second is huge, and no right answer looks like both.
JUNK = 0xFF, 0x7B


class Harness(ABC):
    folder: Path  # keeps the expected results

    @abstractmethod
    def prepare(self, extra_roundings: int) -> None:
        """Work out the expected results ahead of the trials that need them."""

    @abstractmethod
    def trial(self, bundle: bytes, extra_roundings: int, to_beat: float | None) -> Measurement:
        """Check the kernel and then time it. The measurement lacks the bundle, which the caller has already."""

    @abstractmethod
    def round(self, bundle: bytes, budget: float) -> float:
        """The cost of a checked kernel, from about `budget` seconds of calls in one round of a comparison."""


class KernelHarness(Harness):
    """Checks against samples of the program's inputs and outputs. Each target has a subclass."""

    def __init__(self, program: Program, folder: Path) -> None:
        self.program, self.folder = program, folder
        self._samples: dict[int, tuple[list[Sample], mmap.mmap]] = {}

    @classmethod
    def for_task(cls, task: Task, folder: Path) -> Harness:
        """A target that can run whole models overrides this, to give them a harness of their own."""
        assert isinstance(task, KernelTask)
        return cls(task.program(), folder)

    def samples(self, extra_roundings: int) -> list[Sample]:
        """The inputs to check on. `extra_roundings` widens their tolerances, for a schedule with an inexact rewrite."""
        if extra_roundings not in self._samples:
            path = self.folder / f"{extra_roundings}.samples"
            if not path.exists() and extra_roundings:
                sample_files.save([widened(self.program, sample, extra_roundings) for sample in self.samples(0)], path)
            elif not path.exists():
                sample_files.save(draw_samples(self.program), path)
            self._samples[extra_roundings] = sample_files.mapped(path)
        return self._samples[extra_roundings][0]

    def release_samples(self) -> None:
        """Drop the samples' pages from this process's memory. They are read from their files again when needed."""
        for _, mapping in self._samples.values():
            mapping.madvise(mmap.MADV_DONTNEED)

    def prepare(self, extra_roundings: int) -> None:
        self.samples(extra_roundings)
