import re
from pathlib import Path

import numpy as np
import pytest

from compiler.frontend import parse
from compiler.library import operators
from tests.tuner.reference.test_evaluate import program
from tuner.reference import UncheckableError, draw_samples, expect

MILLION = 1 << 20


def serially(terms):
    return np.cumsum(terms, dtype="f4")[-1]


def in_blocks(terms, first=32):
    """As badly as the check allows: every block is full, and is summed in order."""
    size = first
    while terms.size > 1:
        blocks = np.pad(terms, (0, -terms.size % size)).reshape(-1, size)
        terms, size = np.cumsum(blocks, 1, "f4")[:, -1], 32
    return terms[0]


@pytest.mark.parametrize(
    ("body", "term"),
    [
        ("X[k]", lambda x: x),
        ("X[k] ** 2", np.square),
        ("exp(X[k])", np.exp),
        ("max(X[k] * 0, 0.1)", lambda x: x * 0 + 0.1),
    ],
)
def test_a_million_terms_may_be_summed_in_blocks_but_not_in_a_few_chains(body, term):
    op = program(f"X: f32[{MILLION}]", f"Y[()] = sum[k:{MILLION}]({body})")
    samples = [(sample, term(sample.inputs[0])) for sample in draw_samples(op)]
    for sample, terms in samples:
        for total in (in_blocks(terms), in_blocks(np.sort(terms)), terms.sum()):
            assert sample.mismatch(op, [total]) is None
    for chains in (1, 128):
        totals = [(sample, np.cumsum(terms.reshape(-1, chains), 0, "f4")[-1].sum()) for sample, terms in samples]
        assert any(sample.mismatch(op, [total]) for sample, total in totals)


@pytest.mark.parametrize(
    "stages",
    [
        ["Y[i:1] = sum[k:K](A[i, k] * B[k])"],
        ["P[i:1, k:K] = A[i, k] * B[k]", "Q[i:1, k:K] = P[i, k]", "Y[i:1] = sum[k:K](Q[i, k])"],
    ],
)
def test_products_may_run_in_longer_blocks(stages):
    op = program(f"A: f32[1, {MILLION}], B: f32[{MILLION}]", f"K = {MILLION}", *stages)
    samples = [(sample, sample.inputs[0][0] * sample.inputs[1]) for sample in draw_samples(op)]
    assert not any(sample.mismatch(op, [in_blocks(terms, 4096)[None]]) for sample, terms in samples)
    assert any(sample.mismatch(op, [serially(terms)[None]]) for sample, terms in samples)


@pytest.mark.parametrize("missing", [0, 654_321, MILLION - 1])
def test_one_term_missing_from_a_million_shows(missing):
    op = parse(operators()["norm"].source, {"M": 1024, "N": 1024})
    results = [(sample, np.sqrt(in_blocks(np.delete(sample.inputs[0], missing) ** 2))) for sample in draw_samples(op)]
    assert any(sample.mismatch(op, [result]) for sample, result in results)


@pytest.mark.parametrize("name", operators())
def test_a_small_error_in_one_element_shows(name):
    op = parse(operators()[name].source, operators()[name].defaults)
    samples = draw_samples(op)

    def caught(sample):
        results = [output.value.copy() for output in sample.outputs]
        assert sample.mismatch(op, results) is None
        flat = results[0].reshape(-1)
        flat[-1] += 1 if flat.dtype.kind == "i" else 0.005 * np.abs(flat).max()
        return sample.mismatch(op, results)

    assert any(map(caught, samples))


@pytest.mark.parametrize(
    ("body", "right", "wrong"),
    [
        ("floor(T[0])", [2, 3], [1, 5]),
        ("round(T[0] - 0.5)", [2, 3], [0, 4]),
        ("i32(T[0])", [2, 3], [0, 5]),
        ("i32(T[0] + 0.5)", [3], [2, 4]),
        ("10 if T[0] < 3 else 20", [10, 20], [40]),
        ("10 if T[0] < 3 and X[0] < 0 else 20", [20], [10]),
        ("argmax[k:4](T[k])", [0, 1], [3]),
        ("argmax[k:4](X[k])", [0], [1]),
        ("X[i64(T[0])]", [3, 6], []),
        ("exp(X[0] * 100)", [np.inf], [3e38, np.nan]),
        ("exp(X[0] * -10.5)", [0, 1e-41], [1e-30]),
        ("log(-X[0])", [np.nan], [0, np.inf]),
        ("X[0] * X[1] + 1", [82], [82.00001]),
    ],
)
def test_either_side_of_a_tie_is_right_and_nothing_else(body, right, wrong):
    op = program("X: f32[4]", "T[i:4] = sqrt(X[i])", f"Y[()] = {body}")
    sample = expect(op, [np.array([9, 9, 3, 6], "f4")])
    verdicts = [sample.mismatch(op, [np.array(y, sample.outputs[0].value.dtype)]) is None for y in right + wrong]
    assert verdicts == [True] * len(right) + [False] * len(wrong)


