"""The rewrites of a softmax, against NumPy on inputs that would overflow a careless one."""

import numpy as np
import pytest
from scipy.special import logsumexp, softmax

import compiler
import tilewright
from compiler.frontend import parse
from compiler.machine import AVX2
from compiler.reference import slabs
from compiler.rewrites import REWRITES
from tests.scheduling import definition, library, step
from tuner.reference import draw_samples, evaluate

WINDOWED = definition(
    "Q: f32[L, 8], K: f32[L, 8], V: f32[L, 5]",
    "S[i:L, j:L] = sum[d:8](Q[i, d] * K[j, d]) if i - 70 < j <= i else -inf; top[i:L] = max[j:L](S[i, j]); "
    "Y[i:L, d:5] = sum[j:L](exp(S[i, j] - top[i]) * V[j, d]) / sum[j:L](exp(S[i, j] - top[i]))",
)
LOG_SUM = definition(
    "X: f32[3, L]", "top[i:3] = max[j:L](X[i, j]); Y[i:3] = log(sum[j:L](exp(X[i, j] - top[i]))) + top[i]"
)


@pytest.mark.parametrize("rule", ["online", "masks"])
@pytest.mark.parametrize("length", [3, 512, 601])
def test_windowed_attention(rule, length):
    q, k, v = (np.random.default_rng(n).standard_normal((length, n), "f4") * 5 for n in (8, 8, 5))
    k = k[::-1].copy()
    scores = np.where(np.tri(length) - np.tri(length, k=-70), q.astype("f8") @ k.T, -np.inf)
    kernel = tilewright.jit(WINDOWED, schedule=[step("rewrite", "top", rule=rule)])
    np.testing.assert_allclose(kernel(q, k, v), softmax(scores, 1) @ v, atol=1e-3)


def test_a_log_sum_exp_whose_maximum_comes_early_or_late():
    x = np.stack([np.linspace(-500, 500, 1000), np.linspace(500, -500, 1000), np.full(1000, -1e30)]).astype("f4")
    kernel = tilewright.jit(LOG_SUM, schedule=[step("rewrite", "top", rule="online")])
    np.testing.assert_allclose(kernel(x), logsumexp(x.astype("f8"), 1), rtol=1e-6)


@pytest.mark.parametrize("term", ["exp(X[i, j] + top[i])", "exp(X[i, j] - top[0])", "X[i, j] - top[i]"])
def test_what_only_looks_like_a_softmax_is_left_alone(term):
    assert not REWRITES["online"].applies(parse(LOG_SUM.replace("exp(X[i, j] - top[i])", term), {"L": 600}), "top")


def test_memory_grows_with_the_length_and_not_with_its_square():
    def workspace(length):
        program = parse(*library("causal_attention", B=1, L=length, D=64))
        return compiler.generate(program, [step("rewrite", "top", rule="online")], AVX2, 2).manifest["workspace_bytes"]

    assert workspace(16384) <= 4 * workspace(4096) < 16384**2 // 4


def test_the_reference_gives_the_same_a_few_rows_at_a_time(monkeypatch):
    program = parse(WINDOWED, {"L": 200})
    samples = list(draw_samples(program))
    monkeypatch.setattr(slabs, "_SLAB_ELEMENTS", 1500)
    assert any(isinstance(part, slabs.Slabs) for part in slabs.in_slabs(program))
    assert not any(sample.mismatch(program, evaluate(program, sample.inputs)) for sample in samples)
