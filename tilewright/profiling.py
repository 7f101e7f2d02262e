"""Where the time of a model's call goes. The model reads the clock between its kernels, as they really run."""

import ctypes
import time
from collections.abc import Sequence

import numpy as np

from tilewright.bundle import Bundle
from tilewright.entry import Entry
from tilewright.errors import BundleError
from tilewright.gpu.profiling import GpuProfiler
from tilewright.tensors import Array, address, aligned_empty

_CLOCK_GETTIME = ctypes.cast(ctypes.CDLL(None).clock_gettime, ctypes.c_void_p).value


class Profiler:
    """Calls a model on given inputs, with its state in place as a stream keeps it."""

    def __init__(self, bundle: Bundle, weights: Array, inputs: Sequence[Array]) -> None:
        """`inputs` are cut or repeated to fit each call. Any that are const must have their true shapes."""
        self._manifest, self.entry, self._weights, self._inputs = bundle.manifest, Entry(bundle), weights, inputs
        self._packed, self._workspace = map(aligned_empty, (self.entry.packed_bytes, self.entry.workspace_bytes))
        self.entry.prepare([*inputs, weights], self._packed)
        self._kernels = [call[0] for call in bundle.manifest.fields["calls"]]

    def at(self, values: Sequence[int]) -> None:
        """Sets the sizes of the calls that follow."""
        entry = self.entry = self.entry.at(values)
        specs = [*entry.inputs[:-1], *entry.outputs]
        arrays = [aligned_empty(spec.physical_shape, spec.dtype) for spec in specs]
        for spec, array, given in zip(specs, arrays, self._inputs, strict=False):
            array[...] = np.resize(given.reshape(-1)[: array.size], spec.physical_shape)
        for link in (link for link in self._manifest.state if link.in_place):
            old, new = arrays[link.input], arrays[len(self._inputs) + link.output]
            new.reshape(-1)[: old.size], arrays[link.input] = old.reshape(-1), new
        self._args = [*arrays[: len(self._inputs)], self._weights, *arrays[len(self._inputs) :]]

    def warm(self) -> None:
        """Pages in the workspace, and the weights that were not repacked."""
        self.entry.run(self._args, self._packed, self._workspace)

    def seconds_by_kernel(self, budget: float) -> Array:
        """A row for each call of the model, and a column for each distinct kernel. Raises `BundleError`."""
        stopwatch = np.array([_CLOCK_GETTIME, time.CLOCK_MONOTONIC, *[0, 0] * (len(self._kernels) + 1)], np.int64)
        rows, end = list[Array](), time.monotonic() + budget
        try:
            run = self.entry.timed(self._args, self._packed, self._workspace, address(stopwatch))
        except BundleError:
            raise BundleError("an earlier release built this bundle, so run `tilewright rebuild` on it first") from None
        while not rows or time.monotonic() < end:
            run()
            rows.append(stopwatch[2:].copy())
        spans = np.diff(np.reshape(rows, (len(rows), -1, 2)), axis=1) @ [1, 1e-9]
        count = len(self._manifest.fields["kernels"])
        return np.array([np.bincount(self._kernels, row, count) for row in spans])


def profiler_for(bundle: Bundle, weights: Array, inputs: Sequence[Array]) -> Profiler | GpuProfiler:
    return (GpuProfiler if bundle.manifest.launches else Profiler)(bundle, weights, inputs)
