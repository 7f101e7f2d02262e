"""Parameters that are ranges: what is proven over all of one, and what is refused."""

import pytest

import compiler
from compiler.errors import DefinitionError, ScheduleError
from compiler.frontend import computation_key, parse
from compiler.ir.sizes import value_at
from compiler.machine import SSE2
from compiler.printer import definition_text


def parsed(signature, *lines, **ends):
    params = {name: {"min": e[0], "max": e[1]} if isinstance(e, tuple) else e for name, e in ends.items()}
    return parse("\n    ".join([f"def op({signature}):", *lines, "return Y"]), params)


def test_a_derived_size_has_the_right_value_everywhere():
    body = "OH = (H - R) // T + 1", "Y[h:OH] = sum[r:R](X[h * T + r]) / R"
    [length] = parsed("X: f32[H]", *body, H=(5, 40), R=(1, 5), T=3).tensors["Y"].shape
    for height, window in (5, 5), (40, 1), (17, 4):
        assert value_at(length, {"H": height, "R": window}) == (height - window) // 3 + 1


@pytest.mark.parametrize(
    ("signature", "line", "ends"),
    [
        ("X: f32[M * N]", "Y[i:M, j:N] = X[i * N + j]", {"M": (0, 9), "N": (0, 7)}),
        ("X: f32[N]", "Y[i:N] = X[N - 1 - i]", {"N": (0, 9)}),
        ("X: f32[N]", "Y[i:N // 2] = X[2 * i + 1]", {"N": (1, 9)}),
        ("X: f32[N]", "Y[i:N] = X[i + 1] if i + 1 < N else 0", {"N": (1, 9)}),
        ("X: f32[M, N]", "Y[i:M * N] = X[i // N, i % N]", {"M": (1, 9), "N": (1, 7)}),
    ],
)
def test_reads_that_stay_inside_at_every_size_are_accepted(signature, line, ends):
    assert {size.name for size in parsed(signature, line, **ends).sizes} == set(ends)


@pytest.mark.parametrize(
    ("signature", "line", "ends", "cause"),
    [
        ("X: f32[N]", "Y[i:3] = X[i]", {"N": (2, 9)}, "may read outside"),
        ("X: f32[8]", "Y[i:N] = X[i]", {"N": (2, 9)}, "may read outside"),
        ("X: f32[M]", "Y[i:N] = X[i]", {"M": (2, 9), "N": (2, 9)}, "may read outside"),
        ("X: f32[N]", "Y[i:(N + 1) // 2] = X[2 * i + 1]", {"N": (2, 10)}, "may read outside"),
        ("X: f32[N]", "Y[i:N - 3] = X[i]", {"N": (2, 9)}, "may run from -1"),
        ("X: f32[N]", "Y[i:N / 2] = X[i]", {"N": (2, 9)}, "integers alone"),
        ("X: f32[N]", "Y[i:1] = max[j:N](X[j])", {"N": (0, 9)}, "is empty, and the range allows that"),
        ("X: f32[N]", "Y: f32[N]; Y = extern.cumsum(X)", {"N": (1, 9)}, "built for fixed shapes"),
        ("X: f32[8]", "Y[i:8] = X[i]; layout(Y, lambda i: (i // N, i % N))", {"N": (1, 4)}, "numbers are fixed"),
    ],
)
def test_what_fails_at_some_size_is_refused_with_the_reason(signature, line, ends, cause):
    with pytest.raises(DefinitionError, match=cause):
        parsed(signature, *line.split("; "), **ends)


def test_a_function_of_a_size_is_as_exact_as_if_it_were_folded():
    assert "f32(sigmoid(f64(f32(N))))" in definition_text(parsed("X: f32[N]", "Y[i:N] = sigmoid(f32(N))", N=(1, 9)))


def test_a_key_has_the_ends_of_a_range_but_not_its_name():
    def key(name, ends):
        return computation_key(parsed(f"X: f32[{name}]", f"Y[i:{name}] = X[i]", **{name: ends}))

    assert key("M", (1, 9)) == key("N", (1, 9)) != key("M", (2, 9))
    assert key("M", (9, 9)) == key("M", 9)


@pytest.mark.parametrize(
    ("boxes", "cause"),
    [
        ([{"N": [1, 4]}, {"N": [6, 9]}], "no case holds N=5"),
        ([{"N": [0, 4]}, {}], r"within 1\.\.9"),
        ([{"K": [1, 4]}, {}], "not a parameter that is a range"),
        ([{}] * 17, "at most 16"),
    ],
)
def test_faulty_cases_are_refused(boxes, cause):
    program = parsed("X: f32[N]", "Y[i:N] = X[i]", N=(1, 9))
    with pytest.raises(ScheduleError, match=cause):
        compiler.generate(program, [{"op": "when", "sizes": box} for box in boxes], SSE2, 1)


def test_a_fused_loop_may_be_divided_by_a_size_that_reaches_zero():
    program = parsed("X: f32[N, N - 1]", "Y[i:N, j:N - 1] = X[i, j]", N=(1, 17))
    assert compiler.generate(program, [{"op": "fuse", "stage": "Y", "loops": ["i", "j"]}], SSE2, 1).manifest["sizes"]
