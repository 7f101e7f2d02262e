"""Buffers that show when a kernel strays: junk all round them, and beyond that pages that fault."""

import ctypes
import mmap
from math import prod
from typing import Any

import numpy as np

from tilewright.tensors import ALIGNMENT, Array, TensorSpec, address

_FENCE = 16 * mmap.PAGESIZE
_BLOCK_GAP = 64

_libc = ctypes.CDLL(None, use_errno=True)
_libc.mprotect.argtypes = ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int


class Guarded:
    """`blocks` runs of `size` bytes, with gaps between them.

    If `flush`, the last one ends against the fence, so that a read past it faults. Otherwise the first starts at an odd
    multiple of `alignment`, just after the other fence.
    """

    def __init__(self, name: str, size: int, alignment: int, flush: bool, junk: int, blocks: int = 1) -> None:
        self.name, self._size, self._junk, self._blocks = name, size, junk, blocks
        self._stride = size + _BLOCK_GAP
        span = max(blocks * self._stride - _BLOCK_GAP, 0)
        room = (span // mmap.PAGESIZE + 2) * mmap.PAGESIZE
        whole = np.frombuffer(mmap.mmap(-1, room + 2 * _FENCE, mmap.MAP_PRIVATE), np.uint8)
        _protect(whole[:_FENCE], 0)
        _protect(whole[-_FENCE:], 0)
        self._room = whole[_FENCE:-_FENCE]
        self._start = (room - span) // alignment * alignment if flush else alignment
        self._stop = self._start + span
        self.address = address(self._room) + self._start
        self.spoil()

    def spoil(self) -> None:
        self._room.fill(self._junk)

    def freeze(self) -> None:
        """From now on a write faults."""
        _protect(self._room, mmap.PROT_READ)

    def view(self, dtype: np.dtype[Any], table_shape: tuple[int, ...], block_shape: tuple[int, ...]) -> Array:
        strides = [prod(table_shape[i + 1 :]) * self._stride for i in range(len(table_shape))]
        strides += [prod(block_shape[i + 1 :]) * dtype.itemsize for i in range(len(block_shape))]
        return np.ndarray(table_shape + block_shape, dtype, self._room, self._start, strides)

    def damage(self) -> str | None:
        """Describe the first write outside the blocks."""
        if (before := self._room[: self._start] != self._junk).any():
            return f"it wrote {self._start - before.argmax()} bytes before the start of {self.name}"
        if (after := self._room[self._stop :] != self._junk).any():
            return f"it wrote past the end of {self.name}, at byte {after.argmax()} beyond it"
        if self._blocks > 1:
            between = self._room[self._start : self._stop - self._size].reshape(-1, self._stride)[:, self._size :]
            if (blocks := (between != self._junk).any(1)).any():
                return f"it wrote past the end of block {blocks.argmax()} of {self.name}"
        return None


class GuardedTensor(Guarded):
    """`argument` is what a kernel takes for it."""

    def __init__(self, spec: TensorSpec, flush: bool, junk: int) -> None:
        item = spec.dtype.itemsize
        super().__init__(spec.name, prod(spec.block_shape) * item, item, flush, junk, prod(spec.table_shape))
        self.physical = self.view(spec.dtype, spec.table_shape, spec.block_shape)
        self.argument = spec.argument(self.physical)


def guarded_scratch(name: str, size: int, flush: bool, junk: int) -> Guarded:
    return Guarded(name, size, ALIGNMENT, flush, junk)


def _protect(pages: Array, protection: int) -> None:
    if _libc.mprotect(address(pages), pages.size, protection):
        raise OSError(ctypes.get_errno(), "mprotect failed")
