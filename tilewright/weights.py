"""A model's weights, which stay in a file. They are read in chunks or mapped, and never held in memory whole."""

import hashlib
import mmap
import os
import tempfile
import weakref
from collections.abc import Iterable, Iterator
from functools import cached_property

import numpy as np

from tilewright.errors import BundleError
from tilewright.tensors import Array, aligned_empty

CHUNK_BYTES = 1 << 20


class Weights:
    """`size` bytes at `offset` in an open file. It keeps a descriptor of its own, so the file may be deleted."""

    def __init__(self, descriptor: int, offset: int, size: int, sha256: str) -> None:
        self._descriptor, self._offset, self._size, self._sha256 = os.dup(descriptor), offset, size, sha256
        weakref.finalize(self, os.close, self._descriptor).atexit = False
        self._stamp = self._current_stamp()

    @staticmethod
    def copied(chunks: Iterable[bytes], sha256: str) -> "Weights":
        """Weights in a temporary file that has no name, and so cannot be changed or left behind."""
        with tempfile.TemporaryFile(prefix="tilewright-") as file:
            file.writelines(chunks)
            file.flush()
            return Weights(file.fileno(), 0, file.tell(), sha256)

    def chunks(self) -> Iterator[bytes]:
        self.check_unchanged()
        return self._read()

    @cached_property
    def array(self) -> Array:
        """The bytes, read-only. A page takes up memory only once it has been read."""
        if not self._size:
            return aligned_empty(0)
        return np.frombuffer(self._mapping, np.uint8)[-self._size :]

    def release_pages(self) -> None:
        """Drop the pages that have been read from this process's memory. One that is read again comes back."""
        if self._size:
            self._mapping.madvise(mmap.MADV_DONTNEED)

    def check_unchanged(self) -> None:
        """A mapping shows whatever is written over its file, and reading past a new end would kill the process."""
        if (stamp := self._current_stamp()) != self._stamp:
            if sha256_of(self._read()) != self._sha256:
                raise BundleError(
                    "the model's bundle has been written over since it was loaded: load it again. "
                    "To replace a bundle that is in use, write a new file and rename it"
                )
            self._stamp = stamp

    @cached_property
    def _mapping(self) -> mmap.mmap:
        before = self._offset % mmap.ALLOCATIONGRANULARITY
        return mmap.mmap(self._descriptor, before + self._size, access=mmap.ACCESS_READ, offset=self._offset - before)

    def _read(self) -> Iterator[bytes]:
        for start in range(0, self._size, CHUNK_BYTES):
            yield os.pread(self._descriptor, min(CHUNK_BYTES, self._size - start), self._offset + start)

    def _current_stamp(self) -> tuple[int, int]:
        status = os.fstat(self._descriptor)
        return status.st_size, status.st_mtime_ns


def sha256_of(chunks: Iterable[bytes]) -> str:
    digest = hashlib.sha256()
    for chunk in chunks:
        digest.update(chunk)
    return digest.hexdigest()
