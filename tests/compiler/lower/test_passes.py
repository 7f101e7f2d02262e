"""What makes kernels fast, seen in the lowered loops."""

import ctypes.util

import numpy as np
import pytest

from compiler.driver import lower
from compiler.frontend import parse
from compiler.ir.expr import Select, walk
from compiler.ir.loops import Allocate, Assign, Dot, For, If, Lanes, Let, Load, Space, Store, expressions, statements
from compiler.machine import AVX2, AVX512, NEON
from compiler.schedule import apply_schedule
from tests.compiler.codegen.harness import HOST
from tests.scheduling import MATMUL, assert_right, definition, step, tiled_matmul


def lowered(source, params, steps, machine=AVX2):
    return lower(apply_schedule(parse(source, params), steps), machine, 2)


def nodes(body, kind):
    return [n for stmt in statements(body) for expr in expressions(stmt) for n in walk(expr) if isinstance(n, kind)]


def innermost(body):
    loops = [stmt for stmt in statements(body) if isinstance(stmt, For)]
    return [loop for loop in loops if not any(isinstance(inner, For) for inner in statements(loop.body))]


def updates(loop):
    return [stmt for stmt in loop.body if isinstance(stmt, Assign)]


def test_every_tile_and_tail_is_straight_code_on_registers():
    kernel = lowered(MATMUL, {"M": 509, "K": 1021, "N": 241}, tiled_matmul(depth=256))
    loops = innermost(kernel.run)
    assert sorted(len(updates(loop)) for loop in loops) == [5, 6, 10, 12]
    assert all(isinstance(stmt, Assign | Let) for loop in loops for stmt in loop.body)
    assert not any(isinstance(stmt, Allocate) for stmt in statements(kernel.run))


def test_tails_are_shared_by_all_blocks():
    steps = tiled_matmul()
    steps[4:4] = [step("split", "C", "i.o", factor=12, names=["blocks", "tiles"])]
    steps[-2] = step("cache_write", "C", "tiles")
    loops = innermost(lowered(MATMUL, {"M": 509, "K": 64, "N": 32}, steps).run)
    assert sorted(len(updates(loop)) for loop in loops) == [10, 12]


def test_vectors_take_the_machines_width():
    for machine, lanes in ((NEON, 4), (AVX2, 8), (AVX512, 16)):
        [loop] = innermost(lowered(MATMUL, {"M": 12, "K": 32, "N": 32}, tiled_matmul(), machine).run)
        assert {stmt.local.lanes for stmt in loop.body} == {lanes} and len(updates(loop)) == 96 // lanes


def test_each_shared_factor_is_loaded_once_into_a_register():
    [loop] = innermost(lowered(MATMUL, {"M": 6, "K": 32, "N": 16}, tiled_matmul()).run)
    assert [stmt.pinned for stmt in loop.body if isinstance(stmt, Let)] == [True] * (6 + 2)
    assert not any(isinstance(node, Load) for update in updates(loop) for node in walk(update.value))


def test_updates_hold_the_smaller_operand():
    [loop] = innermost(lowered(MATMUL, {"M": 6, "K": 32, "N": 64}, tiled_matmul(rows=3, columns=32)).run)
    columns = [load.offset.offset for load in nodes(loop.body, Load) if load.buffer.name == "B"]
    assert columns == sorted(columns) and all(stmt.pinned for stmt in loop.body)


def test_a_partitioned_loop_has_an_interior_without_tests():
    source = definition("X: f32[100]", "Y[i:100] = pad(X[i - 2], 0) + pad(X[i + 3], 0)")
    loops = innermost(lowered(source, {}, [step("partition", "Y", "i")]).run)
    assert [(loop.start.offset, loop.stop.offset) for loop in loops] == [(0, 2), (2, 97), (97, 100)]
    assert not nodes(loops, Select)


