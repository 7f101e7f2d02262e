"""The zip that holds a bundle's files: reading one that may be damaged or hostile, and writing one as a stream."""

import io
import re
import stat
import struct
import zipfile
from collections.abc import Iterable, Iterator, Mapping
from typing import BinaryIO

from tilewright.errors import BundleError, damaged
from tilewright.tensors import ALIGNMENT
from tilewright.weights import CHUNK_BYTES

MAX_FILES = 10_000

_ESCAPING_PATH = re.compile(r"^/|^\w:|\\|\x00|(^|/)\.\.(/|$)")
_LOCAL_HEADER = struct.Struct("<26xHH")  # it ends with the lengths of the member's name and extra fields
_ZIP64_FIELD_BYTES = 20
_PADDING_FIELD, _PADDING_ID = struct.Struct("<HHH"), 0xD935  # as Android's zipalign writes it: id, length, alignment


class Reader:
    """`sizes` has each member's unpacked size, so that limits can be checked before anything is read."""

    def __init__(self, file: BinaryIO) -> None:
        self._file, self._archive = file, zipfile.ZipFile(file)
        entries = self._archive.infolist()
        if len(entries) > MAX_FILES:
            raise BundleError(f"the bundle is over the limit of {MAX_FILES} files")
        for entry in entries:
            check_path(entry.orig_filename)
            if stat.S_ISLNK(entry.external_attr >> 16):
                raise BundleError(f"the bundle holds a link, {entry.filename!r}, which may lead outside itself")
            if entry.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
                raise damaged(f"{entry.filename} is neither stored nor deflated")
        self.sizes = {entry.filename: entry.file_size for entry in entries}
        if len(self.sizes) < len(entries):
            raise damaged("two of its files have the same name")

    def chunks(self, name: str) -> Iterator[bytes]:
        if name not in self.sizes:
            raise damaged(f"it has no {name}")
        with self._archive.open(name) as member:
            while chunk := member.read(CHUNK_BYTES):
                yield chunk

    def mappable_offset(self, name: str) -> int | None:
        """Where the member's bytes start in the file, if they are uncompressed and aligned."""
        entry = self._archive.getinfo(name)
        self._file.seek(entry.header_offset)
        lengths: tuple[int, int] = _LOCAL_HEADER.unpack(self._file.read(_LOCAL_HEADER.size))
        offset = entry.header_offset + _LOCAL_HEADER.size + sum(lengths)
        return offset if entry.compress_type == zipfile.ZIP_STORED and offset % ALIGNMENT == 0 else None


def check_path(name: str) -> None:
    if _ESCAPING_PATH.search(name):
        raise BundleError(f"the bundle names the path {name!r}, which may lead outside itself")


def zipped(files: Mapping[str, bytes]) -> bytes:
    """Nothing is compressed or dated, so the same files always give the same bytes."""
    output = io.BytesIO()
    with zipfile.ZipFile(output, "w") as archive:
        for name, content in files.items():
            archive.writestr(_entry(name), content)
    return output.getvalue()


def zipped_with(files: Mapping[str, bytes], large_name: str, large_chunks: Iterable[bytes]) -> Iterator[bytes]:
    """Stream a zip of `files` and one more member, which may be of any size and is aligned so that it can be mapped."""
    output, entry = _Outbox(), _entry(large_name)
    with zipfile.ZipFile(output, "w") as archive:
        for name, content in files.items():
            archive.writestr(_entry(name), content)
        header_bytes = _LOCAL_HEADER.size + len(large_name.encode()) + _PADDING_FIELD.size + _ZIP64_FIELD_BYTES
        padding = -(output.tell() + header_bytes) % ALIGNMENT
        entry.extra = _PADDING_FIELD.pack(_PADDING_ID, 2 + padding, ALIGNMENT) + bytes(padding)
        with archive.open(entry, "w", force_zip64=True) as member:
            for chunk in large_chunks:
                member.write(chunk)
                yield output.take()
    yield output.take()


def _entry(name: str) -> zipfile.ZipInfo:
    entry = zipfile.ZipInfo(name)
    entry.external_attr = (stat.S_IFREG | 0o644) << 16
    return entry


class _Outbox(io.RawIOBase):
    """Holds what is written until it is taken. It cannot seek, so zipfile puts each checksum after its member."""

    def __init__(self) -> None:
        self._pending: list[bytes] = []
        self._position = 0

    def write(self, data: bytes) -> int:  # type: ignore[override]
        self._pending.append(data)
        self._position += len(data)
        return len(data)

    def tell(self) -> int:
        return self._position

    def take(self) -> bytes:
        taken, self._pending = self._pending, []
        return b"".join(taken)
