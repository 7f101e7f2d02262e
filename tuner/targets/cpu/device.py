"""This machine's processor as a `Device`, with its roofline measured."""

import hashlib
import json
import os
import re
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from ctypes import c_float, c_int64, c_void_p
from functools import cache
from pathlib import Path

import numpy as np

from compiler.machine import Machine
from tilewright import available_cores
from tilewright.runtime import Library
from tilewright.tensors import address, aligned_empty
from tuner.building.toolchain import build_library
from tuner.measure.processor_lock import processor_lock
from tuner.records import Device
from tuner.targets.cpu.host import cpu_name, host_machine

_STEPS = 500_000
_COPY_LIMITS = 32 << 20, 256 << 20


def local_device(folder: Path | None = None) -> Device:
    """The roofline is measured once, and kept in `folder`."""
    machine, name, cores = host_machine(), cpu_name(), available_cores()
    kind = device_kind(name, machine, cores)
    peak_flops, bandwidth = stored_roofline(folder, kind, lambda: _roofline(machine, cores))
    return Device("cpu", kind, f"{name}, {cores} core{'s' * (cores > 1)}", cores, machine, peak_flops, bandwidth)


def device_kind(name: str, machine: Machine, cores: int) -> str:
    """A readable name, and a hash of all else that makes timings differ."""
    words = re.findall(r"[a-z0-9]+", re.sub(r"\((r|tm)\)|@.*|\bcpu\b|\bprocessor\b", "", name.lower()))
    facts = [name, machine.architecture, sorted(machine.features), machine.l1_bytes, machine.l2_bytes, machine.l3_bytes]
    return "-".join([*words[:5], f"{cores}c", hashlib.sha256(json.dumps(facts).encode()).hexdigest()[:8]])


def stored_roofline(folder: Path | None, kind: str, measure: Callable[[], tuple[float, float]]) -> tuple[float, float]:
    if folder is None:
        return measure()
    path = folder / "devices" / f"{kind}.json"
    with suppress(OSError, ValueError, KeyError, TypeError):
        stored = json.loads(path.read_text())
        return float(stored["peak_flops"]), float(stored["bandwidth"])
    peak_flops, bandwidth = measure()
    with suppress(OSError):  # it is only a cache
        path.parent.mkdir(parents=True, exist_ok=True)
        draft = path.with_suffix(f".{os.getpid()}")
        draft.write_text(json.dumps({"peak_flops": peak_flops, "bandwidth": bandwidth}))
        draft.replace(path)
    return peak_flops, bandwidth


@cache
def _roofline(machine: Machine, cores: int) -> tuple[float, float]:
    chains = machine.vector_registers * 3 // 4
    with processor_lock(lambda: False, exclusive=True), tempfile.TemporaryDirectory(prefix="tilewright-") as scratch:
        path = Path(scratch) / "roofline.so"
        build_library({"roofline.c": _source(machine.vector_bytes, chains)}, path, machine)
        library = Library(path.read_bytes())
        multiply_add = library.function("multiply_add", c_float, c_float, c_int64)
        flops = 2 * _STEPS * chains * machine.vector_bytes // 4
        copy = library.function("copy", None, c_void_p, c_void_p, c_int64)
        size = min(max(2 * machine.l3_bytes, _COPY_LIMITS[0]), _COPY_LIMITS[1])
        return flops / _fastest(lambda: multiply_add(0.5, _STEPS), 20), _bandwidth(copy, size, cores)


def _bandwidth(copy: Callable[[int, int, int], None], size: int, cores: int) -> float:
    source, target = aligned_empty((2, cores, size // cores // 64 * 64))
    with ThreadPoolExecutor(cores) as pool:
        list(pool.map(np.ndarray.fill, source, [1] * cores))
        arguments = [address(row) for row in target], [address(row) for row in source], [source.shape[1]] * cores
        return 2 * int(source.size) / _fastest(lambda: list(pool.map(copy, *arguments)), 6)


def _fastest(work: Callable[[], object], tries: int) -> float:
    times = []
    for _ in range(tries):
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return min(times)


def _source(vector_bytes: int, chains: int) -> str:
    names = [f"a{i}" for i in range(chains)]
    starts = ", ".join(f"{name} = factor + {i}.f" for i, name in enumerate(names))
    steps = " ".join(f"{name} = {name} * factor + factor;" for name in names)
    return f"""
typedef float vector __attribute__((vector_size({vector_bytes})));

float multiply_add(float x, long long steps) {{
    vector factor = (vector){{x, x / 2}} + x / 2, {starts};
    while (steps--) {{ {steps} }}
    vector total = {" + ".join(names)};
    float result = 0;
    for (int lane = 0; lane < {vector_bytes // 4}; lane++) result += total[lane];
    return result;
}}

void copy(vector *target, const vector *source, long long bytes) {{
    for (long long i = 0; i < bytes / {vector_bytes}; i++) target[i] = source[i];
}}
"""
