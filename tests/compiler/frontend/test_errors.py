import math

import pytest

from compiler.frontend import parse
from tests.compiler.frontend.helpers import definition, refusal

ROW = "X: f32[8]"


def test_a_stray_read_gives_its_place_and_its_range():
    assert str(refusal(definition("X: f32[4, 8]", "Y[i:4, j:8] = 1 + X[i, 2 * j - 1]"))) == (
        "line 2, column 23: `X[i, 2 * j - 1]` may read outside `X`: its index reaches -1 to 13 on axis 1, "
        "which runs from 0 to 7; guard the read with `if`, or use `pad`"
    )


@pytest.mark.parametrize(
    ("statement", "culprit", "words"),
    [
        ("Y[i:8] = X[i, i]", "X[i, i]", "`X` has 1 axis, but `X[i, i]` gives 2 indices"),
        ("Y[i:8] = sqrtt(X[i])", "sqrtt", "unknown function `sqrtt`; did you mean `sqrt`?"),
        ("Y[i:8] = x[i]", "x[", "no tensor `x`; did you mean `X`?"),
        ("Y[i:8] = X(i)", "X(", "square brackets"),
        ("Y[i:8] = 2 * X", "X", "`X` is a tensor"),
        ("Y[i:8] = X[i] + Y[i]", "Y[i]", "`Y` has no value yet"),
        ("Y[i:8] = X[i / 2]", "i / 2", "is a float; use `//`"),
        ("Y[i:8] = X[i] & 1", "X[i]", "`&` needs integers"),
        ("Y[i:8] = ~X[i]", "~", "`~` needs an integer"),
        ("Y[i:8] = exp(X[i], 2)", "exp", "takes one argument, not 2"),
        ("Y[i:8] = np.exp(X[i])", "np", "`exp(x)`"),
        ("Y[i:8] = X[i] @ X[i]", "X[i] @", "not an expression of the language"),
        ("Y[i:8] = X[0:2]", "0:2", "not an expression of the language"),
        ("Y[i:8] = pad(X[i] + 1, 0)", "pad", "`pad` takes a read"),
        ("Y[i:8] = sum(X[i])", "sum", "`sum` names its axes"),
        ("Y[i:8] = summ[k:8](X[k])", "summ", "did you mean `sum`?"),
        ("Y[i:8] = sum[k:i](X[k])", "i]", "a size cannot depend on the loop `i`"),
        ("Y[i:8] = sum[i:4](X[i])", "i:4", "`i` already names a loop"),
        ("Y[i:8] = argmax[j:2, k:4](X[k])", "argmax", "one axis"),
        ("Y[i:8] = min[k:0](X[k])", "min", "`min` over the empty axis `k`"),
        ("Y[i:8] = sum[k:8](X[k]) + X[k + 0]", "k + 0", "`k` is not defined at this point"),
        ("Y[i:8] = 2**63", "Y", "past the limit of i64"),
        ("Y[i] = X[i]", "i]", "write each axis as `name:size`"),
        ("Y[i:2.5] = X[i]", "2.5", "a size is a whole number"),
        ("Y = X[0]", "Y", "`Y[()] = …`"),
        ("X[i:8] = 0", "X", "each name is assigned once"),
        ("Y[i:8] += X[i]", "Y", "accumulate with a reduction"),
        ("import sys", "import", "`import sys` is not part of the language"),
        ("while True: pass", "while", "`while True:` is not part"),
        ("Y = extern.sort(X)", "Y", "declare `Y`"),
        ("Y: f32[8]", "Y", "declared but never assigned"),
        ("Y: f32[8] = extern.sorted(X)", "extern", "no extern function `sorted` is registered; did you mean `sort`?"),
        ("Y: f32[8] = extern.sort(X[0])", "X[0]", "a whole tensor"),
        ("Y: f32[8] = 3", "Y", "declared"),
        ("Y[i:8] = 1 + extern.sort(X)", "extern", "a stage of its own"),
        ("Y[i:8] = X[i] $ 2", "$", "invalid syntax"),
    ],
)
def test_a_faulty_statement(statement, culprit, words):
    error = refusal(definition(ROW, statement))
    assert words in error.cause
    assert (error.line, error.column) == (2, 5 + statement.index(culprit))


