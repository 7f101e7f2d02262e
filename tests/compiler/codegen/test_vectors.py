"""Partial and streaming accesses, shuffles, masks and dot products."""

import ctypes
import mmap
from dataclasses import replace
from functools import partial

import numpy as np

from compiler.ir.dtypes import DType
from compiler.ir.expr import ZERO, Binary, Cast, Compare, Index, Select, Unary
from compiler.ir.loops import Assign, Broadcast, Buffer, Dot, Lanes, Let, Load, Local, Shuffle, Store
from tests.compiler.codegen.harness import EMULATED, FLAGLESS, GCC, HOST, each, junk, loop, make_kernel, map_lanes

SETUPS = each(HOST, GCC, FLAGLESS, EMULATED)
PARTS = [(DType.f32, 8, active) for active in range(8)] + [
    (DType.f32, 2, 1),
    (DType.f32, 16, 11),
    (DType.f64, 4, 3),
    (DType.i16, 16, 6),
    (DType.f16, 8, 7),
    (DType.u8, 64, 45),
    (DType.i8, 4, 3),
    (DType.bool, 8, 5),
]


def counting(size, dtype):
    return np.arange(1, size + 1).astype(dtype.numpy_name)


@SETUPS
def test_partial_loads_give_zeros_and_partial_stores_spare_the_rest(setup):
    inputs, outputs, run = [], [], []
    for n, (dtype, lanes, active) in enumerate(PARTS):
        source, loaded, stored = (Buffer(f"{name}{n}", dtype, lanes) for name in ("source", "loaded", "stored"))
        inputs.append(source)
        outputs += [loaded, stored]
        run.append(Store(Load(loaded, ZERO, None, lanes), Load(source, ZERO, None, lanes, active)))
        run.append(Store(Load(stored, ZERO, None, lanes, active), Load(source, ZERO, None, lanes)))
    arrays = [counting(lanes, dtype) for dtype, lanes, _ in PARTS]
    results = iter(setup.run(make_kernel(inputs, outputs, run), arrays))
    for (dtype, lanes, active), array in zip(PARTS, arrays, strict=True):
        for rest in (np.zeros_like(array), junk((lanes,), dtype)):
            assert next(results).tobytes() == array[:active].tobytes() + rest[active:].tobytes()


@each(HOST, GCC, FLAGLESS)
def test_partial_accesses_may_end_where_memory_does(setup):
    pages = np.frombuffer(mmap.mmap(-1, 2 * mmap.PAGESIZE), np.uint8)
    end = pages.ctypes.data + mmap.PAGESIZE
    assert ctypes.CDLL(None).mprotect(ctypes.c_void_p(end), mmap.PAGESIZE, 0) == 0
    buffers = [Buffer(f"x{n}", dtype, active) for n, (dtype, _, active) in enumerate(PARTS)]
    places = [
        Load(buffer, ZERO, None, lanes, active) for buffer, (_, lanes, active) in zip(buffers, PARTS, strict=True)
    ]
    for place in places[3], places[9], places[13]:
        other = replace(place, buffer=replace(place.buffer, name="other"))
        call = setup.load(make_kernel([place.buffer], [other.buffer], [Store(other, place)]))
        before, after = counting(place.active, place.dtype), junk((place.active,), place.dtype)
        call([before, end - before.nbytes])
        call([end - before.nbytes, after])
        assert (after == before).all()


