import pytest

from compiler.errors import ScheduleError
from compiler.frontend import parse
from compiler.schedule import apply_schedule
from tests.scheduling import assert_right, definition, step

INPUTS, HOIST = "X: f32[40, 33], W: f32[33]", [step("hoist", "Y")]


@pytest.mark.parametrize(
    ("formula", "tables"),
    [
        ("Y[b:40, t:33] = X[b, t] * cos(W[t]) + cos(W[t]) + (W[t] + 1)", [(33,)]),
        ("Y[a:33, b:33] = sum[n:40]((X[n, a] - W[a]) * X[n, b])", [(33, 40)]),
    ],
)
def test_a_table_has_only_the_axes_that_its_formula_uses(formula, tables):
    state = apply_schedule(parse(definition(INPUTS, formula), {}), HOIST)
    assert [tensor.shape for name, tensor in state.tensors.items() if "table" in name] == tables
    assert_right(definition(INPUTS, formula), {}, HOIST)


def test_a_read_that_needs_its_condition_stays_under_it():
    with pytest.raises(ScheduleError, match="repeats no costly work"):
        apply_schedule(parse(definition(INPUTS, "Y[b:40, t:33] = cos(W[t + 1]) if t < 32 else X[b, t]"), {}), HOIST)
