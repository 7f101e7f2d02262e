import random
from itertools import product

import pytest

from compiler.errors import DefinitionError
from compiler.frontend import parse
from tests.compiler.frontend.helpers import definition, refusal


def stage(expression):
    return definition("X: f32[8], M: bool[8]", f"Y[i:8, j:8] = {expression}")


@pytest.mark.parametrize(
    "expression",
    [
        "X[i - 1] if i > 0 else X[i + 7]",
        "X[i - 1] if i else 0",
        "X[i + j - 3] if 3 <= i + j < 11 else 0",
        "X[i + j - 3] if (i + j >= 3) & (i + j < 11) else 0",
        "0 if i + j < 3 or i + j > 10 else X[i + j - 3]",
        "X[i - 2] if i == 3 or i == 5 else 0",
        "X[i - 2] if not (i != 3 and i != 5) else 0",
        "X[i - j - 1] if i != j and i >= j else 0",
        "X[i - j - 1] if i >= j and i != j else 0",
        "X[i - 4] if i >= 4 or j >= 8 else 0",
        "X[i - 1] if M[i] and i > 0 else 0",
        "i < 7 and X[i + 1] > 0",
        "i == 7 or X[i + 1]",
        "0 < i < X[i - 1]",
        "X[min(i + 1, 7)] + X[abs(i - j)] + X[max(i - j, 0)]",
        "X[i * j] if i * j < 8 else 0",
        "X[i * j % 8] + X[i ^ j] + X[(i - 3) % 8] + X[(i + j) // 2]",
        "X[i - 1 if i > 0 else 7]",
        "X[i32(i)]",
        "X[argmax[k:8](k * (i - k))] + X[min[k:8](max(i, k))]",
        "X[100] if 1 > 2 else 0",
        "sum[k:0](X[k + 100])",
        "X[i + 1 if M[i] else i]",
    ],
)
def test_reads_that_stay_inside(expression):
    assert parse(stage(expression), {}).outputs == ("Y",)


@pytest.mark.parametrize(
    ("expression", "reach"),
    [
        ("X[i + 1]", "1 to 8"),
        ("X[-1]", "-1 to -1"),
        ("X[argmin[k:9](i - k)]", "0 to 8"),
        ("X[max[k:2](i + k)]", "0 to 8"),
        ("X[i - 2] if i > 0 else 0", "-1 to 5"),
        ("X[i - 1] if i > 0 or j > 0 else 0", "-1 to -1"),
        ("X[i - 1] if M[i] else 0", "-1 to 6"),
        ("0 if i == 0 and j == 0 else X[i - 1]", "-1 to -1"),
        ("X[i + 1] > 0 and i < 7", "1 to 8"),
        ("(i < 7) & (X[i + 1] > 0)", "1 to 8"),
        ("pad(X[i], X[i + 1])", "1 to 8"),
        ("X[i8(i * 64) // 64]", "-2 to 1"),
    ],
)
def test_reads_that_may_not(expression, reach):
    assert f"reaches {reach} on axis 0" in refusal(stage(expression)).cause


def test_no_accepted_read_strays():
    """Python itself evaluates the same guards and indices at every point."""
    rng = random.Random(0)

    def number(depth):
        if not depth:
            return rng.choice(["i", "j", "i", "j", str(rng.randint(-3, 9))])
        a, b, k = number(depth - 1), number(rng.randrange(depth)), rng.choice([2, 3, 4, -2])
        forms = [f"{a} + {b}", f"{a} - {b}", f"{a} * {k}", f"{a} // {k}", f"{a} % {k}", f"min({a}, {b})", f"abs({a})"]
        return f"({rng.choice(forms)})"

    def condition(depth, index):
        if not depth:
            return f"{rng.choice([index, number(1)])} {rng.choice(['<', '<=', '>', '>=', '==', '!='])} {number(0)}"
        a, b = condition(depth - 1, index), condition(rng.randrange(depth), index)
        return f"({rng.choice([f'{a} and {b}', f'{a} or {b}', f'not {a}'])})"

    needed_the_guard = 0
    for _ in range(600):
        index = number(rng.randint(1, 2))
        guard = condition(rng.randint(0, 3), index)
        try:
            parse(stage(f"X[{index}] if {guard} else 0"), {})
        except DefinitionError:
            continue
        function = eval(f"lambda i, j: ({index}, {guard})")
        strays = [taken for at, taken in (function(*point) for point in product(range(8), repeat=2)) if not 0 <= at < 8]
        assert not any(strays), (index, guard)
        needed_the_guard += bool(strays)
    assert needed_the_guard > 30
