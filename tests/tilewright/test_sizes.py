"""Bundles whose sizes vary."""

import itertools
import os
import pickle
import random
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import compiler
import tilewright
from tilewright import cpu
from tilewright.bundle import Bundle
from tilewright.inference import Evidence, infer
from tilewright.manifest import Manifest
from tilewright.processor import architecture
from tilewright.sizes import Size, bounds, evaluate
from tuner.building.packaging import build_bundle
from tuner.records import KernelTask
from tuner.targets.cpu.host import host_machine

FORMATS = Path(__file__).parents[1] / "formats"

DENSE = """def dense(X: f32[M, 5], W: const[f32[5, 19]], B: f32[M]):
    Y[i:M, j:19] = sum[k:5](X[i, k] * W[k, j]) + B[i]
    return Y"""
CASES = [
    {"op": "when", "sizes": {"M": [1, 3]}},
    {"op": "when", "sizes": {}},
    {"op": "parallel", "stage": "Y", "loop": "i"},
]
RAMP = """def ramp(X: f32[3]):
    Y[i:N, j:3] = X[j] * S + i
    return Y"""
FOLDED = """def folded(X: f32[B * L], S: f32[2 * B]):
    Y[b:B, l:L] = X[b * L + l] + S[2 * b + 1]
    return Y"""
HALVED = """def halved(X: f32[N // 2]):
    Y[i:N // 2] = X[i] * N
    return Y"""
TABLES = """def tables(X: f32[M, N], W: const[f32[N]]):
    Y[i:M, j:N] = X[i, j] + W[j]
    layout(X, lambda i, j: ((i, j // 4), (j % 4,)))
    layout(W, lambda j: ((j // 2,), (j % 2,)))
    layout(Y, lambda i, j: (j, i))
    return Y"""


@cache
def bundle_of(source, threads=1, **ends):
    task = KernelTask(source, {name: {"min": low, "max": high} for name, (low, high) in ends.items()}, threads=threads)
    steps = CASES if source is DENSE else []
    return build_bundle(compiler.generate(task.program(), steps, host_machine(), threads), steps, task, host_machine())


def dense_bundle():
    return bundle_of(DENSE, 2, M=(1, 40))


def whole(*shape):
    return np.random.default_rng(shape).integers(-9, 9, shape).astype("f4")


W = whole(5, 19)


@pytest.fixture(scope="module")
def dense():
    return tilewright.load(dense_bundle())


def test_every_size_gives_an_output_of_that_size(dense):
    bound = dense.bind(W=W)
    for rows in [*range(1, 41), 7, 1]:
        x, b = whole(rows, 5), whole(rows)
        out = np.empty((rows, 19), "f4")
        assert bound(x, b, out=out) is out
        for y in out, dense(x, W, b), bound(B=b, X=x), bound(np.asfortranarray(x), b), bound(x, b, M=np.int8(rows)):
            assert_array_equal(y, x @ W + b[:, None], strict=True)
    assert dense.sizes == {"M": range(1, 41)}
    assert repr(bound) == "<Kernel dense(X: float32[M, 5], B: float32[M]) -> Y: float32[M, 19], M=1..40>"


@pytest.mark.parametrize(
    ("x", "b", "more", "error", "message"),
    [
        ((41, 5), (41,), {}, ValueError, r"axis 0 of input X makes M 41, which is outside its range, 1\.\.40"),
        ((0, 5), (0,), {}, ValueError, r"makes M 0, .* 1\.\.40"),
        ((4, 5), (3,), {}, ValueError, r"M, whose range is 1\.\.40: .* X makes it 4, .* B makes it 3"),
        ((4, 5), (4,), {"M": 5}, ValueError, r"M, whose range is 1\.\.40: the keyword makes it 5"),
        ((4, 5), (4,), {"out": whole(5, 19)}, ValueError, r"1\.\.40: .* axis 0 of output Y makes it 5"),
        ((4, 6), (4,), {}, ValueError, r"input X must have shape \(M, 5\), got \(4, 6\)"),
        ((4, 5), (), {}, ValueError, r"input B must have shape \(M,\), got \(\)"),
        ((4, 5), (4,), {"M": 4.0}, TypeError, "M must be a whole number, got float"),
        ((4, 5), (4,), {"N": 4}, TypeError, "it has no input N"),
    ],
)
def test_sizes_that_do_not_fit_are_refused_even_with_a_plan_at_hand(dense, x, b, more, error, message):
    dense(whole(4, 5), W, whole(4)), dense(whole(4, 5), W, whole(4), M=4)
    with pytest.raises(error, match=message):
        dense(np.zeros(x, "f4"), W, np.zeros(b, "f4"), **more)


