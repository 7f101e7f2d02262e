"""What Hexagon does in software, or with instructions of its own, against NumPy."""

import math

import numpy as np
import pytest

from tests.edge_values import assert_edge_values_survive
from tests.scheduling import definition, step
from tests.tuner.targets.hexagon.building import kernel_of

SPECIAL = [0.0, -0.0, 1, -1, 0.5, 2, 3, -7.5, np.inf, -np.inf, np.nan, 5e-324, 1e-310, 1e-45, 1e-39, 3e38, 1.7e308]


def pairs(dtype):
    """Every pair of special values, and then random bits."""
    with np.errstate(over="ignore"):
        special = np.array(SPECIAL).astype(dtype)
    noise = np.frombuffer(np.random.default_rng(0).bytes(4000 * special.itemsize), dtype).reshape(2, -1)
    return np.hstack([np.reshape(np.meshgrid(special, special), (2, -1)), noise])


def outputs_of(formulas, name, a, b):
    stages = "; ".join(f"Y{n}[i:N] = {formula}" for n, formula in enumerate(formulas))
    source = definition(f"A: {name}[N], B: {name}[N]", stages, ", ".join(f"Y{n}" for n in range(len(formulas))))
    return kernel_of(source, N=a.size)(a, b)


@pytest.mark.parametrize(("name", "dtype"), [("f32", np.float32), ("f64", np.float64)])
@np.errstate(all="ignore")
def test_products_quotients_roots_and_remainders_are_exact(name, dtype):
    a, b = pairs(dtype)
    found = outputs_of(["A[i] * B[i]", "A[i] / B[i]", "sqrt(A[i])", "A[i] % B[i]"], name, a, b)
    for result, expected in zip(found, [a * b, a / b, np.sqrt(a), a % b], strict=True):
        np.testing.assert_array_equal(result, expected)


@pytest.mark.parametrize("name", ["f32", "f64"])
def test_infinities_and_nans_survive(name):
    assert_edge_values_survive(kernel_of, name)


@np.errstate(all="ignore")
def test_f64_functions_are_good_to_a_few_ulp():
    rng = np.random.default_rng(1)
    a = np.concatenate([SPECIAL[:-2], rng.normal(0, 2, 300), rng.normal(0, 200, 100), rng.normal(0, 1e-5, 20)])
    b = np.resize([*SPECIAL, 1.5, -2, 0.3], a.size)
    functions = {"exp": np.exp, "log": np.log, "tanh": np.tanh, "sin": np.sin, "cos": np.cos}
    functions |= {"erf": np.vectorize(math.erf), "expm1": np.expm1, "log1p": np.log1p}
    *found, power = outputs_of([*(f"{name}(A[i])" for name in functions), "A[i] ** B[i]"], "f64", a, b)
    for (name, function), result in zip(functions.items(), found, strict=True):
        np.testing.assert_allclose(result, function(a), rtol=9e-16, atol=1e-323, err_msg=name)
    np.testing.assert_allclose(power, a**b, rtol=3e-13, atol=1e-323)


@pytest.mark.parametrize(("name", "dtype"), [("i32", np.int32), ("i64", np.int64)])
@np.errstate(all="ignore")
def test_integer_division(name, dtype):
    rng, limits = np.random.default_rng(2), np.iinfo(dtype)
    a, b = rng.integers(limits.min, limits.max, (2, 500), dtype) >> rng.integers(0, limits.bits, (2, 500), dtype)
    a[:3], b[:3] = [limits.min, limits.min, limits.max], [-1, limits.min, 0]
    np.testing.assert_array_equal(outputs_of(["A[i] // B[i]", "A[i] % B[i]"], name, a, b), np.divmod(a, b))


def test_a_fixed_point_product_stays_in_vectors_and_wraps_as_the_language_says():
    ends = [-(2**31), -(2**31) + 1, -(2**30), -1, 0, 1, 2**15, 2**30, 2**31 - 1]
    noise = np.random.default_rng(3).integers(-(2**31), 2**31, (2, 500))
    a, b = np.hstack([np.reshape(np.meshgrid(ends, ends), (2, -1)), noise])
    source = definition("A: i32[N], B: i32[N]", "Y[i:N] = i32((i64(A[i]) * B[i] + 2**30) >> 31)")
    kernel = kernel_of(source, [step("vectorize", "Y", "i")], N=a.size)
    assert "vmpyowh_rnd_sacc" in kernel.source
    np.testing.assert_array_equal(kernel(a.astype("i4"), b.astype("i4")), ((a * b + 2**30) >> 31).astype("i4"))


@pytest.mark.parametrize("name", ["u8", "i8", "i16"])
def test_narrow_vectors_at_every_alignment(name):
    """Rows of 37 start everywhere in a register, and end in a partial one."""
    source = definition(
        f"X: {name}[131, 37]", f"Y[i:131, j:37] = {name}(X[i, j] * 3 - 7); Z[i:131, j:35] = X[i, j + 2]", "Y, Z"
    )
    kernel = kernel_of(source, [step("vectorize", "Y", "j"), step("vectorize", "Z", "j")])
    x = np.random.default_rng(4).integers(-40000, 40000, (131, 37)).astype(kernel.simulator.inputs[0].dtype)
    for at_end in (False, True):
        run = kernel.simulator.run([x], at_end=at_end)
        assert run.damage is None
        np.testing.assert_array_equal(run.outputs[0], (x.astype("i4") * 3 - 7).astype(x.dtype))
        np.testing.assert_array_equal(run.outputs[1], x[:, 2:])
