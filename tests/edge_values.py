"""Infinities and NaNs through a kernel, for the targets that do not share the CPU's helpers. No trial draws them."""

import numpy as np

from compiler.frontend import parse
from tests.scheduling import definition
from tuner.reference import expect

VALUES = [0.0, 1, -1, 2.5, -300, 1e30, np.inf, -np.inf, np.nan]
FORMULAS = [
    *(f"{name}(A[i])" for name in ("exp", "expm1", "log", "log1p", "tanh", "erf", "sigmoid", "sin", "cos", "sqrt")),
    *(f"{name}(A[i])" for name in ("round", "floor", "abs", "i8", "i32")),
    *("atan2(A[i], B[i])", "A[i] ** B[i]"),
    *("max(A[i], B[i])", "min(A[i], B[i])", "max(A[i], 0)", "min(A[i], 6)", "f16(A[i])", "bf16(A[i])"),
    *("A[i] if A[i] > B[i] else B[i]", "A[i] if A[i] <= B[i] else B[i]", "max[j:N](A[j] if j == i else B[i])"),
]


def assert_edge_values_survive(kernel_of, name):
    """`kernel_of` builds a definition, and `name` is a float type's."""
    a, b = np.reshape(np.meshgrid(VALUES, VALUES), (2, -1)).astype(f"float{name[1:]}")
    stages = "; ".join(f"Y{n}[i:N] = {formula}" for n, formula in enumerate(FORMULAS))
    source = definition(f"A: {name}[N], B: {name}[N]", stages, ", ".join(f"Y{n}" for n in range(len(FORMULAS))))
    program = parse(source := source.replace("N", str(a.size)), {})
    mismatch = expect(program, [a, b]).mismatch(program, kernel_of(source)(a, b))
    assert mismatch is None, mismatch
