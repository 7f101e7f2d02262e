"""A kernel's two C functions, for callers that manage memory themselves.

The tuner calls candidates this way, so that it can surround their buffers with guard pages::

    entry = Entry(Bundle.read(bundle))
    physical = [spec.to_physical(array) for spec, array in zip(entry.inputs, inputs)]  # or `into=` your own memory
    physical += [aligned_empty(spec.physical_shape, spec.dtype) for spec in entry.outputs]
    args = [spec.argument(array) for spec, array in zip(entry.inputs + entry.outputs, physical)]
    entry.prepare(args, packed)
    seconds = entry.run(args, packed, workspace, calls=100)
    result = entry.outputs[0].to_logical(physical[len(entry.inputs)])

If the kernel's sizes vary, do all of that with `entry.at(values)`, which has the shapes of one call.

Nothing here checks a buffer. `packed` and `workspace` must be 64-byte aligned and as large as the attributes say.
"""

import time
from collections.abc import Callable, Sequence
from copy import copy
from ctypes import Array as CArray
from ctypes import c_void_p
from functools import partial

import numpy as np

from tilewright.bundle import Bundle
from tilewright.manifest import Manifest
from tilewright.processor import for_this_machine, runtime_for
from tilewright.runtime import Library
from tilewright.tensors import Array, address


class Entry:
    """A buffer is an array or an address. `args` has every input, then every output."""

    def __init__(self, bundle: Bundle) -> None:
        bundle = for_this_machine(bundle)
        self.runtime = runtime_for(bundle)
        self._describe(manifest := bundle.manifest)
        self._library = Library(bundle.file("binary"))
        self._prepare = self._library.function(f"{manifest.symbol}_prepare", None, c_void_p, c_void_p)
        self.prepare_address = self._library.address(f"{manifest.symbol}_prepare")
        self.run_address = self._library.address(f"{manifest.symbol}_run")
        self._timed = f"{manifest.symbol}_timed_run"

    def _describe(self, manifest: Manifest) -> None:
        self.inputs, self.outputs, self.sizes = manifest.inputs, manifest.outputs, manifest.sizes
        self._ranged_specs = manifest.inputs, manifest.outputs
        self.size_arguments: list[Array] = []  # what follows the outputs, once `at` has given it
        self.packed_bytes, self.workspace_bytes = manifest.packed_bytes, manifest.workspace_bytes

    def at(self, values: Sequence[int]) -> "Entry":
        """The same functions, for calls at these values of `sizes`."""
        if len(values) != len(self.sizes):
            raise ValueError(f"expected {len(self.sizes)} sizes, got {list(values)}")
        for size, value in zip(self.sizes, values, strict=True):
            if not size.low <= value <= size.high:
                raise ValueError(f"{size.name} is {value}, which is outside its range, {size.ends}")
        entry = copy(self)
        entry.inputs, entry.outputs = (tuple(spec.at(values) for spec in side) for side in self._ranged_specs)
        entry.size_arguments = [np.array(values, np.int64)] if values else []
        return entry

    def prepare(self, args: Sequence[Array | int], packed: Array | int) -> None:
        """Fill `packed` from the const inputs among `args`."""
        consts = [arg for arg, spec in zip(args, self.inputs, strict=False) if spec.const]
        self._prepare(_pointers(consts), _pointer(packed))

    def run(self, args: Sequence[Array | int], packed: Array | int, workspace: Array | int, calls: int = 1) -> float:
        """Run `calls` times in a native loop, on the shared pool, and return the seconds that all of them took."""
        if self.sizes and not self.size_arguments:
            raise TypeError("this kernel's sizes vary, so call `entry.at(values).run`")
        arguments = (
            self.run_address,
            _pointers([*args, *self.size_arguments]),
            _pointer(packed),
            _pointer(workspace),
            calls,
        )
        start = time.perf_counter()
        self.runtime.repeat(*arguments)
        return time.perf_counter() - start

    def timed(self, args: Sequence[Array], packed: Array, workspace: Array, stopwatch: int) -> Callable[[], None]:
        """A call of a model that fills in the stopwatch which its kernel.c describes."""
        function, pointers = self._library.address(self._timed), _pointers([*args, *self.size_arguments, stopwatch])
        return partial(self.runtime.repeat, function, pointers, address(packed), address(workspace), 1)


def _pointer(buffer: Array | int) -> int:
    return buffer if isinstance(buffer, int) else address(buffer)


def _pointers(buffers: Sequence[Array | int]) -> "CArray[c_void_p]":
    return (c_void_p * len(buffers))(*map(_pointer, buffers))
