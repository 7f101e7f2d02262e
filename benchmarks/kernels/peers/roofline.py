"""The machine's limits as a contender, so that they are measured beside each row and under the same load."""

import tempfile
from collections.abc import Iterator
from ctypes import c_int64, c_void_p
from functools import cache, partial
from importlib import resources
from pathlib import Path

import numpy as np

from benchmarks.case import Way, aligned
from tilewright.runtime import Library
from tuner.building.toolchain import build_library
from tuner.targets.cpu.host import cpu_name, host_machine

VERSION = cpu_name()
PEAK_FLOPS_A_THREAD = 100_000_000  # about a millisecond

_CHAINS = host_machine().vector_registers * 3 // 4
_GRAIN = 256  # bytes: four of the widest vectors


def ways(case: None, threads: int, unit: str, amount: int) -> Iterator[Way]:
    """Ways to do `amount` "flops" in f32, to read and write that many "bytes" in all, or that many of "reads"."""
    library = _library()
    run = library.function("on_threads", None, c_void_p, c_int64, c_void_p, c_void_p, c_int64)
    if unit == "flops":
        steps = round(amount / (threads * _CHAINS * 2 * host_machine().vector_bytes // 4))
        yield Way("multiply_add", partial(run, library.address("multiply_add"), threads, None, None, steps))
        return
    share = max(1, round(amount / ((1 if unit == "reads" else 2) * threads * _GRAIN))) * _GRAIN
    target, source = (aligned(np.ones(share * threads, np.uint8)).ctypes.data_as(c_void_p) for _ in range(2))
    copies, reads = ("copy_vectors", "copy_streaming", "copy_memcpy"), ("read_one_stream", "read_four_streams")
    for name in reads if unit == "reads" else copies:
        yield Way(name, partial(run, library.address(name), threads, target, source, share))


@cache
def _library() -> Library:
    native = resources.files("tilewright") / "native"
    sources = {name: (native / name).read_text() for name in ("tilewright_runtime.c", "tilewright_runtime.h")}
    sources["roofline.c"] = Path(__file__).with_suffix(".c").read_text()
    with tempfile.TemporaryDirectory() as folder:
        flags = [f"-DVECTOR_BYTES={host_machine().vector_bytes}", f"-DCHAINS={_CHAINS}"]
        build_library(sources, Path(folder, "roofline.so"), host_machine(), flags=flags)
        return Library(Path(folder, "roofline.so").read_bytes())