def test_a_tile_whose_results_are_masked_skips_its_reduction():
    source = definition("A: f32[M, 8]", "C[i:M, j:M] = sum[k:8](A[i, k] * A[j, k]) if j <= i else -inf", "C")
    assert_right(source, {"M": 45}, tiled_matmul())
    branches = [stmt for stmt in statements(lowered(source, {"M": 48}, tiled_matmul()).run) if isinstance(stmt, If)]
    assert any(innermost(branch.then) and not branch.otherwise for branch in branches)


def test_strided_loads_become_a_transpose():
    steps = [step("split", "Y", axis, factor=8) for axis in "ij"]
    steps += [step("reorder", "Y", loops=["j.o", "i.i"]), step("unroll", "Y", "i.i"), step("vectorize", "Y", "j.i")]
    for dtype in ("f32", "f64", "i16"):
        source = definition(f"X: {dtype}[N, M]", "Y[i:M, j:N] = X[j, i]")
        assert not nodes(lowered(source, {"M": 16, "N": 24}, steps).run, Lanes)
        assert_right(source, {"M": 21, "N": 27}, steps)


def test_a_tensorized_loop_is_exact_at_the_extremes_and_in_its_tails():
    source = definition("A: u8[7, 35], B: const[i8[35, 29]]", "C[i:7, j:29] = sum[k:35](A[i, k] * B[k, j])", "C")
    steps = [
        step("split", "C", "j", factor=16),
        step("split", "C", "k", factor=2),
        step("reorder", "C", loops=["j.o", "k.o", "k.i", "j.i"]),
        step("vectorize", "C", "j.i"),
        step("tensorize", "C", "k.i"),
    ]
    packing = [
        step("cache_read", "C", tensor="A", dtype="i16"),
        step("cache_read", "C", tensor="B", dtype="i16", layout="lambda k, j: (j // 16, k // 2, j % 16, k % 2)"),
    ]
    assert {dot.instruction.name for dot in nodes(lowered(source, {}, steps + packing).run, Dot)} == {"pmaddwd"}
    assert not nodes(lowered(source, {}, steps).run, Dot)
    for schedule in (steps, steps + packing):
        assert_right(source, {}, schedule)


def test_a_large_local_buffer_is_not_on_the_stack_and_const_work_is_not_in_run():
    steps = [*tiled_matmul(depth=512), step("cache_read", "C", "k.o", tensor="B"), step("cache_read", "C", tensor="A")]
    kernel = lowered(MATMUL.replace("A: f32[M, K]", "A: const[f32[M, K]]"), {"M": 12, "K": 1024, "N": 64}, steps)
    assert (kernel.homes["B.cache"].space, kernel.homes["A.cache"].space) == (Space.task, Space.packed)
    assert kernel.workspace_bytes == 2 * 512 * 16 * 4
    assert "A.cache" not in {stmt.place.buffer.name for stmt in statements(kernel.run) if isinstance(stmt, Store)}


@pytest.mark.parametrize("kind", ["const[f32[K, N]]", "f32[K, N]"])
def test_junk_in_the_padding_of_a_copy_takes_no_part_in_arithmetic(kind):
    """Products of small integers are exact, so only junk can raise a floating-point flag."""
    steps = [*tiled_matmul(), step("cache_read", "C", tensor="B", layout="lambda k, j: (j // 16, k, j % 16)")]
    source = MATMUL.replace("B: f32[K, N]", f"B: {kind}")
    call = HOST.load(lowered(source, {"M": 6, "K": 8, "N": 29}, steps, HOST.machine))
    a, b, c = np.full((6, 8), 3, np.float32), np.ones((8, 29), np.float32), np.zeros((6, 29), np.float32)
    libm, every_flag = ctypes.CDLL(ctypes.util.find_library("m")), -1
    libm.feclearexcept(every_flag)
    call([a, b, c])
    assert libm.fetestexcept(every_flag) == 0
    assert (c == 24).all()
