"""Unsigned integers, and weights that are stored in few bits."""

import numpy as np
import pytest

import tilewright
from tests.scheduling import assert_right, definition


@pytest.mark.parametrize("bits", [16, 32, 64])
def test_unsigned_arithmetic_is_numpys(bits):
    u, dtype, rng = f"u{bits}", np.dtype(f"uint{bits}"), np.random.default_rng(0)
    a, b = rng.integers(1, 2**bits - 1, (2, 77), dtype, endpoint=True)
    b >>= rng.integers(0, bits - 1, 77, dtype)
    b |= 1
    expected = {
        f"{u}(A[i] * B[i] - A[i])": a * b - a,
        f"{u}(A[i] ^ A[i] >> 7)": a ^ a >> 7,
        f"{u}(A[i] // B[i] + A[i] % 7)": a // b + a % 7,
        "max(A[i], B[i])": np.maximum(a, b),
        "A[i] > B[i]": a > b,
        "f64(A[i])": a.astype("f8"),
        f"{u}(1e30 if A[i] % 2 else -3.0)": (a % 2) * dtype.type(2**bits - 1),
    }
    stages = "; ".join(f"Y{n}[i:N] = {formula}" for n, formula in enumerate(expected))
    source = definition(f"A: {u}[N], B: {u}[N]", stages, ", ".join(f"Y{n}" for n in range(len(expected))))
    for found, wanted in zip(tilewright.jit(source)(a, b), expected.values(), strict=True):
        np.testing.assert_array_equal(found, wanted, strict=True)


def test_weights_that_a_named_stage_unpacks_stay_packed():
    source = definition(
        "X: f32[512], P: const[u8[256, 256]], S: const[f32[256]]",
        "W[n:256, k:512] = ((P[n, k // 2] >> k % 2 * 4 & 15) - 8) * S[n]; Y[n:256] = sum[k:512](W[n, k] * X[k])",
    )
    assert assert_right(source, {}, []).manifest["packed_bytes"] < 2 * 256 * 256