def test_cancellation_allows_for_a_fused_multiply_add():
    op = program("X: f32[1]", "Y[()] = X[0] * X[0] - X[0] * X[0]")
    x = np.float32(1000.1)
    sample = expect(op, [np.array([x])])
    assert sample.mismatch(op, [np.float32(float(x) ** 2 - float(x * x))]) is None
    assert sample.mismatch(op, [np.float32(1)]).startswith("Y[()] is 1.0, expected 0.0 ± ")


def test_near_ties_may_swap_in_topk():
    op = program("X: f32[5]", "T[i:5] = exp(X[i])", "V: f32[3]", "Y: i64[3]", "V, Y = extern.topk(T)")
    sample = expect(op, [np.array([1, 0, 2, 1 + 1e-7, -1], "f4")])
    verdicts = [sample.mismatch(op, [np.array(y)]) is None for y in ([2, 3, 0], [2, 0, 3], [0, 2, 3])]
    assert verdicts == [True, True, False]


@pytest.mark.parametrize("body", ["log(X[i]) + sqrt(W[i])", "exp(X[i] * 500 * W[i] + 60)", "prod[k:200](X[k] * 3 - 2)"])
def test_inputs_are_redrawn_until_most_outputs_are_finite(body):
    first = draw_samples(program("X: f32[200], W: f32[200]", f"Y[i:200] = {body}"))[0].outputs[0]
    assert np.mean(np.isfinite(first.value) & np.isfinite(first.error)) > 0.75


def test_inputs_have_both_signs_and_gathers_are_mostly_in_range():
    op = program("W: f32[50], I: i64[400]", "J[i:400] = I[399 - i]", "Y[i:400] = W[J[i]]")
    for sample in draw_samples(op):
        weights, indices = sample.inputs
        assert weights.min() < 0 < weights.max()
        assert 0.75 < np.mean((indices >= 0) & (indices < 50)) < 1


@pytest.mark.parametrize("body", ["log(-abs(X[i]) - 1)", "1 / (exp(X[i]) - exp(X[i]))"])
def test_a_check_that_could_not_fail_is_refused(body):
    with pytest.raises(UncheckableError, match="Y"):
        draw_samples(program("X: f32[9]", "Z[i:9] = X[i]", f"Y[i:9] = {body}", outputs="Z, Y"))


@pytest.mark.parametrize("activation", ["max({}, 0)", "tanh({} / 3)"])
def test_a_deep_chain_of_products_is_still_checked(activation):
    layers = [
        f"H{n + 1}[i:8, j:256] = " + activation.format(f"sum[k:256](H{n}[i, k] * W[{n}, k, j])") for n in range(6)
    ]
    op = program("H0: f32[8, 256], W: f32[6, 256, 256]", *layers, outputs="H6")

    def run(h, w, terms):
        for n in range(6):
            h = h[:, : terms[n]] @ w[n, : terms[n]]
            h = np.maximum(h, 0) if "max" in activation else np.tanh(h / 3)
        return [h]

    samples = draw_samples(op)
    assert not any(sample.mismatch(op, run(*sample.inputs, [256] * 6)) for sample in samples)
    assert any(sample.mismatch(op, run(*sample.inputs, [256, 255] + [256] * 4)) for sample in samples)


def test_the_example_in_the_docs():
    page = (Path(__file__).parents[3] / "docs" / "measuring.md").read_text("utf-8")
    [example] = re.findall(r"```python\n(.*?)```", page, re.DOTALL)
    exec(example, {})


def test_fixed_point_code_is_checked_on_outputs_that_vary():
    operator = operators()["quantised_dense"]
    [output] = draw_samples(parse(operator.source, operator.defaults))[0].outputs
    assert len(np.unique(output.value)) > 50
