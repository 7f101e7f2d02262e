"""`for` blocks: what is refused, what kernels give, and what the check notices."""

import numpy as np
import pytest
from scipy import signal

import compiler
import tilewright
from compiler.errors import ScheduleError
from compiler.frontend import parse
from compiler.machine import AVX2
from tests.compiler.frontend.helpers import definition, refusal
from tests.scheduling import assert_right, library, step
from tuner.reference import draw_samples, evaluate, expect


def block(*stages, heading="range(8)", declared=("Y: f32[8, 3]",)):
    return definition("X: f32[8, 3]", *declared, f"for t in {heading}:", *(f"    {stage}" for stage in stages))


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        (block("Y[t, c:3] = Y[t, c] + X[t, c]"), "not computed yet"),
        (block("Y[t, c:3] = pad(Y[t + 1, c], 0)"), "such as `t - 1`"),
        (block("Y[t, c:3] = pad(Y[t - 1, c], 0)", heading="reversed(range(8))"), "such as `t + 1`"),
        (block("Y[t, c:3] = sum[k:8](Y[k, c] if k <= t else 0)"), "not computed yet"),
        (block("Y[t, c:3] = Y[i64(X[t, c]), c]"), "not computed yet"),
        (block("A[t] = X[t, 0]", "Y[t, c:3] = A[7]"), "step `t` and those before it"),
        (block("Y[t, c:3] = Y[t - 1, c]"), "may read outside `Y`"),
        (block("Y[t, c:3] = pad(Y[t - 1, c], 0)", declared=()), "declare it above"),
        (block("Y[t, c:3] = pad(Y[t - 1, c], 0) + 1", declared=["Y: f16[8, 3]"]), "cast it"),
        (block("Y[k:8, c:3] = X[k, c]"), "has `t` as one index"),
        (block("for s in range(3):", "    Y[t, s] = X[t, s]"), "do not nest"),
        (block("Y[t, c:3] = X[t, c]", heading="range(1, 8)"), "a block starts with"),
    ],
)
def test_a_mistake_is_named(source, cause):
    assert cause in str(refusal(source))


def test_jit_finds_the_sizes_of_a_backward_scan_and_of_a_triangular_solve():
    suffixes = definition(
        "X: i32[B, T]",
        "Y: i32[B, T]",
        "for t in reversed(range(T)):",
        "    Y[b:B, t] = X[b, t] + pad(Y[b, t + 1], 0)",
    )
    x = np.random.default_rng(0).integers(-99, 99, (19, 41), "i4")
    assert np.array_equal(tilewright.jit(suffixes)(x), x[:, ::-1].cumsum(1)[:, ::-1])

    solve = definition(
        "L: f64[N, N], R: f64[N]",
        "Y: f64[N]",
        "for i in range(N):",
        "    Y[i] = (R[i] - sum[k:N](L[i, k] * Y[k] if k < i else 0)) / L[i, i]",
    )
    lower = np.tril(np.random.default_rng(0).random((30, 30))) + 9 * np.eye(30)
    np.testing.assert_allclose(tilewright.jit(solve)(lower, lower.sum(1)), np.ones(30))


def test_a_kernel_for_a_range_of_lengths_filters_as_scipy_does():
    kernel = tilewright.jit("iir_filter", {"T": {"min": 1, "max": 300}}, trials=2)
    forward, back = np.array([0.3, -0.2, 0.5], "f4"), np.array([-1.6, 0.8], "f4")
    for length in (1, 2, 77, 300):
        x = np.random.default_rng(length).standard_normal((11, length), "f4")
        np.testing.assert_allclose(kernel(x, forward, back), signal.lfilter(forward, [1, *back], x), atol=1e-4)


def test_the_check_of_a_resonant_filter_is_tight_to_its_last_step():
    """A worst-case bound would grow by 2.4 times with each of these steps, and then allow anything."""
    program = parse(*library("iir_filter", C=2, T=3000))
    inputs = [np.random.default_rng(0).standard_normal((2, 3000), "f4"), np.ones(3, "f4"), np.array([-1.6, 0.8], "f4")]
    sample, result = expect(program, inputs), signal.lfilter(inputs[1], np.insert(inputs[2], 0, 1), inputs[0])
    assert result.dtype == "f4" and sample.mismatch(program, [result]) is None
    result[1, -1] += 0.01
    assert sample.mismatch(program, [result])


