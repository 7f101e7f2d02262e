"""Buffers that reveal stray accesses. Each is surrounded by junk bytes, and beyond those by guard pages that fault."""

import ctypes
import mmap
from collections.abc import Callable, Sequence
from math import prod
from typing import Any
from weakref import WeakSet

import numpy as np

from tilewright.entry import Entry
from tilewright.tensors import ALIGNMENT, Array, TensorSpec, address
from tuner.measure.limits import time_limit

_GUARD_BYTES = 16 * mmap.PAGESIZE
_BLOCK_GAP = 64

_libc = ctypes.CDLL(None, use_errno=True)
_libc.mprotect.argtypes = ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int


class Guarded:
    """`blocks` runs of `size` bytes, with gaps between them.

    If `at_end`, the last one ends against the guard pages, so that a read past it faults. Otherwise the first starts
    at an odd multiple of `alignment`, just after the guard pages in front.
    """

    def __init__(self, name: str, size: int, alignment: int, at_end: bool, junk: int, blocks: int = 1) -> None:
        self.name, self._size, self._junk, self._blocks = name, size, junk, blocks
        self._stride = size + _BLOCK_GAP
        span = max(blocks * self._stride - _BLOCK_GAP, 0)
        room = (span // mmap.PAGESIZE + 2) * mmap.PAGESIZE
        whole = np.frombuffer(mmap.mmap(-1, room + 2 * _GUARD_BYTES, mmap.MAP_PRIVATE), np.uint8)
        _protect(whole[:_GUARD_BYTES], 0)
        _protect(whole[-_GUARD_BYTES:], 0)
        self.room = whole[_GUARD_BYTES:-_GUARD_BYTES]
        self._start = (room - span) // alignment * alignment if at_end else alignment
        self._stop = self._start + span
        self.address = address(self.room) + self._start
        self.is_frozen = False
        self.fill_with_junk()
        _alive.add(self)

    def fill_with_junk(self) -> None:
        self.room.fill(self._junk)

    def freeze(self) -> None:
        """From now on a write faults."""
        _protect(self.room, mmap.PROT_READ)
        self.is_frozen = True

    def view(self, dtype: np.dtype[Any], table_shape: tuple[int, ...], block_shape: tuple[int, ...]) -> Array:
        strides = [prod(table_shape[i + 1 :]) * self._stride for i in range(len(table_shape))]
        strides += [prod(block_shape[i + 1 :]) * dtype.itemsize for i in range(len(block_shape))]
        return np.ndarray(table_shape + block_shape, dtype, self.room, self._start, strides)

    def damage(self) -> str | None:
        """Describe the first write outside the blocks."""
        if (before := self.room[: self._start] != self._junk).any():
            return f"it wrote {self._start - before.argmax()} bytes before the start of {self.name}"
        if (after := self.room[self._stop :] != self._junk).any():
            return f"it wrote past the end of {self.name}, at byte {after.argmax()} beyond it"
        if self._blocks > 1:
            between = self.room[self._start : self._stop - self._size].reshape(-1, self._stride)[:, self._size :]
            if (blocks := (between != self._junk).any(1)).any():
                return f"it wrote past the end of block {blocks.argmax()} of {self.name}"
        return None


_alive = WeakSet[Guarded]()


def around(place: int) -> Guarded | None:
    """The buffer in whose room an address lies. An empty buffer may lie at the very end of it."""
    return next((each for each in _alive if 0 <= place - address(each.room) <= each.room.size), None)


class GuardedTensor(Guarded):
    """`physical` is the tensor's memory, and `argument` is what a kernel takes for it: that, or a table of pointers."""

    def __init__(self, spec: TensorSpec, at_end: bool, junk: int) -> None:
        item = spec.dtype.itemsize
        super().__init__(spec.name, prod(spec.block_shape) * item, item, at_end, junk, prod(spec.table_shape))
        self.physical = self.view(spec.dtype, spec.table_shape, spec.block_shape)
        self.argument = spec.argument(self.physical)


def guarded_input(spec: TensorSpec, array: Array, at_end: bool, junk: int) -> GuardedTensor:
    """A read-only copy of the array, in the tensor's layout."""
    tensor = GuardedTensor(spec, at_end, junk)
    spec.to_physical(array, into=tensor.physical)
    tensor.freeze()
    return tensor


def guarded_run(
    entry: Entry,
    inputs: Sequence[Array],
    outputs: Sequence[GuardedTensor],
    at_end: bool,
    junk: int,
    limits: tuple[float, float],
    after_packing: Callable[[], None] = lambda: None,
) -> tuple[float, str | None]:
    """Pack and run once, each within its limit in seconds. Gives the seconds of the run, and any stray write."""
    args = [*inputs, *(output.argument for output in outputs)]
    packed = Guarded("the packed constants", entry.packed_bytes, ALIGNMENT, at_end, junk)
    workspace = Guarded("the workspace", entry.workspace_bytes, ALIGNMENT, at_end, junk)
    with time_limit(limits[0]):
        entry.prepare(args, packed.address)
    after_packing()
    packed.freeze()
    with time_limit(limits[1]) as paused:
        seconds = entry.run(args, packed.address, workspace.address) - paused()
    return seconds, next(filter(None, (buffer.damage() for buffer in (*outputs, packed, workspace))), None)


def _protect(pages: Array, protection: int) -> None:
    if _libc.mprotect(address(pages), pages.size, protection):
        raise OSError(ctypes.get_errno(), "mprotect failed")
