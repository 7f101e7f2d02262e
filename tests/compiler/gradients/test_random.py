"""Gradients of random definitions, against finite differences in f64. `python -m` this file for a long run."""

import random
import re
import sys
from collections import Counter

import numpy as np
import pytest

from compiler.errors import DefinitionError
from compiler.frontend import parse
from compiler.gradients import gradient
from compiler.network import ranges
from compiler.printer import definition_text
from compiler.reference import evaluate
from tests.strategies.definitions import random_definition

STEP = 1e-6


def verdict(seed):
    """Gives "agrees" or the reason why the definition says nothing. A wrong gradient fails an assertion."""
    rng, numbers = random.Random(seed), np.random.default_rng(seed)
    source, params = random_definition(rng, ranged=seed % 3 == 0)
    source = re.sub(r"\b(b?f16|f32)\b", "f64", source)
    try:
        whole = parse(source, params)
    except DefinitionError:
        return "not valid in f64"
    names = [tensor.name for tensor in whole.inputs if tensor.dtype.is_float]
    if not names or not any(whole.tensors[name].dtype.is_float for name in whole.outputs):
        return "no floats"
    derived, sizes = gradient(whole, names), {size.name: rng.randint(size.low, size.high) for size in whole.sizes}
    text = definition_text(derived)
    parse(text, ranges(derived.sizes))
    forward, backward = (
        parse(source, params | sizes),
        parse(text, {size.name: sizes[size.name] for size in derived.sizes}),
    )

    def drawn(tensor):
        values = numbers.uniform(0.2, 1.5, tensor.shape) * numbers.choice([1, 1, 1, -1], tensor.shape)
        return (values if tensor.dtype.is_float else numbers.integers(0, 4, tensor.shape)).astype(
            tensor.dtype.numpy_name
        )

    arguments = [drawn(tensor) for tensor in backward.inputs]
    inputs, seeds = arguments[: len(forward.inputs)], arguments[len(forward.inputs) :]
    directions = {name: numbers.standard_normal(forward.tensors[name].shape) for name in names}

    def loss(step):
        moved = [
            x + step * directions[t.name] if t.name in names else x for t, x in zip(forward.inputs, inputs, strict=True)
        ]
        outputs = [y for y in evaluate(forward, moved) if y.dtype.kind == "f"]
        return sum((y.astype(float) * seed).sum() for y, seed in zip(outputs, seeds, strict=True))

    with np.errstate(all="ignore"):
        here = loss(0)
        left, right = (here - loss(-STEP)) / STEP, (loss(STEP) - here) / STEP
        found = sum((g * directions[name]).sum() for g, name in zip(evaluate(backward, arguments), names, strict=True))
    margin = 1e-3 * abs(left) + 1e-7 * abs(here) + 1e-7
    if not (abs(left - right) < margin and np.isfinite(found) and abs(here) < 1e6):
        return "not smooth there"
    assert abs(found - (left + right) / 2) <= margin, f"seed {seed}: {found} for {left}\n{source}{sizes}\n{text}"
    return "agrees" if found else "zero"


@pytest.mark.parametrize("first", [0, 100])
def test_random_gradients_agree_with_finite_differences(first):
    assert Counter(map(verdict, range(first, first + 100)))["agrees"] >= 25


if __name__ == "__main__":
    print(Counter(map(verdict, range(int(sys.argv[1])))))
