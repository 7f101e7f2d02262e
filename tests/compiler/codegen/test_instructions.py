"""Cross-compiles for every kind of machine, and reads the assembly."""

import platform
import re
import subprocess
from dataclasses import replace

import pytest

from compiler.codegen import feature_flags
from compiler.driver import emit
from compiler.ir.dtypes import DType
from compiler.ir.expr import ZERO, Binary, Cast, Const, Unary
from compiler.ir.loops import Broadcast, Buffer, Load, Store
from compiler.machine import AVX2, SSE2
from tests.compiler.codegen.harness import FULL_AVX512, FULL_NEON, WARNINGS, make_kernel
from tests.compiler.codegen.test_vectors import dot_kernel
from tests.tools import require
from tuner.building.toolchain import clang_command

MACHINES = {
    "sse2": SSE2,
    "avx2": replace(AVX2, features=(*AVX2.features, "avxvnni")),
    "avx512": FULL_AVX512,
    "neon": FULL_NEON,
}
EXPECTED = {
    "sse2": "maxps minpd sqrtps pmaddwd movntps sfence",
    "avx2": "vmaxps vminpd vsqrtpd vroundps vcvtph2ps vcvtps2ph vmaskmovps vpmaddwd vpdpbusd vmovntps sfence",
    "avx512": "vmaxps vminpd vsqrtpd vrndscaleps vscalefps vcvtph2ps vcvtps2ph vmovdqu8 vpmaddwd vpdpbusd vmovntps"
    " vdpbf16ps",
    "neon": "fmax fmin fsqrt frintn frintm frintp fcvtl fcvtn smlal sdot udot usdot bfdot",
}
BUILDS = [(name, "clang") for name in MACHINES]
BUILDS += [(name, "gcc") for name, machine in MACHINES.items() if machine.architecture == platform.machine()]


def assemble(kernel, machine, compiler):
    """With gcc, no flags but those for the instruction sets."""
    command = clang_command(machine) if compiler == "clang" else [require("gcc"), "-O2", *feature_flags(machine)]
    source = emit(kernel, machine).source
    built = subprocess.run([*command, *WARNINGS, "-S", "-xc", "-", "-o-"], input=source, capture_output=True, text=True)
    assert not built.stderr
    return built.stdout


def storing(kernel, values, lanes, streaming=False):
    """`kernel`, which then stores each value in an output of its own."""
    sizes = [(tensor.name, tensor.dtype, tensor.size) for tensor in (*kernel.inputs, *kernel.outputs)]
    old = [Buffer(*size) for size in sizes]
    new = [Buffer(f"out{len(old) + n}", value.dtype, lanes) for n, value in enumerate(values)]
    run = [Store(Load(y, ZERO, None, lanes), value, streaming) for y, value in zip(new, values, strict=True)]
    return make_kernel(old[: len(kernel.inputs)], old[len(kernel.inputs) :] + new, [*kernel.run, *run])


def with_operands(kernel):
    operands = {dtype: Buffer(dtype.name, dtype, 64) for dtype in DType}
    old = [[Buffer(t.name, t.dtype, t.size) for t in side] for side in (kernel.inputs, kernel.outputs)]
    return make_kernel([*old[0], *operands.values()], old[1], kernel.run), operands


@pytest.mark.parametrize(("name", "compiler"), BUILDS)
def test_helpers_become_the_instructions_of_the_machine_and_call_nothing(name, compiler):
    machine = MACHINES[name]
    kernel, operands = with_operands(dot_kernel(machine))
    for dtype in (DType.f32, DType.f64):
        lanes = machine.lanes(dtype)
        x, y = Load(operands[dtype], ZERO, None, lanes), Load(operands[dtype], ZERO + 32, None, lanes, lanes - 1)
        functions = ("exp", "expm1", "log", "log1p", "tanh", "erf", "sigmoid")
        values = [Unary(op, x) for op in ("sqrt", "floor", "ceil", "round", *functions)]
        values += [Binary("max", x, y), Binary("min", x, y), Binary("atan2", x, y)]
        values += [Binary("**", x, y)] * (dtype is DType.f32) + [Cast(x, other) for other in DType]
        values += [Cast(Load(buffer, ZERO, None, lanes), dtype) for buffer in operands.values()]
        kernel = storing(kernel, values, lanes, streaming=True)
    assembly = assemble(kernel, machine, compiler)
    assert not set(EXPECTED[name].split()) - set(re.findall(r"\w+", assembly))
    called = re.findall(r"^\s+(?:callq?|bl)\s+(\w+)", assembly, re.MULTILINE)
    assert all(function.startswith(("tw_", "sqrt")) for function in called), called  # gcc sets errno unless told not to


@pytest.mark.parametrize(("name", "compiler"), [build for build in BUILDS if build[0] != "sse2"])
def test_a_multiply_add_with_relu_takes_two_instructions(name, compiler):
    machine = MACHINES[name]
    (kernel, operands), lanes = with_operands(make_kernel([], [], [])), machine.lanes(DType.f32)
    a, b, c = (Load(operands[DType.f32], ZERO + 16 * n, None, lanes) for n in range(3))
    relu = Binary("max", Binary("+", a, Binary("*", b, c)), Broadcast(Const(0.0, DType.f32), lanes))
    assembly = assemble(storing(kernel, [relu], lanes), machine, compiler)
    arithmetic = re.findall(r"^\s+(v(?!mov|p?xor|zero)[a-z]+|f[a-z]+)", assembly, re.MULTILINE)
    assert arithmetic == (["fmla", "fmax"] if name == "neon" else ["vfmadd", "vmaxps"])