@pytest.mark.parametrize(
    ("name", "sizes", "right", "wrong"),
    [
        ("lstm", {"T": 40, "B": 2, "C": 8, "D": 64}, "pad(H[t - 1, b, k], 0)", "pad(H[t - 1 - t // 39, b, k], 0)"),
        ("selective_scan", {"T": 200, "D": 4}, "pad(H[b, t - 1, d, n], 0)", "(t != 128) * pad(H[b, t - 1, d, n], 0)"),
        ("iir_filter", {"C": 2, "T": 2000}, "back[r] *", "(t < 1990 or r == 0) * back[r] *"),
    ],
)
def test_the_check_notices_a_fault_in_a_late_step(name, sizes, right, wrong):
    source, params = library(name, **sizes)
    program = parse(source, params)
    faulty = parse(source.replace(right, wrong), params)
    samples = list(draw_samples(program))
    assert any(sample.mismatch(program, evaluate(faulty, sample.inputs)) for sample in samples)


def test_joining_the_reader_keeps_only_the_steps_still_needed():
    source, params = library("selective_scan", T=500, D=40)
    whole = compiler.generate(parse(source, params), [], AVX2, 2).manifest["workspace_bytes"]
    steps = [step("join", "Y", host="H"), step("batch", "H", axis="d", factor=16), step("vectorize", "H", "n")]
    assert whole >= 500 * 40 * 16 * 4 > 50 * assert_right(source, params, steps).manifest["workspace_bytes"]


def settled(*readers):
    stages = "H: f32[100, 30]", "for t in range(100):", "    H[t, c:30] = X[t, c] + 0.5 * pad(H[t - 1, c], 0)"
    return "\n    ".join(["def settled(X: f32[100, 30]):", *stages, *readers, "return Y"])


IN_BATCHES, FOLLOW = step("batch", "H", axis="c", factor=8), step("follow", "Y", host="H")


def test_a_follower_needs_only_the_batch_in_hand():
    source = settled("Y[c:30] = sum[t:100](tanh(H[t, c]))")
    whole, following = (assert_right(source, {}, steps) for steps in ([IN_BATCHES], [IN_BATCHES, FOLLOW]))
    assert whole.manifest["workspace_bytes"] >= 100 * 30 * 4 > following.manifest["workspace_bytes"]


@pytest.mark.parametrize(
    ("source", "steps", "cause"),
    [
        (settled("Y[c:30] = H[99, c]"), [FOLLOW], "has not been cut into batches"),
        (settled("Y[c:30] = H[99, 29 - c]"), [IN_BATCHES, FOLLOW], "batch by batch"),
        (settled("Y[()] = sum[c:30](H[99, c])"), [IN_BATCHES, FOLLOW], "batch by batch"),
        (
            settled("Z[()] = max[c:30](H[99, c])", "Y[c:30] = H[99, c] / Z[()]"),
            [IN_BATCHES, FOLLOW],
            "whole recurrence",
        ),
    ],
)
def test_a_follower_that_needs_another_batch_is_refused(source, steps, cause):
    with pytest.raises(ScheduleError, match=cause):
        compiler.generate(parse(source, {}), steps, AVX2, 2)


@pytest.mark.parametrize(
    ("wrong", "cause"),
    [
        (step("batch", "H", axis="d", factor=4), "cannot be cut along 'd'"),
        (step("batch", "H", axis="t", factor=4), "cannot be cut along 't'"),
        (step("batch", "fed", axis="b", factor=4), "not part of a recurrence"),
        (step("join", "fed", host="H"), "does not read the recurrence"),
        (step("compute_at", "G", "b", host="cell"), "recurrence"),
    ],
)
def test_a_step_that_would_break_the_order_is_refused(wrong, cause):
    with pytest.raises(ScheduleError, match=cause):
        compiler.resolve_schedule(parse(*library("lstm")), [wrong])
