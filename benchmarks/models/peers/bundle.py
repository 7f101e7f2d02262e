"""A model's bundle, called as a user calls it."""

from collections.abc import Iterator
from functools import partial

import tilewright
from benchmarks.case import Case, Way, blank
from benchmarks.models.peers import Entry
from compiler import VERSION

__all__ = ["VERSION", "ways"]

PLACES_ITS_THREADS = True


def ways(case: Case, threads: int, entry: Entry) -> Iterator[Way]:
    model, output = tilewright.load(entry.file), blank(case.expected)
    yield Way("bundle", partial(model, **entry.inputs(case), out={model.output_names[0]: output}), lambda _: output)
