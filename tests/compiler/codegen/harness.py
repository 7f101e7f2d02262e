"""Builds hand-made kernels, and calls them through their ABI."""

import ctypes
import platform
import tempfile
from dataclasses import dataclass, replace
from math import prod
from pathlib import Path

import ml_dtypes  # noqa: F401 (teaches NumPy bfloat16)
import numpy as np
import pytest

from compiler.driver import emit
from compiler.ir.dtypes import DType
from compiler.ir.expr import Index
from compiler.ir.loops import Buffer, For, Home, Kernel, Load, Space, Store
from compiler.ir.program import Tensor
from compiler.machine import AVX512, NEON, SSE2, Machine
from tests.emulation import run_emulated
from tests.tools import require
from tuner.building.toolchain import build_library
from tuner.targets.cpu.host import host_machine

FULL_NEON = replace(NEON, features=("neon", "dotprod", "i8mm", "bf16"))
FULL_AVX512 = replace(AVX512, features=(*AVX512.features, "avx512vnni", "avx512bf16"))
BASELINE = SSE2 if platform.machine() == "x86_64" else NEON
WARNINGS = ("-Wall", "-Werror")
TRAP_UNDEFINED = (
    "-fsanitize=signed-integer-overflow,shift,integer-divide-by-zero,float-cast-overflow",
    "-fsanitize-trap=all",
)


@dataclass(frozen=True)
class Setup:
    """Source is printed for `machine`, and built with the flags of `built_for`."""

    name: str
    machine: Machine
    compiler: str | None = None
    built_for: Machine | None = None
    flags: tuple[str, ...] = ()

    def run(self, kernel, inputs):
        if self.name == "neon":
            return run_emulated(emit(kernel, self.machine), self.machine, inputs)
        outputs = [junk(tensor.shape, tensor.dtype) for tensor in kernel.outputs]
        self.load(kernel)([*inputs, *outputs])
        return outputs

    def load(self, kernel):
        """A function of the arguments, each an array or an address, and optionally a `parallel_for`."""
        code = emit(kernel, self.machine)
        with tempfile.TemporaryDirectory() as folder:
            path, compiler = Path(folder, "kernel.so"), self.compiler and require(self.compiler)
            build_library({"k.c": code.source}, path, self.built_for or self.machine, compiler, WARNINGS + self.flags)
            library = ctypes.CDLL(path)

        def call(arguments, parallel_for=None):
            addresses = [a if isinstance(a, int) else a.ctypes.data for a in arguments]
            consts = [address for address, tensor in zip(addresses, kernel.inputs, strict=False) if tensor.const]
            packed, workspace = aligned(kernel.packed_bytes), aligned(kernel.workspace_bytes)
            library[f"{code.manifest['symbol']}_prepare"](pointers(consts), packed.ctypes)
            library[f"{code.manifest['symbol']}_run"](
                pointers(addresses), packed.ctypes, workspace.ctypes, parallel_for
            )

        return call


HOST = Setup("host", host_machine())
GCC = Setup("gcc", host_machine(), "gcc")
# The portable bodies of the helpers, as when someone leaves out the flags that the header lists.
FLAGLESS = Setup("flagless", FULL_AVX512 if BASELINE is SSE2 else FULL_NEON, built_for=BASELINE, flags=TRAP_UNDEFINED)
EMULATED = Setup("neon", FULL_NEON)


def each(*setups):
    return pytest.mark.parametrize("setup", setups, ids=lambda setup: setup.name)


def pointers(addresses):
    return (ctypes.c_void_p * len(addresses))(*addresses)


def aligned(size):
    raw = np.full(size + 64, 0xFE, np.uint8)
    return raw[-raw.ctypes.data % 64 :][:size]


def junk(shape, dtype):
    return aligned(prod(shape) * dtype.bytes).view(dtype.numpy_name).reshape(shape)


def dtype_of(array):
    return next(dtype for dtype in DType if dtype.numpy_name == array.dtype.name)


def make_kernel(inputs, outputs, run, homes=None, **fields):
    """Every one of the buffers `inputs` and `outputs` is a one-dimensional argument."""
    tensors = [tuple(Tensor(b.name, b.dtype, (b.size,)) for b in side) for side in (inputs, outputs)]
    arguments = {b.name: Home(Space.argument, position) for position, b in enumerate([*inputs, *outputs])}
    kernel = Kernel("test", *tensors, (), tuple(run), arguments | (homes or {}), 0, 0, 0, 1)
    return replace(kernel, **fields)


def loop(variable, stop, *body, start=0, **fields):
    return For(variable, Index.of(start), Index.of(stop), body, **fields)


def map_lanes(setup, cases):
    """Run every case `(make, arrays, lanes)` in one kernel. `make` turns loads from `arrays` into an expression."""
    inputs, outputs, run = {}, [], []
    for make, arrays, lanes in cases:
        for array in arrays:
            inputs.setdefault(id(array), (Buffer(f"in{len(inputs)}", dtype_of(array), array.size), array))
        offset, size = Index.of("i") * lanes, arrays[0].size
        assert size % lanes == 0
        value = make(*(Load(inputs[id(array)][0], offset, lanes=lanes) for array in arrays))
        outputs.append(Buffer(f"out{len(outputs)}", value.dtype, size))
        run.append(loop("i", size // lanes, Store(Load(outputs[-1], offset, lanes=lanes), value)))
    buffers, arrays = zip(*inputs.values(), strict=True)
    return setup.run(make_kernel(buffers, outputs, run), arrays)


def ulps(actual, exact):
    """Errors in units of the last place of `actual`'s type. Where the rounded value is not finite, 0 or infinity."""
    with np.errstate(all="ignore"):
        rounded = exact.astype(actual.dtype)
        spacing = np.abs(rounded) - np.nextafter(np.abs(rounded), -1)
        error = np.abs(actual - exact.astype(np.float64)) / spacing
    same = (actual == rounded) | (np.isnan(actual) & np.isnan(rounded))
    return np.where(np.isfinite(rounded) & np.isfinite(actual), error, np.where(same, 0, np.inf))