def test_a_size_that_no_input_shows_is_given_by_name_or_by_out():
    ramp, x = tilewright.load(bundle_of(RAMP, N=(0, 9), S=(-5, 5))), whole(3)
    for n, s in [(4, -5), (4, 2), (0, 0), (9, 2), (4, 2)]:
        expected = x * s + np.arange(n, dtype="f4")[:, None]
        fixed = pickle.loads(pickle.dumps(ramp.bind(S=s)))
        for y in ramp(x, N=n, S=s), ramp(x, S=s, out=np.empty_like(expected)), fixed(x, N=n):
            assert_array_equal(y, expected, strict=True)
    with pytest.raises(TypeError, match=r"do not determine N \(0\.\.9\); give it by keyword"):
        ramp(x, S=2)
    with pytest.raises(ValueError, match=r"the keyword makes S 6, which is outside its range, -5\.\.5"):
        ramp(x, N=1, S=6)
    with pytest.raises(ValueError, match=r"`bind` makes S 6"):
        ramp.bind(S=6)


def test_sizes_are_found_inside_formulas():
    folded = tilewright.load(bundle_of(FOLDED, B=(1, 8), L=(1, 256)))
    for b, length in (3, 4), (4, 3), (8, 256), (1, 1):
        x, s = whole(b * length), whole(2 * b)
        assert_array_equal(folded(x, s), x.reshape(b, length) + s[1::2, None], strict=True)
    with pytest.raises(ValueError, match=r"input S cannot be 5: it is 2 \* B, where B has the range 1\.\.8"):
        folded(whole(10), whole(5))
    with pytest.raises(ValueError, match=r"input S cannot be 6: .* 1\.\.8; B \* L is 10 by axis 0 of input X"):
        folded(whole(10), whole(6))


def test_a_size_that_a_shape_leaves_open_is_never_guessed():
    halved, x = tilewright.load(bundle_of(HALVED, N=(2, 10))), whole(3)
    for n in 6, 7, 6:
        assert_array_equal(halved(x, N=n), x * n)
    with pytest.raises(TypeError, match="do not determine N"):
        halved(x)
    assert_array_equal(halved(whole(5)), whole(5) * 10)  # 11 is outside the range


def test_layouts_and_a_bound_input_whose_shape_varies():
    tables = tilewright.load(bundle_of(TABLES, M=(1, 6), N=(1, 11)))
    for m, n in (1, 1), (6, 11), (2, 5), (2, 6):
        x, w = whole(m, n), whole(n)
        bound = tables.bind(W=whole(3)).bind(W=w)
        for y in tables(x, w), bound(x), pickle.loads(pickle.dumps(bound))(x), bound.renamed("AB", "PQ")(A=x):
            assert_array_equal(y, x + w, strict=True)
    with pytest.raises(ValueError, match=r"N, whose range is 1\.\.11: axis 0 of the bound input W makes it 6"):
        bound(whole(2, 5))
    with pytest.raises(ValueError, match=r"makes N 12, which is outside its range, 1\.\.11"):
        tables.bind(W=whole(12))


def test_a_renamed_bundle_goes_by_its_new_sizes(tmp_path):
    ramp = tilewright.load(bundle_of(RAMP, N=(0, 9), S=(-5, 5)))
    swapped = dict(zip(ramp.sizes, reversed(ramp.sizes), strict=True))
    ramp.renamed(["V"], list(swapped.values())).save(tmp_path / "renamed.zip")
    assert_array_equal(tilewright.load(tmp_path / "renamed.zip")(V=whole(3), S=7, N=-2), ramp(whole(3), N=7, S=-2))
    assert_array_equal(ramp.bind(N=7).renamed("V", list(swapped.values()))(whole(3), N=-2), ramp(whole(3), N=7, S=-2))
    with pytest.raises(ValueError, match="2 different size names"):
        ramp.renamed(["V"], ["A", "A"])


def test_threads_call_at_different_sizes_while_plans_come_and_go(dense, monkeypatch):
    monkeypatch.setattr(cpu, "_MOST_PLANS", 5)
    bound, inputs = dense.bind(W=W), [(whole(rows, 5), whole(rows)) for rows in range(1, 41)]

    def calls(seed):
        for x, b in random.Random(seed).choices(inputs, k=200):
            assert np.array_equal(bound(x, b), x @ W + b[:, None])

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(calls, range(4)))
    assert len(bound._plans) < 10