@pytest.mark.parametrize(
    ("source", "words"),
    [
        ("# nothing\n", "the source is empty"),
        ("import numpy\n" + definition(ROW, "Y[i:8] = X[i]"), "`import numpy` cannot be here"),
        (definition(ROW, "Y[i:8] = X[i]") * 2, "one function and nothing else"),
        ("@jit\n" + definition(ROW, "Y[i:8] = X[i]"), "no decorator"),
        ("def op(X: f32[8]):\n    Y[i:8] = X[i]", "must end by naming its outputs"),
        (definition(ROW, "Y[i:8] = X[i]", "return Y"), "nothing can follow `return`"),
        (definition(ROW, "Y[i:8] = X[i]", returns=""), "at least one output"),
        (definition(ROW, returns="X"), "`X` is an input"),
        (definition(ROW, "Y[i:8] = X[i]", returns="Y, Y"), "`Y` is returned twice"),
        (definition("X", "Y[()] = 1"), "`X` needs a type"),
        (definition("X: f32", "Y[()] = 1"), "`f32[()]` for a scalar"),
        (definition("X: f31[8]", "Y[()] = 1"), "unknown type `f31`"),
        (definition("X: float32[8]", "Y[()] = 1"), "did you mean `f32`?"),
        (definition("X: f32[8] = 0", "Y[()] = 1"), "cannot have defaults"),
        (definition("X: f32[8], X: f32[8]", "Y[()] = 1"), "assigned once"),
        (definition("X: f32[0], I: i64[2]", "Y[i:2] = X[I[i]]"), "which is empty"),
        (definition(ROW, "Y[i:8] = X[i]").encode("utf-16-le").decode("latin-1"), "save the file as UTF-8"),
    ],
)
def test_a_faulty_definition(source, words):
    assert words in refusal(source).cause


@pytest.mark.parametrize(
    ("written", "meant"),
    [("c64", None), ("q16", None), ("e64", None), ("fp32", "f32"), ("F64", "f64"), ("b16", "bf16"), ("int8", "i8")],
)
def test_only_a_type_of_the_same_kind_is_suggested(written, meant):
    for source in (definition(f"X: {written}[8]", "Y[()] = 1"), definition(ROW, f"Y[i:8] = {written}(X[i])")):
        assert refusal(source).cause.partition("did you mean ")[2] == (f"`{meant}`?" if meant else "")


@pytest.mark.parametrize(
    ("params", "words"),
    [
        ({}, "no value is given for `Height` (nor for `Width`)"),
        ({"height": 2, "Width": 2}, "no value is given for `Height`; did you mean `height`?"),
        ({"Height": 2, "Width": 2, "Depth": 2}, "unused parameter: the definition does not use `Depth`"),
        ({"Height": -2, "Width": 2}, "the size `Height` is -2"),
        ({"Height": 1.5, "Width": 2}, "the size `Height` is 1.5"),
        ({"Height": True, "Width": 2}, "`Height` must be an integer or a float, not a bool"),
        ({"Height": "2", "Width": 2}, "`Height` must be an integer or a float, not a str"),
        ({"Height": math.nan, "Width": 2}, "`Height` must be finite"),
        ({"Height": 10**5000, "Width": 2}, "`Height` is past the limit"),
        ({"Height": 1e300, "Width": 2}, "past the limit"),
    ],
)
def test_faulty_parameters(params, words):
    assert words in refusal(definition("X: f32[Height, Width]", "Y[()] = X[0, 0]"), params).cause


def test_a_derived_number_cannot_also_be_given():
    assert "`Half` is derived here" in refusal(definition(ROW, "Half = 4", "Y[i:Half] = X[i]"), {"Half": 2}).cause


def test_a_tensor_may_share_a_parameters_name():
    program = parse(definition("W: f32[W]", "C[i:C] = W[i] / W", returns="C"), {"W": 4.0, "C": 3})
    assert [tensor.shape for tensor in program.tensors.values()] == [(4,), (3,)]
