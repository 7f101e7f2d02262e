"""What finite differences cannot judge: ties, zeros, masked branches, and the form of the result."""

import numpy as np
import pytest

from compiler.errors import DefinitionError
from compiler.frontend import parse, work
from compiler.gradients import gradient
from compiler.library import operators
from compiler.printer import definition_text
from compiler.reference import evaluate


def derived(body, names=("X",), inputs="X: f32[4]"):
    return parse(definition_text(gradient(parse(f"def f({inputs}):\n    {body}\n    return Y", {}), names)), {})


@pytest.mark.parametrize(
    ("body", "x", "wanted"),
    [
        ("Y[()] = max[i:4](X[i])", [3, 1, 3, 3], [1 / 3, 0, 1 / 3, 1 / 3]),
        ("Y[()] = min[i:4](2 * X[i])", [1, 1, 3, 3], [1, 1, 0, 0]),
        ("Y[()] = max(X[0], X[1], X[2])", [2, 2, 2, 9], [1 / 3, 1 / 3, 1 / 3, 0]),
        ("Y[i:4] = max(X[i], 0)", [-1, 0, 1, 2], [0, 0.5, 1, 1]),
        ("Y[()] = prod[i:4](X[i])", [2, 0, 3, 4], [0, 24, 0, 0]),
        ("Y[()] = prod[i:4](X[i])", [2, 0, 0, 4], [0, 0, 0, 0]),
        ("Y[i:4] = sqrt(X[i]) if X[i] > 0 else 0", [4, 0, -1, 1], [0.25, 0, 0, 0.5]),
        ("Y[i:4] = sum[k:2](log(X[i])) if X[i] > 0 else 0", [4, 0, -1, 1], [0.5, 0, 0, 2]),
        ("Y[i:4] = abs(X[i]) + floor(X[i])", [-2, 0, 0.5, 1], [-1, 0, 1, 1]),
        ("Y[i:4] = 2 ** X[i] + X[i] ** 0.0", [0, 0, 1, 1], np.log([2, 2, 4, 4])),
        ("Y: f32[4]\n    Y = extern.cumsum(X)", [1, 2, 3, 4], [4, 3, 2, 1]),
        ("S: f32[4]\n    S = extern.sort(X)\n    Y[i:4] = i * S[i]", [5, np.nan, 1, 3], [2, 3, 0, 1]),
        ("Y: f32[2]\n    I: i32[2]\n    Y, I = extern.topk(X)", [5, 0, 1, 3], [1, 0, 0, 1]),
    ],
)
def test_the_gradient_of_the_sum_of_the_outputs(body, x, wanted):
    program = derived(body)
    [found] = evaluate(program, [np.array(x, "f4"), np.ones(program.inputs[1].shape, "f4")])
    np.testing.assert_allclose(found, wanted, rtol=1e-6)


@pytest.mark.parametrize("name", ["conv2d", "conv2d_grouped", "conv2d_transposed", "dense_gelu", "max_pool2d"])
def test_a_gradient_takes_a_small_multiple_of_the_work(name):
    forward = parse(operators()[name].source, operators()[name].defaults)
    assert work(gradient(forward, [tensor.name for tensor in forward.inputs])).flops < 20 * work(forward).flops


@pytest.mark.parametrize(
    ("result", "cancels"),
    [
        ("top[()] + log(sum[i:4](exp(X[i] - top[()])))", True),
        ("exp((X[0] - top[()]) / 2) / sum[i:4](exp(0.5 * (X[i] - top[()])) if i < 3 else 0)", True),
        ("log(sum[i:4](exp(X[i] - top[()])))", False),
        ("exp(X[0] - top[()]) / (sum[i:4](exp(X[i] - top[()])) + 0.001)", False),
        ("exp(X[0] - 2 * top[()]) / sum[i:4](exp(X[i] - top[()]))", False),
    ],
)
def test_a_maximum_gets_no_gradient_only_if_it_cancels(result, cancels):
    program = derived(f"top[()] = max[i:4](X[i])\n    Y[()] = {result}")
    assert ("top_count" not in program.tensors) == cancels


@pytest.mark.parametrize(
    ("body", "names", "message"),
    [
        ("Y[i:4] = X[i]", ["x"], "no float input `x`; did you mean `X`"),
        ("Y[i:4] = X[i] * N[i]", ["N"], "no float input `N`; its float inputs are X"),
        ("Y[i:4] = X[i]", ["X", "X"], "`X` is named twice"),
        ("Y[()] = argmax[i:4](X[i])", ["X"], "f has no float output"),
    ],
)
def test_refusals(body, names, message):
    with pytest.raises(DefinitionError, match=message):
        derived(body, names, "X: f32[4], N: i32[4]")
