"""Scatters and segments: the terms that count are found from the data, and mean what the plain loops would."""

from itertools import pairwise

import numpy as np
import pytest

import compiler
import tilewright
from compiler.frontend import parse, work
from compiler.reference import evaluator
from tests.compiler.frontend.helpers import definition
from tests.scheduling import assert_right, library
from tuner.reference import draw_samples, evaluate

FORMS = {
    "rows": ("X: f32[300, 5], I: i64[300]", "Y[v:40, d:5] = sum[n:300](X[n, d] if I[n] == v else 0)"),
    "two keys": ("A: u8[300], B: i32[300]", "Y[a:9, b:7] = sum[n:300](A[n] == a and B[n] == b + 1)"),
    "maximum": ("X: f32[300], I: i32[300]", "Y[v:40] = max[n:300](X[n] if I[n] == v else -inf)"),
    "floor": ("X: f32[300], I: i32[300]", "Y[v:40] = max[n:300](X[n] if v == I[n] else 0.5)"),
    "segments": ("X: f32[300, 3], P: i32[21]", "Y[r:20, d:3] = sum[k:300](X[k, d] if P[r] <= k < P[r + 1] else 0)"),
    "lengths": ("X: i32[9, 300], L: i64[9]", "Y[r:9] = min[k:300](X[r, k] if k < L[r] else 7)"),
}


@pytest.mark.parametrize("form", FORMS)
def test_the_reference_gives_the_same_when_it_skips_terms(form, monkeypatch):
    program = parse(definition(*FORMS[form]), {})
    for sample in list(draw_samples(program)):
        with monkeypatch.context() as patch:
            patch.setattr(evaluator, "FEWEST_TERMS", 1)
            assert sample.mismatch(program, evaluate(program, sample.inputs)) is None


@pytest.mark.parametrize("form", FORMS)
def test_the_default_schedule_skips_terms_and_is_right(form):
    source = definition(*FORMS[form])
    kernel = tilewright.jit(source)
    for sample in draw_samples(program := parse(source, {})):
        assert sample.mismatch(program, [kernel(*sample.inputs)]) is None
    assert_right(source, {}, compiler.resolve_schedule(program, "naive"))


def test_a_scatter_costs_its_updates_and_not_their_product_with_the_results():
    """As written, this is 4 × 10¹³ comparisons."""
    source = definition("X: f32[N], I: i32[N]", "Y[v:V] = sum[n:N](X[n] if I[n] == v else 0)")
    params, rng = {"V": 20_000_000}, np.random.default_rng(0)
    assert work(parse(source, params | {"N": 2_000_000})).flops <= 2 * 2_000_000
    x, ids = rng.standard_normal(200_000, "f4"), rng.integers(-5, 300_005, 200_000, "i4")
    inside = (ids >= 0) & (ids < 300_000)
    expected = np.bincount(ids[inside], x[inside], 300_000)
    np.testing.assert_allclose(tilewright.jit(source, {"V": 300_000})(x, ids), expected, atol=1e-5)


def test_segments_may_be_empty_overlap_or_reach_outside():
    starts = np.array([-4, 3, 1, 1, 9, 2**31 - 1, -(2**31), 6], "i4")
    values = np.arange(1, 13, dtype="f4")
    expected = [sum(values[k] for k in range(12) if a <= k < b) for a, b in pairwise(starts)]
    found = tilewright.jit("sparse_matvec")(values, np.zeros(12, "i4"), starts, np.ones(1, "f4"))
    assert found.tolist() == expected


def test_one_crowded_bin_is_summed_accurately():
    source = definition("X: f32[N], I: i32[N]", "Y[v:8] = sum[n:N](X[n] if I[n] == v else 0)")
    found = tilewright.jit(source)(np.full(1 << 20, 0.1, "f4"), np.full(1 << 20, 3, "i4"))
    np.testing.assert_allclose(found, np.eye(8)[3] * 0.1 * 2**20, rtol=3e-5)  # one chain of additions is 1% off


def test_a_histogram_leaves_out_nans_and_what_is_past_its_ends():
    x = np.array([np.nan, -np.inf, np.inf, -4.5, -4, -0.1, 0, 3.99, 4, 1e30], "f4")
    assert tilewright.jit("histogram", library("histogram", B=2, N=10)[1])(x).tolist() == [2, 2]
