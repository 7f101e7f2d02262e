import math

import ml_dtypes
import numpy as np
import pytest

from compiler.frontend import fold, parse
from compiler.frontend.numbers import FRACTIONAL, ROUNDING
from compiler.ir.dtypes import DType
from compiler.ir.expr import Binary, Cast, Compare, Const, Index, Read, Unary, constant
from compiler.ir.folding import converted, value_of
from tests.compiler.frontend.helpers import definition, run

FLOATS = [0.0, -0.0, 1.0, -1.0, 2.5, -3.5, 0.1, 7.0, 1e30, -300.7, 1e-40, math.inf, -math.inf, math.nan]
INTEGERS = [0, 1, -1, 2, -7, 31, 33, 64, 300, 2**31 - 1, -(2**31), 2**63 - 1, -(2**63)]


@pytest.mark.parametrize(
    ("expression", "expected"),
    {
        "-7 // 2": -4,
        "-7 % 2": 1,
        "7 // 0": 0,
        "i32(7) % 0": 0,
        "i32(-2**31) // -1": -(2**31),
        "i32(2**31 - 1) + 1": -(2**31),
        "abs(i32(-2**31))": -(2**31),
        "i32(1) << 33": 2,
        "1 << 65": 2,
        "i8(300)": 44,
        "i8(300.0)": 127,
        "u8(-1.5)": 0,
        "i64(inf)": 2**63 - 1,
        "i32(inf - inf)": 0,
        "i64(0xFFFFFFFFFFFFFFFF)": -1,
        "i32(3) ** 40": 689956897,
        "i32(2) ** -1": 0,
        "2 ** -1": 0.5,
        "+0.5 - +3 + ~2": -5.5,
        "1 if 2 > 1 else 0.5": 1.0,
        "round(2.5) + round(3.5)": 6.0,
        "f32(16777217)": 16777216.0,
        "f32(2**60 + 2**36 + 1)": float(2**60 + 2**37),
        "f16(65520)": math.inf,
        "1 / 0": math.inf,
        "max(1, inf - inf)": math.nan,
        "-5.5 % 2": 0.5,
    }.items(),
)
def test_constants(expression, expected):
    assert repr(value_of(parse(definition("", f"Y[()] = {expression}"), {}).stages[0].body)) == repr(expected)


def samples(dtype):
    return [converted(value, dtype) for value in (FLOATS if dtype.is_float else INTEGERS)]


def agrees_with_reference(expression, dtype, operands, node):
    """The reference shares no code with the folder, so each checks the other."""
    arrays = [np.array([value_of(c) for c in column], dtype.numpy_name) for column in zip(*operands, strict=True)]
    inputs = ", ".join(f"{name}: {dtype.value}[N]" for name in "AB"[: len(arrays)])
    [expected] = run(definition(inputs, f"Y[i:N] = {expression}"), *arrays, N=len(operands))
    folded = np.array([value_of(fold(node(*row))) for row in operands], expected.dtype)
    if expected.dtype.kind in "iub":
        np.testing.assert_array_equal(folded, expected, err_msg=expression)
    else:
        np.testing.assert_allclose(folded.astype(float), expected.astype(float), 2e-7, 2e-45, err_msg=expression)


@pytest.mark.parametrize("dtype", [DType.i32, DType.i64, DType.f32, DType.f64])
def test_operators_agree_with_the_reference(dtype):
    pairs = [(a, b) for a in samples(dtype) for b in samples(dtype)]
    for op in ["+", "-", "*", "//", "%", "**", *(["/"] if dtype.is_float else ["&", "|", "^", "<<", ">>"])]:
        agrees_with_reference(f"A[i] {op} B[i]", dtype, pairs, lambda a, b, op=op: Binary(op, a, b))
    for op in ("max", "min"):
        agrees_with_reference(f"{op}(A[i], B[i])", dtype, pairs, lambda a, b, op=op: Binary(op, a, b))
    for op in ("<", "<=", ">", ">=", "==", "!="):
        agrees_with_reference(f"A[i] {op} B[i]", dtype, pairs, lambda a, b, op=op: Compare(op, a, b))


def test_functions_agree_with_the_reference():
    singles = [(value,) for value in samples(DType.f64)]
    for op in ("abs", *ROUNDING, *FRACTIONAL):
        agrees_with_reference(f"{op}(A[i])", DType.f64, singles, lambda a, op=op: Unary(op, a))


@pytest.mark.parametrize("source", list(DType))
def test_casts_agree_with_the_reference(source):
    singles = [(value,) for value in samples(source)]
    for target in DType:
        agrees_with_reference(f"{target.value}(A[i])", source, singles, lambda a, target=target: Cast(a, target))


@pytest.mark.parametrize(("dtype", "kind"), [(DType.f16, np.float16), (DType.bf16, ml_dtypes.bfloat16)])
def test_rounding_to_halves(dtype, kind):
    patterns = np.random.default_rng(0).integers(0, 2**20, 4000, dtype="uint32") << 12  # many exact ties
    values = patterns.view("float32")[np.isfinite(patterns.view("float32"))]
    with np.errstate(over="ignore"):
        assert [converted(float(value), dtype).value for value in values] == values.astype(kind).astype(float).tolist()


def test_other_nodes_are_left_alone():
    read = Read("X", (Index.of(0),), DType.f32)
    for node in (read, Binary("+", read, Const(1.0, DType.f32)), Cast(Index.of("i"), DType.f32)):
        assert fold(node) is node
    assert fold(Cast(constant(3, DType.i32), DType.i64)) == Index.of(3)
