"""Runs generated kernels for 64-bit Arm under QEMU, as static programs that need no Arm C library."""

import subprocess
import tempfile
from math import erf, prod
from pathlib import Path

import ml_dtypes  # noqa: F401 (teaches NumPy bfloat16)
import numpy as np

from compiler.ir.dtypes import DType
from tests.tools import require
from tuner.building.toolchain import clang_command

# The program asks this process for each value of a libm function, over the pipes that also carry the arrays.
LIBM = {
    "sin": np.sin,
    "cos": np.cos,
    "exp": np.exp,
    "log": np.log,
    "tanh": np.tanh,
    "erf": np.frompyfunc(erf, 1, 1),
    "pow": np.float_power,
    "fmod": np.fmod,
}
DONE = -1

RUNTIME = """
#include <stddef.h>
#include "kernel.h"

static long system_call(long number, long a, void *b, long c) {
  register long x8 __asm__("x8") = number, x0 __asm__("x0") = a, x1 __asm__("x1") = (long)b, x2 __asm__("x2") = c;
  __asm__ volatile("svc 0" : "+r"(x0) : "r"(x8), "r"(x1), "r"(x2) : "memory");
  return x0;
}

static void transfer(int writing, void *data, long size) {
  for (long done; size; data = (char *)data + done, size -= done)
    if ((done = system_call(63 + writing, writing, data, size)) <= 0) system_call(94, 1, 0, 0);
}

static double ask(double function, double a, double b) {
  double message[] = {function, a, b};
  transfer(1, message, sizeof message);
  transfer(0, message, sizeof *message);
  return *message;
}

void *memset(void *to, int byte, size_t size) {
  while (size--) ((char *)to)[size] = byte;
  return to;
}

void *memcpy(void *to, const void *from, size_t size) {
  while (size--) ((char *)to)[size] = ((const char *)from)[size];
  return to;
}

static void backwards(tw_task task, void *closure, int64_t tasks) {
  while (tasks--) task(closure, tasks);
}
"""


def run_emulated(code, machine, inputs):
    """The outputs of `code` for `inputs`, both in their logical shapes. Outputs and scratch start as junk."""
    qemu, manifest = require(f"qemu-{machine.architecture}"), code.manifest
    assert machine.architecture == "aarch64"
    tensors = manifest["inputs"] + manifest["outputs"]
    stored = b"".join(_laid_out(t, array).tobytes() for t, array in zip(manifest["inputs"], inputs, strict=True))
    with tempfile.TemporaryDirectory() as folder:
        for name, text in {"kernel.c": code.source, "kernel.h": code.header, "main.c": _main(manifest)}.items():
            Path(folder, name).write_text(text)
        clang = clang_command(machine)
        subprocess.run([*clang, "-c", "kernel.c", "main.c"], cwd=folder, check=True)
        subprocess.run([clang[0], "ld.lld", "-static", "kernel.o", "main.o", "-o", "main"], cwd=folder, check=True)
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        with subprocess.Popen([qemu, "-cpu", "max", "main"], cwd=folder, **pipes) as process:
            _converse(process, stored)
            raw = [process.stdout.read(_bytes(tensor)) for tensor in tensors[len(inputs) :]]
    assert process.returncode == 0
    return [np.frombuffer(data, _dtype(t))[_positions(t)] for t, data in zip(manifest["outputs"], raw, strict=True)]


def _converse(process, reply):
    functions = list(LIBM.values())
    while True:
        process.stdin.write(reply)
        process.stdin.flush()
        message = process.stdout.read(24)
        assert message, f"the emulated kernel ended with status {process.wait()}"
        function, *operands = np.frombuffer(message).reshape(3, 1)
        if function[0] == DONE:
            return
        function = functions[int(function[0])]
        with np.errstate(all="ignore"):
            reply = np.float64(function(*operands[: function.nin])[0]).tobytes()


def _main(manifest):
    tensors, symbol, count = manifest["inputs"] + manifest["outputs"], manifest["symbol"], len(manifest["inputs"])
    lines = [RUNTIME]
    for number, name in enumerate(LIBM):
        for type, suffix in (("double", ""), ("float", "f")):
            second = (f", {type} b", "b") if name in ("pow", "fmod") else ("", "0")
            lines.append(f"{type} {name}{suffix}({type} a{second[0]}) {{ return ask({number}, a, {second[1]}); }}")
    for type, suffix in (("double", ""), ("float", "f")):
        lines.append(f"void sincos{suffix}({type} a, {type} *s, {type} *c) {{ *s = sin(a), *c = cos(a); }}")
    sizes = {f"data{n}": _bytes(tensor) for n, tensor in enumerate(tensors)}
    sizes |= {"packed": manifest["packed_bytes"], "workspace": manifest["workspace_bytes"]}
    lines += [f"static _Alignas(64) char {name}[{size + 1}];" for name, size in sizes.items()]
    lines += ["void _start(void) {", *(f"memset({name}, 0xfe, sizeof {name});" for name in sizes)]
    pointers = [f"data{n}" for n in range(len(tensors))]
    for n, tensor in enumerate(tensors):
        if tensor["layout"] and tensor["layout"]["table"]:
            blocks, pointers[n] = prod(tensor["layout"]["table_shape"]), f"table{n}"
            lines.append(f"static void *table{n}[{blocks + 1}];")
            lines.append(
                f"for (long b = 0; b < {blocks}; b++) table{n}[b] = data{n} + b * {_bytes(tensor) // max(blocks, 1)};"
            )
    consts = [pointer for pointer, tensor in zip(pointers, tensors, strict=True) if tensor["const"]]
    lines += [
        *(f"transfer(0, data{n}, {_bytes(tensors[n])});" for n in range(count)),
        f"{symbol}_prepare((const void *[]){{{', '.join([*consts, '0'])}}}, packed);",
        f"{symbol}_run((void *[]){{{', '.join(pointers)}}}, packed, workspace, backwards);",
        f"transfer(1, (double[3]){{{DONE}}}, 24);",
        *(f"transfer(1, data{n}, {_bytes(tensors[n])});" for n in range(count, len(tensors))),
        "system_call(94, 0, 0, 0);\n}",
    ]
    return "\n".join(lines)


def _dtype(tensor):
    return np.dtype(DType(tensor["dtype"]).numpy_name)


def _stored_shape(tensor):
    layout = tensor["layout"]
    return layout["table_shape"] + layout["block_shape"] if layout else tensor["shape"]


def _bytes(tensor):
    return prod(_stored_shape(tensor)) * _dtype(tensor).itemsize


def _laid_out(tensor, array):
    assert array.dtype == _dtype(tensor) and list(array.shape) == tensor["shape"]
    stored = np.zeros(prod(_stored_shape(tensor)), array.dtype)
    stored[_positions(tensor)] = array
    return stored


def _positions(tensor):
    """Where each element lies, with the blocks of a table end to end."""
    shape, layout = tensor["shape"], tensor["layout"]
    if not layout:
        return np.arange(prod(shape)).reshape(shape)
    axes, operators = np.indices(shape), {"+": np.add, "*": np.multiply, "//": np.floor_divide, "%": np.mod}

    def evaluate(x):
        if isinstance(x, int):
            return x
        return axes[x[1]] if x[0] == "axis" else operators[x[0]](evaluate(x[1]), evaluate(x[2]))

    position = np.zeros(shape, int)
    for coordinate, extent in zip(layout["table"] + layout["block"], _stored_shape(tensor), strict=True):
        position = position * extent + evaluate(coordinate)
    return position
