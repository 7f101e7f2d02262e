"""Extern stages. Their error bounds come from running their NumPy references on perturbed inputs."""

from collections.abc import Iterator, Sequence
from math import sqrt

import numpy as np

from compiler.ir.dtypes import DType
from compiler.ir.program import ExternCall
from compiler.reference.estimate import (
    NO_ERROR,
    Array,
    Estimate,
    distance,
    estimate,
    numpy_type,
    precision,
    working_type,
)


def call_extern(call: ExternCall, inputs: Sequence[Estimate]) -> list[Estimate]:
    """Inputs and outputs are in their declared types."""

    def run(arrays: Sequence[Array]) -> list[Array]:
        results = zip(call.reference(*arrays), call.outputs, strict=True)
        return [
            np.asarray(x).astype(numpy_type(t.dtype)).reshape(t.shape).astype(working_type(t.dtype)) for x, t in results
        ]

    values = run([x.value for x in inputs])
    errors: list[Array] = [NO_ERROR] * len(values)
    length = max((x.value.shape[-1] for x in inputs if x.value.ndim), default=1)
    if not all(x.exact for x in inputs):
        discrete = any(not tensor.dtype.is_float for tensor in call.outputs)
        for bit, sign in _patterns(length if discrete else 1):
            moved = run([_perturbed(x, bit, sign) for x in inputs])
            errors = [np.maximum(e, distance(a, b)) for e, a, b in zip(errors, moved, values, strict=True)]
    unknown = any(np.any(x.error == np.inf) for x in inputs)
    results = []
    for tensor, value, error in zip(call.outputs, values, errors, strict=True):
        if not tensor.dtype.is_float:
            error = np.where(error > 0, np.inf, 0)
        elif not _only_moved(value, inputs):
            error = error + _own_rounding(value, tensor.dtype, length)
        error = np.broadcast_to(np.inf if unknown else error, tensor.shape)
        results.append(estimate(value.astype(numpy_type(tensor.dtype)), np.array(error, np.float64)))
    return results


def _patterns(length: int) -> Iterator[tuple[int, int]]:
    """Which way to push each element of a row: all up, all down, and then by each bit of its position.

    Any two positions differ in some bit, so one of the patterns pushes each pair towards each other.
    """
    for bit in (0, *(1 << n for n in range((length - 1).bit_length()))):
        yield from ((bit, 1), (bit, -1))


def _perturbed(x: Estimate, bit: int, sign: int) -> Array:
    if x.exact:
        return x.value
    direction = np.where(np.arange(x.value.shape[-1]) & bit, -sign, sign) if x.value.ndim else sign
    moved = x.value.astype(np.float64) + 2 * direction * np.where(x.error < np.inf, x.error, 0)
    if x.value.dtype.kind in "iu":
        moved = np.clip(moved, np.iinfo(x.value.dtype).min, np.iinfo(x.value.dtype).max)
    elif x.value.dtype.kind == "b":
        moved = moved > 0
    return np.where(x.error > 0, moved.astype(x.value.dtype), x.value)


def _only_moved(value: Array, inputs: Sequence[Estimate]) -> bool:
    return any(np.isin(value, x.value.astype(np.float64)).all() for x in inputs)


def _own_rounding(value: Array, dtype: DType, length: int) -> Array:
    size = np.where(np.isfinite(value), np.abs(value), 0)
    row = size.max(-1, keepdims=True) if size.ndim else size
    accumulating = precision(DType.f64 if dtype is DType.f64 else DType.f32)
    return 2 * precision(dtype).unit * size + (16 + 4 * sqrt(length) + length / 2) * accumulating.unit * row
