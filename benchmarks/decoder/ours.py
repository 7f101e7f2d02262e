"""A bundle's stream, called from Python."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

import tilewright
from benchmarks.case import Array, Way
from benchmarks.decoder.session import timed_call
from compiler import VERSION

__all__ = ["VERSION", "Session", "ways"]

PLACES_ITS_THREADS = True


class Session:
    def __init__(self, bundle: Path) -> None:
        self._stream = tilewright.load(bundle).stream()
        self.reset = self._stream.reset

    def feed(self, tokens: Sequence[int]) -> Array:
        return self._stream(np.array([tokens]))["logits"].reshape(-1)


def ways(case: None, threads: int, bundle: Path, phase: str, tokens: list[int]) -> Iterator[Way]:
    yield Way("stream", timed_call(Session(bundle), phase, tokens))
