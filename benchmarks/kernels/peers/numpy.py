"""NumPy, with every temporary allocated beforehand. It has no convolution and no erf, and sits those rows out."""

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
from threadpoolctl import threadpool_info

from benchmarks.case import Array, Case, Way, aligned, blank

_BLAS = ", ".join(
    f"{pool['internal_api']} {pool['version']}, {pool.get('architecture', 'unnamed')} kernel"
    for pool in threadpool_info()
    if pool["user_api"] == "blas"
)
VERSION = f"{np.__version__} ({_BLAS or 'a BLAS that threadpoolctl does not know'})"


def ways(case: Case, threads: int) -> Iterator[Way]:
    if case.operator in _OPERATORS:
        yield from _OPERATORS[case.operator](case, blank(case.expected), *case.inputs)


def _weight_layouts(w: Array) -> list[tuple[str, Array]]:
    return [("row-major", w), ("column-major", aligned(w.T).T)]


def _matmul(case: Case, y: Array, a: Array, b: Array) -> Iterator[Way]:
    yield Way("matmul", partial(np.matmul, a, b, y))


def _matvec(case: Case, y: Array, x: Array, w: Array) -> Iterator[Way]:
    for name, weights in _weight_layouts(w):
        yield Way(f"matmul, {name} weights", partial(np.matmul, x, weights, y))


def _dense_relu(case: Case, y: Array, x: Array, w: Array, bias: Array) -> Iterator[Way]:
    def run(weights: Array) -> Array:
        return np.maximum(np.add(np.matmul(x, weights, y), bias, y), 0, out=y)

    for name, weights in _weight_layouts(w):
        yield Way(f"matmul, {name} weights", partial(run, weights))


def _batch_matmul_transposed(case: Case, y: Array, q: Array, k: Array) -> Iterator[Way]:
    yield Way("matmul", partial(np.matmul, q, k.mT, y))


def _matmul_int8(case: Case, y: Array, a: Array, b: Array) -> Iterator[Way]:
    # NumPy's integer product does not use BLAS. f32 is exact while sums stay under 2**24, as the check confirms.
    wide_a, wide_b, wide_y = (aligned(array.astype(np.float32)) for array in (a, b, y))

    def run() -> Array:
        wide_a[...] = a
        y[...] = np.matmul(wide_a, wide_b, wide_y)
        return y

    yield Way("through f32", run)


def _normalise_exponentials(x: Array, y: Array, column: Array) -> Array:
    np.exp(np.subtract(x, x.max(-1, column, keepdims=True), y), y)
    return np.multiply(y, np.reciprocal(y.sum(-1, None, column, keepdims=True), column), y)


def _softmax(case: Case, y: Array, x: Array) -> Iterator[Way]:
    yield Way("ufuncs", partial(_normalise_exponentials, x, y, blank(x[:, :1])))


def _layer_norm(case: Case, y: Array, x: Array, gain: Array, bias: Array) -> Iterator[Way]:
    width = x.shape[1]
    averager = np.full((width, 1), 1 / width, np.float32)

    def run() -> Array:
        np.subtract(x, x @ averager, y)
        np.multiply(y, (np.vecdot(y, y)[:, None] / width + case.params["epsilon"]) ** -0.5, y)
        return np.add(np.multiply(y, gain, y), bias, y)

    yield Way("ufuncs", run)


def _causal_attention(case: Case, y: Array, q: Array, k: Array, v: Array) -> Iterator[Way]:
    scaled, scores, column = blank(q), blank(q @ k.mT), blank(q[..., :1])
    mask = np.where(np.tri(q.shape[1]), 0, -np.inf).astype(np.float32)

    def run() -> Array:
        np.add(np.matmul(np.multiply(q, q.shape[2] ** -0.5, scaled), k.mT, scores), mask, scores)
        return np.matmul(_normalise_exponentials(scores, scores, column), v, y)

    yield Way("matmul and ufuncs", run)


def _transpose(case: Case, y: Array, x: Array) -> Iterator[Way]:
    yield Way("copyto", partial(np.copyto, y, x.T), lambda _: y)


def _norm(case: Case, y: Array, x: Array) -> Iterator[Way]:
    flat = x.ravel()
    yield Way("dot", lambda: np.sqrt(flat.dot(flat)))


_FUNCTIONS: list[Callable[..., Iterator[Way]]] = [
    *(_matmul, _matvec, _dense_relu, _batch_matmul_transposed, _matmul_int8),
    *(_softmax, _layer_norm, _causal_attention, _transpose, _norm),
]
_OPERATORS = {function.__name__[1:]: function for function in _FUNCTIONS}
