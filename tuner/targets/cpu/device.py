"""This machine's processor as a `Device`, with its roofline and its caches' speeds measured."""

import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from ctypes import c_float, c_int64, c_void_p
from functools import cache
from pathlib import Path

import numpy as np

from compiler.machine import Machine
from tilewright import available_cores
from tilewright.runtime import Library
from tilewright.tensors import address, aligned_empty
from tuner.building.toolchain import library_bytes
from tuner.measure.processor_lock import processor_lock
from tuner.processes.stopping import never
from tuner.records import Device
from tuner.targets.cpu.cost_model import cycles_per_second
from tuner.targets.cpu.host import cpu_name, host_machine
from tuner.targets.devices import Measurements, device_kind, measured_device

_STEPS = 500_000
_SCANNED_BYTES = 8 << 20  # in each try, which is then too short for the scheduler to interrupt often
_COPY_LIMITS = 32 << 20, 256 << 20


def local_device(folder: Path | None = None) -> Device:
    machine, name, cores = host_machine(), cpu_name(), available_cores()
    title = f"{name}, {cores} core{'s' * (cores > 1)}"
    return measured_device(device_kind(name, machine, cores), title, cores, machine, folder, _measure)


@cache
def _measure(machine: Machine, cores: int) -> Measurements:
    chains = machine.vector_registers * 3 // 4
    with processor_lock(never, exclusive=True):
        library = Library(library_bytes({"roofline.c": _source(machine.vector_bytes, chains)}, machine))
        multiply_add = library.function("multiply_add", c_float, c_float, c_int64)
        peak_flops = 2 * _STEPS * chains * machine.vector_bytes // 4 / _fastest(lambda: multiply_add(0.5, _STEPS), 20)
        scan, hertz = library.function("scan", None, c_void_p, c_int64, c_int64), cycles_per_second(peak_flops, machine)
        sizes = machine.l1_bytes // 2, machine.l2_bytes // 2, min(4 * machine.l2_bytes, machine.l3_bytes)
        reading = [_speed(scan, size) for size in sizes]
        figures = {"l2_bytes_per_cycle": reading[1] / hertz, "l3_bytes_per_cycle": reading[2] / hertz}
        mirror = library.function("mirror", None, c_void_p, c_int64, c_int64)
        speeds = tuple(max(read, _speed(mirror, size)) for read, size in zip(reading, sizes, strict=True))
        copy = library.function("copy", None, c_void_p, c_void_p, c_int64)
        size = min(max(2 * machine.l3_bytes, _COPY_LIMITS[0]), _COPY_LIMITS[1])
        return Measurements(peak_flops, _bandwidth(copy, size, cores), figures, speeds)


def _speed(scan: Callable[[int, int, int], None], size: int) -> float:
    """The bytes that one core touches in a second, going over a buffer of this size again and again."""
    buffer, rounds = aligned_empty((size // 4096 * 4096,)), -(-_SCANNED_BYTES // size)
    buffer.fill(1)
    return rounds * int(buffer.size) / _fastest(lambda: scan(address(buffer), buffer.size, rounds), 12)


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

void scan(const volatile vector *source, long long bytes, long long rounds) {{
    while (rounds--)
        for (long long i = 0; i < bytes / {vector_bytes}; i += 4) {{
            vector a = source[i], b = source[i + 1], c = source[i + 2], d = source[i + 3];
        }}
}}

void mirror(volatile vector *buffer, long long bytes, long long rounds) {{
    long long half = bytes / {vector_bytes} / 2;
    while (rounds--)
        for (long long i = 0; i < half; i += 2) buffer[half + i] = buffer[i], buffer[half + i + 1] = buffer[i + 1];
}}

void copy(vector *target, const vector *source, long long bytes) {{
    for (long long i = 0; i < bytes / {vector_bytes}; i++) target[i] = source[i];
}}
"""
