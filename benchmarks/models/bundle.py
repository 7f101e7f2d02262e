"""A model's bundle, called as a user calls it."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

import tilewright
from benchmarks.case import Array, Way, aligned
from compiler import VERSION

__all__ = ["VERSION", "ways"]

PLACES_ITS_THREADS = True


def ways(_: None, threads: int, bundle: Path, inputs: dict[str, Array]) -> Iterator[Way]:
    model, inputs = tilewright.load(bundle), {name: aligned(array) for name, array in inputs.items()}
    yield Way("bundle", partial(model, **inputs, out=model(**inputs)))
