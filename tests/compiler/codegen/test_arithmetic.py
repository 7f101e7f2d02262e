"""Every operator and cast, on every type, as scalars and vectors, against NumPy on edge values."""

import math
from fractions import Fraction
from functools import cache, partial
from itertools import cycle

import ml_dtypes
import numpy as np
import pytest

from compiler.ir.dtypes import DType
from compiler.ir.expr import Binary, Cast, Compare, Select, Unary, constant
from compiler.ir.folding import to_tf32
from compiler.ir.loops import Broadcast
from tests.compiler.codegen.harness import EMULATED, FLAGLESS, GCC, HOST, dtype_of, each, map_lanes, ulps

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

INTEGERS, FLOATS = (DType.i32, DType.i64), (DType.f32, DType.f64)
SETUPS = each(HOST, GCC, FLAGLESS, EMULATED)
COMPARISONS = {
    "<": np.less,
    "<=": np.less_equal,
    ">": np.greater,
    ">=": np.greater_equal,
    "==": np.equal,
    "!=": np.not_equal,
}


@cache
def edges(dtype):
    """32 values for pairing with each other."""
    if dtype.is_float:
        info = ml_dtypes.finfo(dtype.numpy_name)
        sizes = [0, np.inf, np.nan, 0.1, 0.5, 1, 1.5, 2, 2.5, 3, 7.25, 300, 2.0**info.nmant - 0.5, 2.0**info.nmant + 1]
        sizes += [float(info.max), float(info.smallest_subnormal)]
        return np.array(sizes + [-float(size) for size in sizes]).astype(dtype.numpy_name)
    least, greatest = dtype.limits
    values = [least, least + 1, greatest, greatest - 1, greatest // 3, *range(-4, 9), 31, 32, 33, 63, 64, 65, -7, -64]
    return np.array([*values, 127, 128, 255, 256, -129, 123456789]).astype(dtype.numpy_name)


@cache
def pairs(dtype):
    return np.repeat(edges(dtype), 32), np.tile(edges(dtype), 32)


@cache
def cast_sources(dtype):
    """Values around every limit, and around ties in f16 and bf16 that rounding twice would break the wrong way."""
    limits = [2**power + step for power in (7, 8, 15, 16, 31, 63) for step in (-1, 0, 1)]
    if dtype.is_float:
        ties = [1 + 2**-11, 1 + 3 * 2**-11, 1 + 2**-8, 1 + 3 * 2**-8, 65520, 2**-25, 3 * 2**-25, 2**-14, 2**-134]
        sizes = [size * (1 + nudge) for size in ties + limits for nudge in (0, 2**-23, -(2**-23), 2**-40, -(2**-40))]
    else:
        sizes = [size for size in (*limits, 2049, 2051, 65519, 65520, 257, 2**30 + 2**22 + 1) if size < 2**63]
    extra = np.array(sizes + [-size for size in sizes]).astype(dtype.numpy_name)
    return np.resize(np.concatenate([edges(dtype), extra]), 320)


def integer_power(a, b):
    def power(base, exponent):
        return 0 if exponent < 0 and abs(base) != 1 else pow(base, abs(exponent), 2**64)

    return np.array([power(int(x), int(y)) for x, y in zip(a, b, strict=True)], np.uint64).astype(a.dtype)


def binary_references(dtype):
    references = {"max": np.maximum, "min": np.minimum}
    if dtype in INTEGERS + FLOATS:
        references |= {"+": np.add, "-": np.subtract, "*": np.multiply, "//": np.floor_divide, "%": np.mod}
    if dtype in FLOATS:
        references |= {"/": np.divide, "**": np.power, "atan2": np.arctan2}
    if dtype in INTEGERS:
        references |= {"&": np.bitwise_and, "|": np.bitwise_or, "^": np.bitwise_xor, "**": integer_power}
        references |= {"<<": lambda a, b: a << (b % dtype.bits), ">>": lambda a, b: a >> (b % dtype.bits)}
    if dtype is DType.bool:
        references |= {"and": np.logical_and, "or": np.logical_or}
    return references


def cast_reference(values, dtype):
    source = dtype_of(values)
    numbers = values.astype(np.float64 if source.is_float else np.uint64 if source.is_unsigned else np.int64)
    exact = numbers.tolist()
    if source.is_float and dtype.is_integer:
        least, greatest = dtype.limits
        return np.array([0 if math.isnan(x) else int(min(max(x, least), greatest)) for x in exact], dtype.numpy_name)
    if dtype is DType.bf16:  # ml_dtypes rounds twice
        return np.array([nearest_bf16(x) for x in exact]).astype(dtype.numpy_name)
    return numbers.astype(dtype.numpy_name)


def nearest_bf16(x):
    if not math.isfinite(x) or abs(x) > 1e39:
        return float(x)
    step = Fraction(2) ** max(math.frexp(x)[1] - 8, -133)
    return math.copysign(round(Fraction(x) / step) * step, x)


def check(setup, cases):
    """A case is `(label, make, arrays, expected)`. It runs as scalars, as native vectors and at one other width."""
    runs, others = [], cycle((2, 4, 16, 8, 32))
    for case in cases:
        native = setup.machine.vector_bytes // max(dtype_of(case[2][0]).bytes, 4)
        runs += [(case, lanes) for lanes in {1, native, next(others)}]
    failures = []
    for start in range(0, len(runs), 128):  # compilers slow down on very long functions
        batch = runs[start : start + 128]
        results = map_lanes(setup, [(make, arrays, lanes) for (_, make, arrays, _), lanes in batch])
        for ((label, _, arrays, expected), lanes), actual in zip(batch, results, strict=True):
            if (wrong := np.flatnonzero(~agrees(label, actual, expected))).size:
                operands = [array[wrong[0]] for array in arrays]
                failures.append(f"{label} x{lanes} of {operands}: {actual[wrong[0]]}, not {expected[wrong[0]]}")
    assert not failures, "\n".join(failures)


def agrees(label, actual, expected):
    op, dtype = label.split()[0], dtype_of(actual)
    assert actual.dtype == expected.dtype
    same_bits = actual.view(f"u{dtype.bytes}") == expected.view(f"u{dtype.bytes}")
    if not dtype.is_float:
        return same_bits
    if op in ("**", "atan2", "sin", "cos", "exp", "expm1", "log", "log1p", "tanh", "erf", "sigmoid"):
        return ulps(actual, expected) <= (2 if op == "**" else 7)
    either_zero = (op in ("max", "min")) & (actual == expected)
    return same_bits | either_zero | (np.isnan(actual) & np.isnan(expected))


@SETUPS
def test_binary_operators(setup):
    cases = [
        (f"{op} {dtype}", partial(Binary, op), pairs(dtype), reference(*pairs(dtype)))
        for dtype in DType
        for op, reference in binary_references(dtype).items()
    ]
    check(setup, cases)


@SETUPS
def test_constant_operands(setup):
    def make(op, value, flipped, x):
        other = constant(value, x.dtype)
        operands = (x, Broadcast(other, x.lanes) if x.lanes > 1 else other)
        return Binary(op, *(operands[::-1] if flipped else operands))

    floats = {"max": [0.0, np.nan], "min": [6.0], "**": [2.0, 3.0], "-": [-np.inf], "*": [float(np.float32(0.1))]}
    cases = []
    for dtype in (*INTEGERS, DType.f32):
        integers = {"//": [1, 7, 8, -3], "%": [7, 8, 0], "<<": [67], ">>": [-1], "**": [4], "+": [edges(dtype)[0]]}
        for op, values in (floats if dtype.is_float else integers).items():
            for value in values:
                for flipped in (False, True)[: 1 + (value == values[0])]:
                    operands = [edges(dtype), np.full(32, value, dtype.numpy_name)][:: -1 if flipped else 1]
                    expected = binary_references(dtype)[op](*operands)
                    cases.append((f"{op} {value} {dtype}", partial(make, op, value, flipped), [edges(dtype)], expected))
    check(setup, cases)


@SETUPS
def test_unary_operators(setup):
    signs = {"neg": np.negative, "abs": np.abs}
    exact = {"floor": np.floor, "ceil": np.ceil, "round": np.rint, "sqrt": np.sqrt, "rsqrt": lambda x: 1 / np.sqrt(x)}
    functions = {name: getattr(np, name) for name in ("exp", "expm1", "log", "log1p", "tanh", "sin", "cos")}
    functions |= {"erf": np.vectorize(math.erf), "sigmoid": lambda x: 1 / (1 + np.exp(-x))}
    rounded = {name: lambda x, f=f: f(x.astype(np.float64)).astype(x.dtype) for name, f in functions.items()}
    references = dict.fromkeys(INTEGERS, signs | {"invert": np.invert}) | dict.fromkeys(FLOATS, signs | exact | rounded)
    references[DType.bool] = {"not": np.logical_not}
    cases = [
        (f"{op} {dtype}", partial(Unary, op), [edges(dtype)], reference(edges(dtype)))
        for dtype, operators in references.items()
        for op, reference in operators.items()
    ]
    check(setup, cases)


@SETUPS
def test_tf32_keeps_eleven_bits_and_takes_ties_away_from_zero(setup):
    ties = [1 + 2.0**-11, -1 - 2.0**-11, 1 + 3 * 2.0**-11, 2 - 2.0**-11, 1 + 2.0**-11 - 2.0**-23, 2.0**-137, 3.4028e38]
    given = np.concatenate([edges(DType.f32), np.resize(ties, 32)], dtype=np.float32)
    with np.errstate(all="ignore"):
        unit = 2.0 ** (np.maximum(np.frexp(given)[1], -125) - 11)
        expected = np.copysign(np.floor(np.abs(given) / unit + 0.5) * unit, given).astype(np.float32)
    by_hand = [1 + 2.0**-10, -1 - 2.0**-10, 1 + 2.0**-9, 2, 1, 2.0**-136, np.inf]
    assert expected[32:39].tolist() == by_hand
    np.testing.assert_array_equal(to_tf32(given), expected)
    check(setup, [("tf32", partial(Unary, "tf32"), [given], expected)])


@SETUPS
def test_comparisons_and_choices(setup):
    cases = [
        (f"{op} {dtype}", partial(Compare, op), pairs(dtype), reference(*pairs(dtype)))
        for dtype in INTEGERS + FLOATS
        for op, reference in COMPARISONS.items()
    ]

    def choose(a, b, c, d, then, otherwise):  # the masks and the data all differ in width
        return Select(Binary("or", Compare("<", a, b), Unary("not", Compare(">=", c, d))), then, otherwise)

    a, b, c, d = *pairs(DType.f32), *pairs(DType.i64)[::-1]
    for dtype in DType:
        expected = np.where((a < b) | (c < d), *pairs(dtype))
        cases.append((f"if {dtype}", choose, (a, b, c, d, *pairs(dtype)), expected))
    check(setup, cases)


@SETUPS
def test_casts(setup):
    cases = [
        (f"cast {source} {target}", partial(Cast, type=target), [values], cast_reference(values, target))
        for source in DType
        for values in [cast_sources(source)]
        for target in DType
        if target is not source
    ]
    check(setup, cases)


@SETUPS
def test_every_half_converts_exactly_and_every_tie_rounds_to_even(setup):
    cases = []
    for dtype in (DType.f16, DType.bf16):
        every = np.arange(1 << 16, dtype=np.uint16).view(dtype.numpy_name)
        wide = every.astype(np.float32)
        ties = (wide / 2 + np.roll(wide, 1) / 2).view(np.uint32)
        near = np.concatenate([ties - 1, ties, ties + 1]).view(np.float32)
        cases.append((f"cast {dtype}", partial(Cast, type=DType.f32), [every], wide))
        cases.append((f"cast to {dtype}", partial(Cast, type=dtype), [near], near.astype(dtype.numpy_name)))
    check(setup, cases)