@SETUPS
def test_streaming_stores_take_any_alignment(setup):
    x, cases = Buffer("x", DType.f32, 96), [(lanes, shift) for lanes in (2, 4, 8, 32) for shift in (0, 1)]
    outputs = [Buffer(f"y{lanes}_{shift}", DType.f32, 96 + shift) for lanes, shift in cases]
    run = []
    for y, (lanes, shift) in zip(outputs, cases, strict=True):
        at = Index.of("i") * lanes
        run.append(loop("i", 96 // lanes, Store(Load(y, at + shift, None, lanes), Load(x, at, None, lanes), True)))
    values = counting(96, DType.f32)
    for result in setup.run(make_kernel([x], outputs, run), [values]):
        assert (result[-96:] == values).all()


@SETUPS
def test_shuffles_and_lanes(setup):
    chosen = (9, 0, 15, 3, 3, 8, 1, 7)
    makers = [
        lambda a, b: Shuffle(a, b, chosen),
        lambda a, b: Lanes(tuple(Shuffle(a, b, (lane,)) for lane in chosen)),
        lambda a, b: Shuffle(Shuffle(a, b, chosen[:4]), Shuffle(a, b, chosen[4:]), tuple(range(8))),
        lambda a, b: Shuffle(Broadcast(Shuffle(a, b, (9,)), 8), Shuffle(a, b, chosen), (5, *range(9, 16))),
    ]
    random, cases, expected = np.random.default_rng(0), [], []
    for dtype in (DType.f32, DType.bf16, DType.i8, DType.i64, DType.bool):
        a, b = (random.integers(0, 2 if dtype is DType.bool else 99, 32).astype(dtype.numpy_name) for _ in "ab")
        cases += [(make, (a, b), 8) for make in makers]
        expected += [np.hstack([a.reshape(4, 8), b.reshape(4, 8)])[:, chosen].ravel()] * len(makers)
    for actual, wanted in zip(map_lanes(setup, cases), expected, strict=True):
        assert actual.tobytes() == wanted.tobytes()


@SETUPS
def test_masks_of_different_widths_meet_in_variables_choices_and_shuffles(setup):
    inputs = [Buffer("a", DType.f64, 8), Buffer("b", DType.i32, 8), Buffer("c", DType.bool, 8)]
    a, b, c = (Load(buffer, ZERO, None, 8) for buffer in inputs)
    wide, narrow = Compare("<", a, Cast(b, DType.f64)), Compare("!=", b, Unary("abs", b))
    yes, mask = Load(inputs[2], ZERO), Local("mask", DType.bool, 8)
    values = [
        mask,
        Select(yes, wide, c),
        Select(Unary("not", yes), narrow, wide),
        Shuffle(narrow, wide, (0, 8, 1, 9, 2, 10, 3, 11)),
        Binary("or", Broadcast(yes, 8), wide),
        Binary("and", Broadcast(yes, 8), narrow),
    ]
    outputs = [Buffer(f"y{n}", DType.bool, 8) for n in range(len(values))]
    run = [Let(mask, c), Assign(mask, Binary("and", wide, mask)), Assign(mask, Binary("or", narrow, mask))]
    run += [Store(Load(y, ZERO, None, 8), value) for y, value in zip(outputs, values, strict=True)]
    a, b, c = np.array([0.0, 9, 0, 9, 0, 9, 0, 9]), np.int32([1, 1, 1, -1, 1, 1, -1, 1]), np.arange(8) < 3
    wide, negative = a < b, b < 0
    expected = [wide & c | negative, wide, wide, np.stack([negative, wide], 1).ravel()[:8], [1] * 8, negative]
    results = setup.run(make_kernel(inputs, outputs, run), [a, b, c])
    assert [result.view(np.uint8).tolist() for result in results] == np.array(expected, int).tolist()


@each(HOST, GCC)
def test_a_scalar_condition_chooses_between_any_vectors(setup):
    def choose(arms, a, b):
        return Select(Compare("==", Index.of("i"), ZERO), *arms(a, b))

    cases, expected = [], []
    for dtype in (DType.f32, DType.i32):
        a, b = counting(8, dtype), -counting(8, dtype)
        for arms, then, otherwise in [
            (lambda a, b: (a, Broadcast(replace(b, lanes=1), 4)), a, np.repeat(b[::4], 4)),
            (lambda a, b: (Binary("*", a, b), a), a * b, a),
            (lambda a, b: (Unary("abs", b), Shuffle(a, b, (4, 5, 6, 7))), a, b),
        ]:
            cases.append((partial(choose, arms), (a, b), 4))
            expected.append([*then[:4], *otherwise[4:]])
    assert [result.tolist() for result in map_lanes(setup, cases)] == expected


def dot_kernel(machine):
    """For each instruction, 16 sums in which neither operand, the first and the second is shared by all lanes."""
    lanes, inputs, outputs, run = machine.lanes(DType.i32), [], [], []
    for dot in machine.dots:
        inputs += [Buffer(f"{dot.name}.{n}", dtype, 16 * dot.terms) for n, dtype in enumerate((dot.a, dot.b))]
        for shared in (None, 0, 1):
            outputs.append(Buffer(f"{dot.name}.sum.{shared}", dot.total_type, 16))
            operands = [
                Load(buffer, ZERO, None, dot.terms)
                if side == shared
                else Load(buffer, Index.of("i") * (lanes * dot.terms), None, lanes * dot.terms)
                for side, buffer in enumerate(inputs[-2:])
            ]
            total = Broadcast(Cast(Index.of(7), dot.total_type), lanes)
            place = Load(outputs[-1], Index.of("i") * lanes, None, lanes)
            run.append(loop("i", 16 // lanes, Store(place, Dot(dot, total, *operands))))
    return make_kernel(inputs, outputs, run)


@SETUPS
def test_dot_products_are_exact(setup):
    kernel, random, arrays, expected = dot_kernel(setup.machine), np.random.default_rng(0), [], []
    for dot in setup.machine.dots:
        limits = [(-255, 255) if dtype.is_float else dtype.limits for dtype in (dot.a, dot.b)]  # bf16 holds these
        a, b = (random.integers(*each, (16, dot.terms), endpoint=True) for each in limits)
        for n, (i, j) in enumerate([(0, 0), (0, 1), (1, 0), (1, 1)], 1):  # where a saturating instruction would fail
            a[n], b[n] = limits[0][i], limits[1][j]
        arrays += [a.astype(dot.a.numpy_name).ravel(), b.astype(dot.b.numpy_name).ravel()]
        expected += [((x * y).sum(1) + 7).astype(np.int32).tolist() for x, y in [(a, b), (a[0], b), (a, b[0])]]
    assert [result.tolist() for result in setup.run(kernel, arrays)] == expected