def test_a_shape_that_was_seen_before_needs_no_inference(dense, monkeypatch):
    torch = pytest.importorskip("torch")
    bound, x, b, out = dense.bind(W=W), whole(6, 5), whole(6), torch.empty(6, 19)
    bound(torch.from_numpy(x), torch.from_numpy(b), out=out)
    assert_array_equal(out, x @ W + b[:, None])
    monkeypatch.setattr("tilewright.kernel.infer", None)
    assert_array_equal(bound(x, b), out)


def test_an_entry_must_be_told_its_sizes(dense):
    with pytest.raises(TypeError, match=r"entry\.at"):
        dense.entry.run([0] * 4, 0, 0)
    with pytest.raises(ValueError, match=r"M is 41, which is outside its range, 1\.\.40"):
        dense.entry.at([41])
    assert [spec.shape for spec in dense.entry.at([3]).at([7]).inputs] == [(7, 5), (5, 19), (7,)]


@pytest.mark.parametrize(
    "edit", [{"sizes": [{"name": "M", "min": 1, "max": 41}]}, {"sizes": []}, {"cases": [[[1, 40]]]}], ids=str
)
def test_an_edited_range_is_refused(edit):
    bundle = Bundle.read(dense_bundle())
    assert (bundle.manifest.fields["format"], [bundle.manifest.case_at([m]) for m in (3, 4)]) == (2, [0, 1])
    with pytest.raises(tilewright.BundleError, match="do not match their hash"):
        bundle.updated(**edit)


@pytest.mark.parametrize("extent", [["size", 1], ["**", 2, 2], "M", 2.5], ids=str)
def test_a_malformed_formula_is_refused(extent):
    manifest = Bundle.read(dense_bundle()).manifest
    outputs = [manifest.fields["outputs"][0] | {"shape": [extent]}]
    with pytest.raises(tilewright.BundleError, match="neither a number nor a formula"):
        Manifest.complete(manifest.fields | {"outputs": outputs}, manifest.hashes)


@pytest.mark.skipif((architecture(), sys.platform) != ("x86_64", "linux"), reason="they were built for x86-64 Linux")
def test_a_stored_bundle_runs_with_no_compiler_on_the_runtime_of_format_1():
    script = """
import sys, numpy as np, tilewright
first, dense = map(tilewright.load, sys.argv[1:])
x, w = np.arange(200, dtype="f4").reshape(40, 5), np.arange(95, dtype="f4").reshape(5, 19)
for rows in 1, 4, 40:
    assert (dense(x[:rows], w, x[:rows, 0].copy()) == x[:rows] @ w + x[:rows, :1]).all()
assert dense.manifest["format"] == 2 and "compiler" not in sys.modules
"""
    environment = os.environ | {"PYTHONPATH": str(Path(tilewright.__file__).parents[1]), "PATH": ""}
    bundles = FORMATS / "bundle-1.zip", FORMATS / "bundle-2.zip"
    subprocess.run([sys.executable, "-P", "-c", script, *bundles], check=True, env=environment)


def random_formula(rng, depth):
    if not depth or rng.random() < 0.2:
        return ["size", rng.randrange(2)] if rng.random() < 0.6 else rng.randint(-4, 4)
    return [rng.choice(["+", "*", "//", "%", "min", "max"]), *(random_formula(rng, depth - 1) for _ in range(2))]


def test_inference_agrees_with_trying_every_value():
    rng, outcomes = random.Random(0), set()
    for _ in range(600):
        sizes = [Size(name, low := rng.randint(-3, 3), low + rng.randint(1, 7)) for name in "AB"]
        points = list(itertools.product(*(range(size.low, size.high + 1) for size in sizes)))
        formulas = [["+", random_formula(rng, 3), ["size", n]] for n in range(2)]
        for formula in formulas:
            low, high = bounds(formula[1], [size[1:] for size in sizes])
            assert all(low <= evaluate(formula[1], point) <= high for point in points)
        hidden = rng.choice(points)
        evidence = [Evidence(formula, evaluate(formula, hidden) + (rng.random() < 0.2), "X") for formula in formulas]
        fits = [point for point in points if all(evaluate(formula, point) == n for formula, n, _ in evidence)]
        outcomes.add(min(len(fits), 2))
        if len(fits) == 1:
            assert infer(sizes, evidence) == fits[0]
        else:
            with pytest.raises(TypeError if fits else ValueError):
                infer(sizes, evidence)
    assert outcomes == {0, 1, 2}


def test_factoring_a_huge_number_is_given_up():
    sizes = [Size(name, 2, 1 << 34) for name in "AB"]
    with pytest.raises(TypeError, match="give it by keyword"):
        infer(sizes, [Evidence(["*", ["size", 0], ["size", 1]], (1 << 61) - 1, "X")])
