"""Indices, scopes, names, memory and parallel loops."""

import ctypes
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest

from compiler.driver import emit
from compiler.ir.dtypes import DType
from compiler.ir.expr import ZERO, Binary, Cast, Compare, Const, Index, Quotient, Remainder, Select
from compiler.ir.loops import (
    Allocate,
    Assign,
    Buffer,
    CallExtern,
    Home,
    If,
    Let,
    Load,
    Local,
    LoopKind,
    Prefetch,
    Space,
    Store,
)
from compiler.ir.program import ExternCall, Layout, Tensor
from compiler.machine import AVX2
from tests.compiler.codegen.harness import EMULATED, GCC, HOST, each, junk, loop, make_kernel

i, j = Index.of("i"), Index.of("j")
TASK = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_int64)
PARALLEL_FOR = ctypes.CFUNCTYPE(None, TASK, ctypes.c_void_p, ctypes.c_int64)


def integers(name, size):
    return Buffer(name, DType.i64, size)


@each(HOST, GCC)
def test_indices_are_exact_and_floor(setup):
    def formulas(x, divide, modulo, choose):
        shifted = [x, x - 7, -x, x * 2**33 + 5, x * 2**33 - 2**35]
        values = [f(value, d) for value in shifted for f in (divide, modulo) for d in (3, 8, 2**33 + 1)]
        return [*values, -divide(x, 3) * 5 - modulo(x - 9, 7), choose(x) * 2**30 * 4, x - 2**63]

    indices = formulas(
        i,
        lambda x, d: Index.of(Quotient(x, d)),
        lambda x, d: Index.of(Remainder(x, d)),
        lambda x: Index.of(Select(Compare("<", x, Index.of(4)), Index.of(3), Index.of(-2))),
    )
    y = integers("y", 12 * len(indices))
    body = [Store(Load(y, i * len(indices) + n), index) for n, index in enumerate(indices)]
    [result] = setup.run(make_kernel([], [y], [loop("i", 12, *body)]), [])
    expected = [formulas(x, int.__floordiv__, int.__mod__, lambda x: 3 if x < 4 else -2) for x in range(12)]
    assert result.reshape(12, -1).tolist() == expected


@each(HOST, GCC)
def test_variables_hide_earlier_ones_only_within_their_body(setup):
    y, v, scratch = integers("y", 6), Local("v", DType.i64), integers("scratch", 1)
    twice = Binary("+", v, v)
    run = [
        Let(v, Index.of(1)),
        Let(v, twice),
        Allocate(scratch, (Let(v, twice), Store(Load(y, ZERO), v))),
        Let(Local("unused", DType.i64), v),
        Let(v, Binary("+", v, Index.of(1))),
        loop(
            "i",
            4,
            If(
                Compare("==", i, Index.of(1)),
                (Let(v, twice), Store(Load(y, i), v)),
                (If(Compare("==", i, Index.of(2)), (Assign(v, twice),), (Store(Load(y, i - 1), v),)),),
            ),
            start=1,
        ),
        loop("i", 2, loop("i", Index.of(Binary("&", i, Index.of(1))) + 4, Store(Load(y, i), i), start=3)),
        Store(Load(y, Index.of(5)), v),
    ]
    [result] = setup.run(make_kernel([], [y], run, {"scratch": Home(Space.workspace)}, workspace_bytes=64), [])
    assert result.tolist() == [4, 6, 6, 3, 4, 6]


@each(HOST, GCC)
def test_any_names_will_do(setup):
    names = [
        "int",
        "C.acc",
        "C_acc",
        "C.acc.1",
        "größe",
        "大小",
        "小大",
        "1",
        "_",
        "*/ x",
        "f32",
        "start",
        "c",
        "closure",
    ]
    inputs, y = [integers(name, 1) for name in names], integers("args", 2 * len(names))
    body = [Let(Local(b.name, DType.i64), Binary("+", Load(b, ZERO), Index.of("int"))) for b in inputs]
    body += [Store(Load(y, Index.of("int") * len(names) + n), Local(name, DType.i64)) for n, name in enumerate(names)]
    kernel = make_kernel(inputs, [y], [loop("int", 2, *body, kind=LoopKind.parallel)], name="2 */ größe", threads=2)
    [result] = setup.run(kernel, [np.int64([10 * n]) for n in range(len(names))])
    assert result.tolist() == [10 * n + step for step in (0, 1) for n in range(len(names))]
    code = emit(kernel, AVX2)
    assert (code.source + code.header).isascii() and code.header.count("*/") == code.header.count("/*")


