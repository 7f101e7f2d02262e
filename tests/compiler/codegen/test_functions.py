"""The errors of the f32 functions, as docs/numerics.md states them."""

import math
import os
from functools import partial

import numpy as np
import pytest
from scipy.special import erf, expit

from compiler.ir.dtypes import DType
from compiler.ir.expr import Index, Unary
from compiler.ir.loops import Buffer, Load, Store
from tests.compiler.codegen.harness import EMULATED, FLAGLESS, GCC, HOST, each, loop, make_kernel, map_lanes, ulps

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

REFERENCES = {"exp": np.exp, "log": np.log, "tanh": np.tanh, "erf": erf, "sigmoid": expit}
BOUNDS = {"exp": 3, "log": 2, "tanh": 4, "erf": 7, "sigmoid": 4}
SETUPS = each(HOST, GCC, FLAGLESS, EMULATED)


def apply_all(setup, x, lanes):
    return dict(zip(BOUNDS, map_lanes(setup, [(partial(Unary, name), [x], lanes) for name in BOUNDS]), strict=True))


@SETUPS
def test_errors_stay_within_their_bounds(setup):
    random, count = np.random.default_rng(0), 1 << 16
    anywhere = random.integers(0, 1 << 32, count, np.uint32).view(np.float32)
    x = np.concatenate([anywhere, *(random.uniform(-end, end, count).astype(np.float32) for end in (1, 5, 110))])
    for name, result in apply_all(setup, x, setup.machine.lanes(DType.f32)).items():
        assert ulps(result, REFERENCES[name](x.astype(np.float64))).max() <= BOUNDS[name], name


@SETUPS
@pytest.mark.parametrize("lanes", [1, 8])
def test_special_values_are_exact(setup, lanes):
    inf, nan = math.inf, math.nan
    x = np.float32([-inf, -200, -0.0, 0, 200, inf, nan, -nan])
    expected = {
        "exp": [0, 0, 1, 1, inf, inf, nan, nan],
        "log": [nan, nan, -inf, -inf, math.log(200), inf, nan, nan],
        "tanh": [-1, -1, -0.0, 0, 1, 1, nan, nan],
        "erf": [-1, -1, -0.0, 0, 1, 1, nan, nan],
        "sigmoid": [0, 0, 0.5, 0.5, 1, 1, nan, nan],
    }
    for name, result in apply_all(setup, x, lanes).items():
        assert repr(result.tolist()) == repr(np.float32(expected[name]).tolist()), name


@pytest.mark.skipif(
    "TILEWRIGHT_DENSE_TESTS" not in os.environ, reason="takes a few minutes; set TILEWRIGHT_DENSE_TESTS=1"
)
@each(HOST, FLAGLESS)
@pytest.mark.parametrize("name", BOUNDS)
def test_densely(setup, name):
    """Every f32 from 1/16 to 128 in size, where the errors are largest, and one in 61 of all others."""
    size, worst = 1 << 16, 0
    x, y = (Load(Buffer(buffer, DType.f32, size), Index.of("i") * 16, lanes=16) for buffer in "xy")
    call = setup.load(make_kernel([x.buffer], [y.buffer], [loop("i", size // 16, Store(y, Unary(name, x)))]))
    result = np.empty(size, np.float32)
    dense = [(sign + first, 1) for sign in (0, 1 << 31) for first in range(0x3D800000, 0x43000000, size)]
    for first, step in dense + [(first, 61) for first in range(0, 1 << 32, 61 * size)]:
        values = (np.arange(size, dtype=np.uint32) * step + first).view(np.float32)
        call([values, result])
        worst = max(worst, ulps(result, REFERENCES[name](values.astype(np.float64))).max())
    print(f"{name}, {setup.name}: {worst:.2f} ulp")
    assert worst <= BOUNDS[name]
