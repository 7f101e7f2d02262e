"""Where the time of a model's call goes on a GPU."""

import time
from collections.abc import Sequence

import numpy as np

from tilewright.bundle import Bundle
from tilewright.gpu.launcher import Launcher
from tilewright.tensors import Array


class GpuProfiler:
    """Like `Profiler`. Events between launches would slow them, so each kernel is timed apart from the whole."""

    def __init__(self, bundle: Bundle, weights: Array, inputs: Sequence[Array]) -> None:
        self._launcher = launcher = Launcher(bundle)
        self._inputs, held = inputs, launcher.buffers("weights", weights)
        self._memories = [held.get(n) or launcher.driver.allocate(size) for n, size in enumerate(launcher.sizes)]

    def at(self, values: Sequence[int]) -> None:
        launcher, calls = self._launcher.at(tuple(values)), [self._memories]
        for spec, memory, given in zip(launcher.inputs, self._memories, self._inputs, strict=False):
            launcher.driver.upload(memory, 0, np.resize(given.reshape(-1), spec.physical_shape))
        launcher.start("prepare", self._memories)
        self._whole = launcher.timer(calls)
        self._parts = [launcher.timer(calls, kernel) for kernel in range(len(launcher.manifest.fields["kernels"]))]

    def warm(self) -> None:
        self._whole(1)

    def seconds_by_kernel(self, budget: float) -> Array:
        rows, end = list[Array](), time.monotonic() + budget
        while not rows or time.monotonic() < end:
            parts = np.array([part(1) for part in self._parts])
            rows.append(parts * self._whole(1) / (parts.sum() or 1))
        return np.array(rows)