def staged_kernel(threads, rows):
    """y[pass, i, j] = (2 * w[j] + x[i]) * (pass + 1) + 5, through a buffer in every space."""
    x, w, y = integers("x", rows), integers("w", 4), integers("y", 2 * rows * 4)
    packed, shared, own, stack = integers("packed", 4), integers("shared", rows), integers("own", 4), integers("t", 1)
    scale, turn, five = Local("scale", DType.i64), Index.of("pass"), integers("five", 1)
    row = (
        loop("j", 4, Store(Load(own, j), Binary("+", Load(packed, j), Load(shared, i - 3)))),
        loop(
            "j",
            4,
            Allocate(
                stack,
                (
                    Store(Load(stack, ZERO), Binary("*", Load(own, j), scale)),
                    Store(
                        Load(y, turn * (rows * 4) + (i - 3) * 4 + j), Binary("+", Load(stack, ZERO), Load(five, ZERO))
                    ),
                ),
            ),
        ),
    )
    passes = loop(
        "pass", 2, Let(scale, turn + 1), loop("i", rows + 3, Allocate(own, row), start=3, kind=LoopKind.parallel)
    )
    copy = loop("i", rows, Store(Load(shared, i), Load(x, i)), kind=LoopKind.parallel)
    homes = {
        "packed": Home(Space.packed, 64),
        "own": Home(Space.task, 64),
        "shared": Home(Space.workspace, 64 + 64 * threads),
        "t": Home(Space.stack),
        "five": Home(Space.stack),
    }
    kernel = make_kernel([x, w], [y], [Store(Load(five, ZERO), Index.of(5)), Allocate(shared, (copy, passes))], homes)
    return replace(
        kernel,
        inputs=(kernel.inputs[0], replace(kernel.inputs[1], const=True)),
        prepare=(loop("j", 4, Store(Load(packed, j), Binary("+", Load(w, j), Load(w, j)))),),
        packed_bytes=128,
        workspace_bytes=64 + 64 * threads + 8 * rows,
        task_bytes=64,
        threads=threads,
    )


def staged_result(x, w):
    return np.concatenate([((2 * w + x[:, None]) * scale + 5).ravel() for scale in (1, 2)])


@each(HOST, GCC, EMULATED)
@pytest.mark.parametrize(("threads", "rows"), [(1, 5), (3, 1001)])
def test_buffers_lie_in_their_homes(setup, threads, rows):
    x, w = np.arange(rows) * 100, np.arange(4)
    assert (setup.run(staged_kernel(threads, rows), [x, w])[0] == staged_result(x, w)).all()


@pytest.fixture
def free_tasks(monkeypatch):
    """So that even a tiny loop is worth every thread."""
    monkeypatch.setattr("compiler.codegen.tasks.TASK_CYCLES", 1e-9)


@pytest.mark.parametrize(("threads", "count"), [(4, 100_003), (8, 3)])
@pytest.mark.usefixtures("free_tasks")
def test_each_iteration_runs_once_whichever_tasks_run_first(threads, count):
    y = integers("y", count)
    increment = Store(Load(y, i), Binary("+", Load(y, i), Index.of(1)))
    call = HOST.load(make_kernel([], [y], [loop("i", count, increment, kind=LoopKind.parallel)], threads=threads))
    visits, seen = np.zeros(count, np.int64), []

    @PARALLEL_FOR
    def together(task, closure, tasks):
        with ThreadPoolExecutor(tasks) as pool:
            list(pool.map(lambda number: task(closure, number), range(tasks)))

    @PARALLEL_FOR
    def last_alone(task, closure, tasks):
        task(closure, tasks - 1)
        seen.append((tasks, visits.min()))
        for number in range(tasks - 1):
            task(closure, number)

    for parallel_for in (None, together, last_alone):
        call([visits], parallel_for)
    assert (visits == 3).all()
    assert seen == [(min(threads, count), 3)]  # one task took over the others' shares


