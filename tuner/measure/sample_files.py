"""Samples in files, so that they outlive the process that worked them out, and no kernel can write to them."""

import mmap
import pickle
from pathlib import Path

from tilewright.files import replace_file
from tuner.reference import Sample

_ALIGNMENT = 64


def save(samples: list[Sample], path: Path) -> None:
    buffers: list[pickle.PickleBuffer] = []
    outline = pickle.dumps(samples, 5, buffer_callback=buffers.append)
    views = [buffer.raw() for buffer in buffers]
    pieces = [memoryview(pickle.dumps((outline, list(map(len, views))))), *views]
    replace_file(path, (part for piece in pieces for part in (piece, bytes(-len(piece) % _ALIGNMENT))))


def mapped(path: Path) -> tuple[list[Sample], mmap.mmap]:
    """The samples, whose arrays are views of the mapping."""
    with path.open("rb") as file:
        outline, sizes = pickle.load(file)
        position, mapping = file.tell(), mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
    buffers = []
    for size in sizes:
        position += -position % _ALIGNMENT
        buffers.append(memoryview(mapping)[position : position + size])
        position += size
    return pickle.loads(outline, buffers=buffers), mapping
