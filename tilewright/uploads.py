"""A model's files, and the multipart form in which a client sends them."""

import io
import json
import mmap
import os
import secrets
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path, PurePosixPath
from typing import Any

from tilewright.weights import CHUNK_BYTES


@dataclass(frozen=True)
class ModelUpload:
    name: str
    onnx: Path | bytes
    options: Mapping[str, Any]  # the job's fields
    data: Mapping[str, Path] = field(default_factory=dict)  # the files of external data, by location

    @property
    def size(self) -> int:
        return sum(map(_size, [self.onnx, *self.data.values()]))

    def form(self) -> tuple[dict[str, str], Iterator[bytes]]:
        """The request's headers and its body. Only one file is open at a time, since a model may have thousands."""
        boundary = secrets.token_hex(16)
        parts: list[tuple[str, Path | bytes]] = [
            ('name="options"', json.dumps(self.options).encode()),
            (f'name="model"; filename="{_quoted(self.name)}.onnx"', self.onnx),
            *((f'name="data"; filename="{_quoted(location)}"', path) for location, path in self.data.items()),
        ]
        pieces: list[Path | bytes] = []
        for names, content in parts:
            head = f"--{boundary}\r\nContent-Disposition: form-data; {names}\r\n\r\n"
            pieces += [head.encode(errors="replace"), content, b"\r\n"]
        pieces.append(f"--{boundary}--\r\n".encode())
        media_type, length = f"multipart/form-data; boundary={boundary}", sum(map(_size, pieces))
        return {"Content-Type": media_type, "Content-Length": str(length)}, _chunks(pieces)


def external_files(onnx: Path, locations: Iterable[str]) -> dict[str, Path]:
    """Find the files of a model's external data. Raises `ValueError` for a location outside the model's folder.

    A link may also lead into the folder that the ONNX file's own link leads to, as in Hugging Face's cache.
    """
    folders, files = (onnx.parent.resolve(), onnx.resolve().parent), {}
    with onnx.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
        for location in locations:
            problem = f"{onnx}: its external weights cannot be read: {location!a:.200}"
            if content.find(location.encode()) < 0:  # a server reports the locations, and may not choose others
                raise ValueError(f"{problem} is not named by the model")
            relative = PurePosixPath(location)
            is_plain = location.isprintable() and not relative.is_absolute() and ".." not in relative.parts
            if not is_plain or not any(map(Path(os.path.realpath(onnx.parent / relative)).is_relative_to, folders)):
                raise ValueError(f"{problem} lies outside the model's folder")
            if not os.path.isfile(onnx.parent / relative):
                raise ValueError(f"{problem} is not a file in the model's folder")
            files[location] = onnx.parent / relative
    return files


def _quoted(filename: str) -> str:
    return " ".join(filename.splitlines()).replace("\\", "\\\\").replace('"', '\\"')


def _size(piece: Path | bytes) -> int:
    return piece.stat().st_size if isinstance(piece, Path) else len(piece)


def _chunks(pieces: Iterable[Path | bytes]) -> Iterator[bytes]:
    for piece in pieces:
        with piece.open("rb") if isinstance(piece, Path) else io.BytesIO(piece) as file:
            yield from iter(partial(file.read, CHUNK_BYTES), b"")