@pytest.mark.usefixtures("free_tasks")
def test_each_task_has_its_own_buffers():
    own, y = integers("own", 1), integers("y", 3)
    body = Allocate(own, (Store(Load(y, i), Load(own, ZERO)), Store(Load(own, ZERO), i)))
    fields = {"threads": 3, "task_bytes": 64, "workspace_bytes": 192}
    parallel = loop("i", 3, body, kind=LoopKind.parallel)
    call = HOST.load(make_kernel([], [y], [parallel, parallel], {"own": Home(Space.task)}, **fields))
    numbers, result = iter([1, 2]), np.zeros(3, np.int64)
    call([result], PARALLEL_FOR(lambda task, closure, _: task(closure, next(numbers))))
    assert result.tolist() == [2, 0, junk((1,), DType.i64)[0]]  # task 2 starts at its own share, and finds nothing left


def test_only_buffers_that_share_no_memory_are_restricted():
    a, b, c, y = (Buffer(name, DType.f32, 16) for name in "abcy")
    run = [Store(Load(to, ZERO), Load(source, ZERO)) for to, source in [(a, y), (c, a), (b, c), (y, b)]]
    homes = {"a": Home(Space.workspace), "b": Home(Space.workspace), "c": Home(Space.workspace, 64)}
    source = emit(make_kernel([], [y], run, homes, workspace_bytes=128), AVX2).source
    assert [f"restrict {name}_" in source for name in "abcy"] == [False, False, True, True]


@each(HOST, EMULATED)
def test_tables_of_pointers_and_prefetches_past_their_end(setup):
    layout = Layout(("n",), (Index.of(Remainder(Index.of("n"), 4)),), (Index.of(Quotient(Index.of("n"), 4)),))
    x, y = integers("x", 4), integers("y", 10)
    element = Load(x, Index.of(Remainder(i, 4)), Index.of(Quotient(i, 4)))
    ahead = [Prefetch(replace(element, block=i * 2**40)), Prefetch(Load(y, i - 2**50))]
    kernel = make_kernel([x], [y], [loop("i", 10, *ahead, Store(Load(y, i), element))])
    kernel = replace(kernel, inputs=(Tensor("x", DType.i64, (10,), layout=layout),))
    blocks = [np.arange(4) + 4 * n for n in range(3)]
    argument = np.arange(10) if setup is EMULATED else np.array([block.ctypes.data for block in blocks])
    assert setup.run(kernel, [argument])[0].tolist() == list(range(10))


@each(HOST, GCC)
def test_an_extern_is_pasted_once_and_called(setup):
    source = """#include <stdint.h>
        static void twice(const int64_t *x, int64_t *y, void *scratch) { *(int64_t *)scratch = *x; *y = 2 * *x; }"""
    x, y, z, scratch = (integers(name, 1) for name in ("twice", "y", "z", "scratch"))
    call = ExternCall("twice", ("x",), (), "twice", source, 8, None)
    run = [CallExtern(call, (x, y, scratch)), CallExtern(call, (y, z, scratch))]
    kernel = make_kernel([x], [y, z], run, {"scratch": Home(Space.workspace)}, workspace_bytes=64)
    assert np.ravel(setup.run(kernel, [np.int64([21])])).tolist() == [42, 84]


@each(HOST, GCC)
def test_what_is_not_chosen_is_not_read(setup):
    flag, x, y = Buffer("flag", DType.bool, 1), integers("x", 1), integers("y", 3)
    no, wild = Load(flag, ZERO), Load(x, Index.of(2**50))
    values = [
        Select(no, wild, Index.of(7)),
        Cast(Binary("and", no, Cast(wild, DType.bool)), DType.i64),
        Cast(Binary("or", Const(True, DType.bool), Cast(wild, DType.bool)), DType.i64),
    ]
    kernel = make_kernel([flag, x], [y], [Store(Load(y, Index.of(n)), value) for n, value in enumerate(values)])
    assert setup.run(kernel, [np.array([False]), np.int64([0])])[0].tolist() == [7, 0, 1]
