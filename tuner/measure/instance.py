"""A task's program at one value of each size that varies, with the samples that a kernel must pass there."""

import hashlib
import mmap
from pathlib import Path

from compiler.frontend import parse
from compiler.ranges import Sizes
from tuner.measure import sample_files
from tuner.records import KernelTask
from tuner.reference import Sample, draw_samples, first_sample, widened


class Instance:
    """The definition is parsed again with plain numbers, so the reference shares none of the code for ranges.

    With a `folder`, it has every kind of sample, and keeps them there. Without, it has one sample, in memory.
    Only a `decisive` one raises `UncheckableError`: at some sizes all results are NaN, as for a variance of 1.
    """

    def __init__(self, task: KernelTask, sizes: Sizes, folder: Path | None, decisive: bool = False) -> None:
        self.sizes, self.values = sizes, tuple(sizes.values())
        self.program = parse(task.source, {**task.params, **sizes}, task.extern_folder)
        self._folder, self._decisive, self.is_kept = folder, decisive, folder is not None
        self._samples: dict[int, list[Sample]] = {}
        self._mappings: list[mmap.mmap] = []

    def samples(self, extra_roundings: int) -> list[Sample]:
        """The inputs to check on. `extra_roundings` widens their tolerances, for a schedule with an inexact rewrite."""
        if extra_roundings not in self._samples:
            self._samples[extra_roundings] = (
                self._stored(self._folder, extra_roundings)
                if self._folder
                else [first_sample(self.program, extra_roundings)]
            )
        return self._samples[extra_roundings]

    def release_samples(self) -> None:
        """Drop the samples' pages from this process's memory. They are read from their files again when needed."""
        for mapping in self._mappings:
            mapping.madvise(mmap.MADV_DONTNEED)

    def _stored(self, folder: Path, extra_roundings: int) -> list[Sample]:
        name = hashlib.sha256(repr((self.values, self._decisive)).encode()).hexdigest()[:16]
        path = folder / f"{name}-{extra_roundings}.samples"
        if not path.exists() and extra_roundings:
            sample_files.save([widened(self.program, sample, extra_roundings) for sample in self.samples(0)], path)
        elif not path.exists():
            sample_files.save(draw_samples(self.program, must_tell=self._decisive), path)
        samples, mapping = sample_files.mapped(path)
        self._mappings.append(mapping)
        return samples
