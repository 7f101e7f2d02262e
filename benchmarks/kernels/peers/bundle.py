"""A tuned bundle, called as a user calls it."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

import tilewright
from benchmarks.case import Case, Way, blank
from compiler import VERSION

__all__ = ["VERSION", "ways"]

PLACES_ITS_THREADS = True


def ways(case: Case, threads: int, bundle: str | Path | bytes) -> Iterator[Way]:
    kernel = tilewright.load(bundle)
    inputs = list(zip(kernel.manifest["inputs"], case.inputs, strict=True))
    fast = kernel.bind(**{tensor["name"]: array for tensor, array in inputs if tensor["const"]})
    yield Way(
        "bound", partial(fast, *[array for tensor, array in inputs if not tensor["const"]], out=blank(case.expected))
    )
