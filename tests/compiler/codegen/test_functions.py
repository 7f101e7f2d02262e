"""The errors of the elementary functions, as docs/numerics.md states them."""

import math
import os
from functools import partial

import mpmath
import numpy as np
import pytest
from scipy.special import erf, expit

from compiler.ir.dtypes import DType
from compiler.ir.expr import Binary, Index, Unary
from compiler.ir.loops import Buffer, Load, Store
from tests.compiler.codegen.harness import EMULATED, FLAGLESS, GCC, HOST, each, loop, make_kernel, map_lanes, ulps

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

REFERENCES = {name: getattr(np, name) for name in ("exp", "expm1", "log", "log1p", "tanh", "sin", "cos")}
REFERENCES |= {"erf": erf, "sigmoid": expit}
BOUNDS = {"exp": 3, "expm1": 3, "log": 2, "log1p": 2, "tanh": 4, "erf": 7, "sigmoid": 4, "sin": 3, "cos": 3}
BOUNDS_IN_F64 = BOUNDS | {"exp": 2, "erf": 3, "sin": 4, "cos": 4}
SETUPS = each(HOST, GCC, FLAGLESS, EMULATED)
DENSE = "TILEWRIGHT_DENSE_TESTS" in os.environ


def apply_all(setup, x, lanes):
    return dict(zip(BOUNDS, map_lanes(setup, [(partial(Unary, name), [x], lanes) for name in BOUNDS]), strict=True))


def arguments(dtype, count, seed=0):
    """Any bits, ranges of growing size, and the floats nearest to multiples of a right angle."""
    random = np.random.default_rng(seed)
    anywhere = random.integers(0, 256, count * np.dtype(dtype).itemsize, np.uint8).view(dtype)
    ranges = [random.uniform(-end, end, count) for end in (0.01, 1, 5, 110, 750, 1.1e6)]
    return np.concatenate([anywhere, *ranges, random.integers(0, 700_000, count) * (np.pi / 2)], dtype=dtype)


def worst_in_f64(function, results, *operands):
    """In ulp, against 120 bits. Arguments too large for that, and results that are not real, are left out."""
    with mpmath.workprec(120):
        rows = zip(results.tolist(), *(x.tolist() for x in operands), strict=True)
        pairs = [(y, function(*map(mpmath.mpf, x))) for y, *x in rows if all(abs(value) < 1e30 for value in x)]
        real = [(y, exact) for y, exact in pairs if isinstance(exact, mpmath.mpf) and abs(exact) < 1.79e308]
        assert len(real) > len(results) // 4 and all(math.isfinite(y) for y, _ in real)
        return float(max(abs(y - exact) / math.ulp(float(exact)) for y, exact in real))


@SETUPS
def test_errors_in_f32_stay_within_their_bounds(setup):
    x = arguments(np.float32, 1 << 15)
    for name, result in apply_all(setup, x, setup.machine.lanes(DType.f32)).items():
        assert ulps(result, REFERENCES[name](x.astype(np.float64))).max() <= BOUNDS[name], name


@SETUPS
def test_errors_in_f64_stay_within_their_bounds(setup):
    x = arguments(np.float64, 1 << (14 if DENSE else 7))
    for name, result in apply_all(setup, x, setup.machine.lanes(DType.f64)).items():
        exact = (lambda x: 1 / (1 + mpmath.exp(-x))) if name == "sigmoid" else getattr(mpmath, name)
        print(f"{name} in f64, {setup.name}: {(worst := worst_in_f64(exact, result, x)):.2f} ulp")
        assert worst <= BOUNDS_IN_F64[name], name


@SETUPS
def test_angles_and_powers_stay_within_their_bounds(setup):
    a, b = (arguments(np.float32, 1 << (19 if DENSE else 13), seed) for seed in (1, 2))
    y, x = (arguments(np.float64, 1 << (14 if DENSE else 7), seed) for seed in (1, 2))
    base, exponent = np.concatenate([abs(a), a, 1 + a / 64]), np.concatenate([b, b.round(), b * 64])
    cases = [("atan2", a, b), ("**", base, exponent), ("atan2", y, x)]
    angle, power, wide = map_lanes(setup, [(partial(Binary, op), operands, 8) for op, *operands in cases])
    worst = [
        ulps(angle, np.arctan2(a, b, dtype=np.float64)).max(),
        ulps(power, np.power(base, exponent, dtype=np.float64)).max(),
        worst_in_f64(mpmath.atan2, wide, y, x),
    ]
    print(f"atan2, **, and atan2 in f64, {setup.name}: {np.round(worst, 2)} ulp")
    assert np.less_equal(worst, [3, 1, 3]).all()


@SETUPS
@pytest.mark.parametrize("lanes", [1, 8])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_special_values_are_exact(setup, lanes, dtype):
    inf, nan = math.inf, math.nan
    x = np.array([-inf, -0.0, 0, inf, nan, -nan, -2000, 2000], dtype)
    expected = {
        "exp": [0, 1, 1, inf, nan, nan, 0, inf],
        "expm1": [-1, -0.0, 0, inf, nan, nan, -1, inf],
        "log": [nan, -inf, -inf, inf, nan, nan, nan],
        "log1p": [nan, -0.0, 0, inf, nan, nan, nan],
        "tanh": [-1, -0.0, 0, 1, nan, nan, -1, 1],
        "erf": [-1, -0.0, 0, 1, nan, nan, -1, 1],
        "sigmoid": [0, 0.5, 0.5, 1, nan, nan, 0, 1],
        "sin": [nan, -0.0, 0, nan, nan, nan],
        "cos": [nan, 1, 1, nan, nan, nan],
    }
    for name, result in apply_all(setup, x, lanes).items():
        assert repr(result.tolist()[: len(expected[name])]) == repr(np.array(expected[name], dtype).tolist()), name


@SETUPS
def test_a_power_that_f32_can_hold_is_exact(setup):
    base, exponent = (x.ravel() for x in np.meshgrid(np.arange(-16, 16, dtype="f4"), np.arange(7, dtype="f4")))
    operands = [np.concatenate([base, base**2]), np.concatenate([exponent, exponent / 2])]
    [power] = map_lanes(setup, [(partial(Binary, "**"), operands, 8)])
    whole = base.astype(int) ** exponent.astype(int)
    assert power.tolist() == [*whole, *abs(whole)]


@pytest.mark.skipif(not DENSE, reason="takes a few minutes; set TILEWRIGHT_DENSE_TESTS=1")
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
