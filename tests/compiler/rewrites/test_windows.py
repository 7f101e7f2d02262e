import numpy as np
import pytest
from scipy import ndimage

import tilewright
from compiler.frontend import parse
from compiler.rewrites import REWRITES
from tests.scheduling import definition, step

SHARED = [step("rewrite", "Y", rule="windows")]


def filtered(formula):
    return definition("X: f32[H, W]", f"Y[y:H, x:W] = {formula}")


@pytest.mark.parametrize("params", [{}, {"H": {"min": 1, "max": 40}}])
def test_filters_are_scipys(params):
    x = np.random.default_rng(0).standard_normal((19, 23), "f4")
    dilated = tilewright.jit(filtered("max[r:5, s:3](pad(X[y - r + 2, x + s - 1], -inf))"), params, schedule=SHARED)
    assert np.array_equal(dilated(x), ndimage.maximum_filter(x, (5, 3), mode="constant", cval=-np.inf))
    power = tilewright.jit(filtered("sum[r:3, s:7](pad(X[y + r - 1, x + s - 3], 0) ** 2)"), params, schedule=SHARED)
    np.testing.assert_allclose(power(x), 21 * ndimage.uniform_filter(x**2, (3, 7), mode="constant"), rtol=1e-5)


@pytest.mark.parametrize(
    "formula",
    [
        "sum[r:3, s:3](pad(X[y + r, x + s], 0) * X[r, s])",
        "sum[r:3, s:3](pad(X[y + r, x + s], 0) - X[y, x])",
        "sum[r:3, s:3](pad(X[2 * y + r, 2 * x + s], 0))",
        "sum[r:3, s:3](X[y + r, x + s]) if y < H - 2 and x < W - 2 else 0",
    ],
)
def test_a_term_that_does_not_merely_slide_is_left_alone(formula):
    assert not REWRITES["windows"].applies(parse(filtered(formula), {"H": 9, "W": 9}), "Y")
