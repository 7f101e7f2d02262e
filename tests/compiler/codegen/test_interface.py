"""The header, the manifest, and use from programs that know nothing of Python."""

import subprocess
from dataclasses import replace

import numpy as np
import pytest

from compiler.codegen import feature_flags
from compiler.driver import emit
from compiler.ir.dtypes import DType
from compiler.ir.expr import Index, Quotient, Remainder
from compiler.ir.program import Layout, Tensor
from compiler.machine import AVX2
from tests.compiler.codegen.harness import WARNINGS, make_kernel
from tests.compiler.codegen.test_statements import staged_kernel, staged_result
from tests.tools import require
from tuner.targets.cpu.host import host_machine

CALL = """
  {{
    int64_t x[{macro}_ARG0_ELEMENTS], w[] = {{0, 1, 2, 3}}, y[{macro}_ARG2_ELEMENTS];
    for (int i = 0; i < {macro}_ARG0_ELEMENTS; i++) x[i] = 100 * i;
    alignas({macro}_ALIGNMENT) char packed[{macro}_PACKED_BYTES];
    alignas({macro}_ALIGNMENT) char workspace[{macro}_WORKSPACE_BYTES];
    const void *consts[] = {{w}};
    void *args[] = {{x, w, y}};
    {symbol}_prepare(consts, packed);
    {symbol}_run(args, packed, workspace, in_order);
    for (int i = 0; i < {macro}_ARG2_ELEMENTS; i++) printf("%d ", (int)y[i]);
  }}
"""
MAIN = """
#include <stdalign.h>
#include <stdio.h>
#include "k0.h"
#include "k1.h"
static void in_order(tw_task task, void *closure, int64_t tasks) {{
  for (int64_t t = 0; t < tasks; t++) task(closure, t);
}}
int main(void) {{{calls}}}
"""


@pytest.mark.parametrize(("compiler", "main"), [("gcc", "main.c"), ("g++", "main.cpp")])
def test_two_kernels_of_one_name_link_into_a_program(tmp_path, compiler, main):
    machine, sizes, calls = host_machine(), (3, 5), ""
    for n, rows in enumerate(sizes):
        code = emit(staged_kernel(2, rows), machine)
        (tmp_path / f"k{n}.c").write_text(code.source)
        (tmp_path / f"k{n}.h").write_text(code.header)
        calls += CALL.format(symbol=code.manifest["symbol"], macro=code.manifest["symbol"].upper())
        assert " ".join(feature_flags(machine)) in code.header
    (tmp_path / main).write_text(MAIN.format(calls=calls))
    subprocess.run([require("gcc"), "-O2", *WARNINGS, "-c", "k0.c", "k1.c"], cwd=tmp_path, check=True)
    subprocess.run([require(compiler), *WARNINGS, main, "k0.o", "k1.o", "-o", "main"], cwd=tmp_path, check=True)
    printed = subprocess.run([tmp_path / "main"], capture_output=True, check=True).stdout.split()
    expected = np.concatenate([staged_result(np.arange(rows) * 100, np.arange(4)) for rows in sizes])
    assert list(map(int, printed)) == expected.tolist()


def test_layouts_are_data_in_the_manifest_and_prose_in_the_header():
    n, c = Index.of("n"), Index.of("c")
    layout = Layout(("n", "c"), (Index.of(Remainder(c + 1, 8)) * 2 + 1,), (n, Index.of(Quotient(c + 1, 8))))
    x, y = Tensor("X", DType.f16, (3, 20), True, layout), Tensor("Y", DType.bool, ())
    code = emit(replace(make_kernel([], [], []), inputs=(x,), outputs=(y,), threads=4, workspace_bytes=128), AVX2)
    shifted = ["+", ["axis", 1], 1]
    described = {
        "table": [["axis", 0], ["//", shifted, 8]],
        "block": [["+", ["*", ["%", shifted, 8], 2], 1]],
        "table_shape": [3, 3],
        "block_shape": [16],
    }
    assert code.manifest == {
        "name": "test",
        "symbol": code.manifest["symbol"],
        "target": "cpu",
        "architecture": "x86_64",
        "features": ["sse2", "avx2", "fma", "f16c"],
        "threads": 4,
        "packed_bytes": 0,
        "workspace_bytes": 128,
        "alignment": 64,
        "inputs": [{"name": "X", "dtype": "f16", "shape": [3, 20], "const": True, "layout": described}],
        "outputs": [{"name": "Y", "dtype": "bool", "shape": [], "const": False, "layout": None}],
    }
    assert "element (i0, i1) in block [i0][(i1 + 1) // 8] at [(i1 + 1) % 8 * 2 + 1]" in code.header
    assert "_ARG0_BLOCKS 9\n" in code.header and "_ARG0_BLOCK_ELEMENTS 16\n" in code.header


def test_the_symbol_follows_the_code():
    symbols = [emit(staged_kernel(2, rows), AVX2).manifest["symbol"] for rows in (3, 3, 4)]
    assert symbols[0] == symbols[1] != symbols[2]
