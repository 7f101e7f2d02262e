"""Values with error bounds, and the rounding that makes the bounds grow."""

import itertools
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from importlib import import_module
from typing import Any

import numpy as np

from compiler.ir.dtypes import DType

Array = Any  # an array, or the scalar that NumPy makes of one with no axes

NO_ERROR = np.float64(0)


@dataclass(frozen=True)
class Estimate:
    """A right kernel has each element within `error` of `value`. An infinite error allows anything, NaN too.

    The two broadcast against each other. While an expression is evaluated, floats of every type are held as float64.
    """

    value: Array
    error: Array = NO_ERROR

    @property
    def exact(self) -> bool:
        return self.error is NO_ERROR

    @property
    def ends(self) -> tuple[Array, ...]:
        return (self.value,) if self.exact else (self.value - self.error, self.value + self.error)

    def __reduce__(self) -> tuple[Any, ...]:
        return Estimate, (self.value,) if self.exact else (self.value, self.error)


def estimate(value: Array, error: Array) -> Estimate:
    """Marks the estimate as exact if every error is zero, which lets later operations skip their error analysis."""
    return Estimate(value, error if error.any() else NO_ERROR)


def numpy_type(dtype: DType) -> Any:
    return np.dtype(dtype.numpy_name)


def working_type(dtype: DType) -> Any:
    return np.dtype(np.float64) if dtype.is_float else numpy_type(dtype)


@dataclass(frozen=True)
class Precision:
    unit: float  # bounds the relative error of one rounding
    tiny: float  # bounds the error of an underflow, flushed to zero or not
    largest: float
    whole: float  # integers up to here are held exactly


@cache
def precision(dtype: DType) -> Precision:
    limits = (import_module("ml_dtypes") if dtype is DType.bf16 else np).finfo(numpy_type(dtype))
    # In f64 the reference rounds as coarsely as the kernel does.
    unit = float(limits.eps) * (1.1 if dtype is DType.f64 else 0.55)
    return Precision(unit, float(limits.smallest_normal), float(limits.max), 2 / float(limits.eps))


def narrowed(value: Array, dtype: DType) -> Array:
    return value.astype(numpy_type(dtype)).astype(np.float64)


def distance(a: Array, b: Array) -> Array:
    """|a - b|, where NaN equals NaN and is infinitely far from all else."""
    if a.dtype.kind in "iub":
        high, low = np.maximum(a, b).astype(np.uint64), np.minimum(a, b).astype(np.uint64)
        return np.subtract(high, low).astype(np.float64)
    gap = np.abs(a - b)
    undefined = np.isnan(gap)
    if not undefined.any():
        return gap
    return np.where(undefined, np.where((a == b) | (np.isnan(a) & np.isnan(b)), 0, np.inf), gap)


def unknown_where(doubt: Array, known: Estimate) -> Estimate:
    return Estimate(known.value, np.where(doubt, np.inf, known.error)) if np.any(doubt) else known


def monotone(function: Callable[..., Array], *operands: Estimate) -> Estimate:
    """Apply a function whose extremes lie at the corners of its operands' ranges."""
    value = function(*(operand.value for operand in operands))
    if all(operand.exact for operand in operands):
        return Estimate(value)
    error = NO_ERROR
    for corner in itertools.product(*(operand.ends for operand in operands)):
        error = np.maximum(error, distance(function(*corner), value))
    result = estimate(value, error)
    for operand in operands:
        result = unknown_where(operand.error == np.inf, result)
    return result


def rounded(real: Estimate, dtype: DType, roundings: Array = 1, spared: Array = False) -> Estimate:
    """Allow for `roundings` roundings to `dtype`, and for overflow and underflow, except where `spared` is true."""
    limits = precision(dtype)
    value, size = real.value, np.abs(real.value)
    error = real.error + (size + real.error) * (roundings * limits.unit) + limits.tiny
    if spared is not False:
        error = np.where(spared, 0, error)
    fits = size + error < limits.largest
    if not fits.all():
        special = ~np.isfinite(value) & (real.error == 0)
        overflows = size - error > limits.largest
        value = np.where(overflows, value * np.inf, value)
        error = np.where(fits, error, np.where(special | overflows | spared, 0, np.inf))
    return estimate(value, error)


def is_whole(value: Array) -> Array:
    return value == np.rint(value)
