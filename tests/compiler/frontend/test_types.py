import random

import numpy as np
import pytest

from compiler.frontend import parse
from compiler.ir.dtypes import DType
from compiler.ir.expr import Binary, Cast, Compare, Const, Index, Pad, Quotient, Read, Select, walk
from tests.compiler.frontend.helpers import definition, run

EVERY_TYPE = ", ".join(f"{dtype.value}_: {dtype.value}[8]" for dtype in DType)


def body(expression):
    for dtype in DType:
        expression = expression.replace(f"${dtype.value}", f"{dtype.value}_[i]")
    return parse(definition(EVERY_TYPE, f"Y[i:8] = {expression}"), {}).stages[0].body


@pytest.mark.parametrize(
    ("dtype", "expressions"),
    {
        "bool": ["$bool", "$u8 < $f16", "not $f32", "$bool and i < 3", "max($bool, $bool)", "bool($f32)", "True"],
        "u8": ["$u8", "max($u8, 255)", "pad(u8_[i - 1], 0)", "min($u8, $bool)", "max[k:8](u8_[k])", "$u8 or 1"],
        "i16": ["max($u8, $i8)", "max($u8, -1)", "$i8 if i else 200", "pad(u8_[i], 256)"],
        "i32": ["$u8 * $i8", "$bool + $bool", "$bool & $bool", "-$i8", "abs($i8)", "floor($u8)", "sum[k:8](i8_[k])"],
        "i64": ["1", "i", "$i32 + i", "$i32 + 2**31", "argmax[k:8](f16_[k])", "7 // 2", "1 if $bool else 0"],
        "f16": ["max($f16, 0)", "$f16 if i else -inf", "min($f16, $i64)", "pad(f16_[i + 1], 0.5)", "f16($f64)"],
        "f32": ["1.0", "$f16 + $f16", "max($f16, $bf16)", "$i64 / 2", "sqrt($i64)", "$i64 * 0.5", "max($f16, 10**5)"],
        "f64": ["$f64 * 0.1", "$f64 + $f32", "$f64 / sqrt(2)", "$i64 ** $f64", "prod[k:8](f64_[k])"],
    }.items(),
)
def test_result_types(dtype, expressions):
    assert {expression: body(expression).dtype.value for expression in expressions} == dict.fromkeys(expressions, dtype)


def test_a_literal_is_rounded_once_to_the_operations_type():
    assert body("$f64 * (1 / 3)").b == Const(1 / 3, DType.f64)
    assert body("$f16 * 0.1").b == Const(float(np.float32(0.1)), DType.f32)
    assert body("max($f16, 0.1)").b == Const(float(np.float16(0.1)), DType.f16)


def test_an_integer_meeting_a_half_goes_straight_to_f32():
    assert body("$i32 + $f16").a == Cast(Read("i32_", (Index.of("i"),), DType.i32), DType.f32)


def test_index_arithmetic_is_in_normal_form():
    i = Index.of("i")
    assert body("2 * (i + 3) - i - 1") == i + 5
    assert body("(i << 2) + ~i") == i * 3 - 1
    assert body("(4 * i + 3) // 4") == i
    assert body("i >> 1") == body("i // 2") == Index.of(Quotient(i, 2))
    assert body("i & 3") == body("i % 4")
    assert body("i + 1 < 5") == Compare("<", i + 1, Index.of(5))


def test_arithmetic_that_may_overflow_wraps_instead_of_being_an_index():
    assert isinstance(body("i * 2**62"), Binary)
    [wrapped] = run(definition("", "Y[i:4] = i * 2**62 // 2**62"))
    assert wrapped.tolist() == [0, 1, -2, -1]


@pytest.mark.parametrize("divisor", [-4, -1, 0, 1, 3])
def test_index_division_floors(divisor):
    source = definition("", "Q[i:12] = (i - 5) // D", "R[i:12] = (i - 5) % D", returns="Q, R")
    quotients, remainders = run(source, D=divisor)
    expected = [divmod(i - 5, divisor) if divisor else (0, 0) for i in range(12)]
    assert list(zip(quotients, remainders, strict=True)) == expected


def test_normal_form_keeps_pythons_meaning():
    rng = random.Random(0)

    def expression(depth):
        if not depth:
            return rng.choice(["i", "j", "i", "j", f"({rng.randint(-9, 9)})"])
        a, b, k = expression(depth - 1), expression(rng.randrange(depth)), rng.choice([1, 2, 3, 4, 6, 7, 8])
        forms = [f"{a} {op} {b}" for op in ("+", "+", "-", "*", "^", "<", "and")] + [f"-{a}", f"~(0 + {a})"]
        forms += [f"{a} {op} {k}" for op in ("*", "*", "//", "//", "%", "%", "// -", "% -", "<<", ">>", "&")]
        return f"({rng.choice(forms)})"

    for text in (expression(rng.randint(1, 5)) for _ in range(300)):
        function = eval(f"lambda i, j: {text}")
        expected = [[function(i, j) for j in range(3)] for i in range(13)]
        assert run(definition("", f"Y[i:13, j:3] = {text}"))[0].tolist() == expected, text


def test_small_powers_are_multiplications():
    assert {node.op for node in walk(body("$f32 ** 5")) if isinstance(node, Binary)} == {"*"}
    assert body("$f32 ** 0") == Const(1.0, DType.f32)
    assert body("$f32 ** 2.5").op == "**"
    x = np.arange(-3, 5, dtype="int8")
    np.testing.assert_array_equal(run(definition("X: i8[8]", "Y[i:8] = X[i] ** 7"), x)[0], x.astype("int32") ** 7)


def test_and_or_give_the_deciding_operand():
    a, b = np.array([0, 0, 3, 3], "int32"), np.array([0, 5, 0, 5], "int32")
    source = definition("A: i32[4], B: i32[4]", "P[i:4] = A[i] and B[i]", "Q[i:4] = A[i] or B[i] or 9", returns="P, Q")
    assert [result.tolist() for result in run(source, a, b)] == [[0, 0, 0, 5], [9, 5, 3, 3]]


def test_a_constant_condition_still_gives_the_common_type():
    assert isinstance(body("$i8 if 1 < 2 else $f32"), Cast)
    assert isinstance(body("$i8 if i < 2 else $f32"), Select)


def test_gathers_clamp_and_padded_gathers_do_not():
    table, where = np.array([10, 20, 30], "float32"), np.array([-(2**63), -1, 1, 3, 2**63 - 1])
    source = definition("W: f32[3], I: i64[5]", "G[n:5] = W[I[n]]", "P[n:5] = pad(W[I[n]], -1)", returns="G, P")
    assert [result.tolist() for result in run(source, table, where)] == [[10, 10, 20, 30, 30], [-1, -1, 20, -1, -1]]
    assert isinstance(parse(source, {}).stages[1].body, Pad)
