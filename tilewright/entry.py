"""A kernel's two C functions, for callers that manage memory themselves.

The tuner calls candidates this way, so that it can surround their buffers with guard pages::

    entry = Entry(Bundle.read(bundle))
    physical = [spec.to_physical(array) for spec, array in zip(entry.inputs, inputs)]  # or `into=` your own memory
    physical += [aligned_empty(spec.physical_shape, spec.dtype) for spec in entry.outputs]
    args = [spec.argument(array) for spec, array in zip(entry.inputs + entry.outputs, physical)]
    entry.prepare(args, packed)
    seconds = entry.run(args, packed, workspace, calls=100)
    result = entry.outputs[0].to_logical(physical[len(entry.inputs)])

Nothing here checks a buffer. `packed` and `workspace` must be 64-byte aligned and as large as the attributes say.
"""

import time
from collections.abc import Sequence
from ctypes import Array as CArray
from ctypes import c_void_p

from tilewright.bundle import Bundle
from tilewright.processor import runtime_for
from tilewright.runtime import Library
from tilewright.tensors import Array, address


class Entry:
    """A buffer is an array or an address. `args` has every input, then every output."""

    def __init__(self, bundle: Bundle) -> None:
        manifest = bundle.manifest
        self.runtime = runtime_for(bundle)
        self.inputs, self.outputs = manifest.inputs, manifest.outputs
        self.packed_bytes, self.workspace_bytes = manifest.packed_bytes, manifest.workspace_bytes
        self._library = Library(bundle.file("binary"))
        self._prepare = self._library.function(f"{manifest.symbol}_prepare", None, c_void_p, c_void_p)
        self.prepare_address = self._library.address(f"{manifest.symbol}_prepare")
        self.run_address = self._library.address(f"{manifest.symbol}_run")

    def prepare(self, args: Sequence[Array | int], packed: Array | int) -> None:
        """Fill `packed` from the const inputs among `args`."""
        consts = [arg for arg, spec in zip(args, self.inputs, strict=False) if spec.const]
        self._prepare(_pointers(consts), _pointer(packed))

    def run(self, args: Sequence[Array | int], packed: Array | int, workspace: Array | int, calls: int = 1) -> float:
        """Run `calls` times in a native loop, on the shared pool, and return the seconds that all of them took."""
        arguments = self.run_address, _pointers(args), _pointer(packed), _pointer(workspace), calls
        start = time.perf_counter()
        self.runtime.repeat(*arguments)
        return time.perf_counter() - start


def _pointer(buffer: Array | int) -> int:
    return buffer if isinstance(buffer, int) else address(buffer)


def _pointers(buffers: Sequence[Array | int]) -> "CArray[c_void_p]":
    return (c_void_p * len(buffers))(*map(_pointer, buffers))
