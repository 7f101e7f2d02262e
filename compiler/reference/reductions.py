"""Reductions that a kernel may do in any order.

Each takes its terms in parts. The first `rank` axes of a part are the reduced ones, and they have their full length.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from math import log, prod

import numpy as np

from compiler.ir.dtypes import DType
from compiler.reference.elementwise import wrapped
from compiler.reference.estimate import (
    NO_ERROR,
    Array,
    Estimate,
    distance,
    estimate,
    is_whole,
    numpy_type,
    precision,
    unknown_where,
)

_SAFE_FACTOR = 2.0**40  # factors below this cannot overflow, however they are grouped

# Kernels add at most `_BLOCK` terms into one accumulator, then as many of those sums, and so on. A sum of products may
# take up to `_PRODUCT_BLOCKS` more additions first, in a GPU's registers and then over passes.
_BLOCK = 32
_PRODUCT_BLOCKS = 4096 + 256


@dataclass(frozen=True)
class Sum:
    """What the error of a sum depends on. Integers are summed in 64 bits, which wrap as the narrower types do."""

    total: Array
    magnitude: Array = NO_ERROR  # the sum of the terms' absolute values
    inherited: Array = NO_ERROR  # the sum of their errors
    whole: bool = True  # whether every term is an integer

    def __add__(self, other: "Sum") -> "Sum":
        return Sum(
            np.add(self.total, other.total),
            self.magnitude + other.magnitude,
            self.inherited + other.inherited,
            self.whole and other.whole,
        )

    def finish(self, count: Array, dtype: DType, extra_roundings: float, most_roundings: float | None) -> Estimate:
        """`extra_roundings` allows that many more roundings of the largest magnitude nearby.

        `most_roundings` is given if kernels add the terms in short blocks.
        """
        if not dtype.is_float:
            return wrapped(estimate(self.total.astype(numpy_type(dtype)), self.inherited), dtype)
        limits = precision(dtype)
        finite = np.isfinite(self.magnitude)
        # Roundings mostly cancel, and grow as the root of their number. But terms of one sign can round the same way
        # each time, so the part of the sum that does not cancel gets the worst case.
        roundings = np.minimum(count, 2 * np.sqrt(count)) + 4
        error = roundings * (self.magnitude + self.inherited) + count / 2 * np.abs(self.total)
        if most_roundings and dtype is not DType.f64:  # in f64 the reference's own sum may drift past this bound
            error = np.minimum(error, most_roundings * (self.magnitude + self.inherited))
        if extra_roundings:
            error = error + extra_roundings * np.max(np.where(finite, self.magnitude, 0))
        error = self.inherited + error * limits.unit + count * limits.tiny
        if self.whole and not extra_roundings:
            error = np.where((self.inherited == 0) & (self.magnitude < limits.whole), 0, error)
        error = np.where(finite, error, np.where(self.inherited < np.inf, 0, np.inf))
        overflows = (self.magnitude + error > limits.largest) & (finite | (dtype is DType.f64))
        return unknown_where(overflows, estimate(self.total, error))


def blocked_roundings(count: int, of_products: bool) -> float:
    """The most additions that one term can go through in a blocked sum. The extra level allows for partial blocks."""
    return _BLOCK * (log(count, _BLOCK) + 1) + _PRODUCT_BLOCKS * of_products


def sum_terms(terms: Estimate, rank: int) -> Sum:
    axes = tuple(range(rank))
    inherited = NO_ERROR if terms.exact else terms.error.sum(axes)
    if terms.value.dtype.kind != "f":
        return Sum(terms.value.sum(axes, dtype=np.int64), inherited=inherited)
    return Sum(terms.value.sum(axes), np.abs(terms.value).sum(axes), inherited, _all_whole(terms.value))


def sum_products(a: Estimate, b: Estimate, lengths: tuple[int, ...], count: int, dtype: DType) -> Sum | None:
    """Sum `a * b` over leading axes of the given lengths, as part of `count` terms. `None` means go term by term."""
    if not all(np.max(factor.error) < _SAFE_FACTOR for factor in (a, b)):
        return None
    top_a, top_b = (max(-float(factor.value.min()), float(factor.value.max())) for factor in (a, b))
    if not (top_a < _SAFE_FACTOR and top_b < _SAFE_FACTOR) and dtype.is_float:
        return None
    whole = not dtype.is_float or (_all_whole(a.value) and _all_whole(b.value))
    if whole and a.exact and b.exact and top_a * top_b * count < precision(DType.f32).whole:
        total = _contract(a.value.astype(np.float32), b.value.astype(np.float32), lengths)
        return Sum(total.astype(np.float64 if dtype.is_float else np.int64), np.float64(top_a * top_b * prod(lengths)))
    size_a, size_b = (np.abs(factor.value, dtype=np.float64) for factor in (a, b))
    inherited = NO_ERROR if a.exact else _contract(a.error, size_b + b.error, lengths)
    if not b.exact:
        inherited = inherited + _contract(size_a, b.error, lengths)
    if not dtype.is_float:
        by_blas = top_a * top_b * prod(lengths) < 2.0**53
        left, right = (factor.value.astype(np.float64 if by_blas else np.int64) for factor in (a, b))
        return Sum(_contract(left, right, lengths).astype(np.int64), inherited=inherited)
    if dtype is DType.f32:  # quicker, and good enough for a bound
        size_a, size_b = size_a.astype(np.float32), size_b.astype(np.float32)
    magnitude = _contract(size_a, size_b, lengths).astype(np.float64)
    return Sum(_contract(a.value, b.value, lengths), magnitude, inherited, whole)


def _all_whole(value: Array) -> bool:
    return bool(is_whole(value.flat[:8]).all() and is_whole(value).all())


def _contract(a: Array, b: Array, lengths: tuple[int, ...]) -> Array:
    """Sum `a * b` over the leading axes, as one batch of matrix products."""
    repeats = 1
    for axis, length in enumerate(lengths):
        if a.shape[axis] == b.shape[axis]:
            repeats *= length // a.shape[axis]
        else:
            a, b = a.sum(axis, keepdims=True), b.sum(axis, keepdims=True)
    summed, kept = list(range(len(lengths))), range(len(lengths), a.ndim)
    batch = [axis for axis in kept if a.shape[axis] == b.shape[axis]]
    rows = [axis for axis in kept if a.shape[axis] > b.shape[axis]]
    columns = [axis for axis in kept if a.shape[axis] < b.shape[axis]]

    def matrices(x: Array, first: list[int], second: list[int], absent: list[int]) -> Array:
        groups = (batch, first, second)
        return x.transpose(batch + first + second + absent).reshape([prod(x.shape[i] for i in g) for g in groups])

    product = matrices(a, rows, summed, columns) @ matrices(b, summed, columns, rows)
    order = batch + rows + columns
    result = product.reshape([max(a.shape[i], b.shape[i]) for i in order]).transpose(np.argsort(order).tolist())
    return result if repeats == 1 else result * repeats


def product(parts: Iterable[Estimate], rank: int, count: int, dtype: DType) -> Estimate:
    axes = tuple(range(rank))
    value: Array = np.ones((), np.float64 if dtype.is_float else np.int64)
    upper = growth = np.float64(1)
    doubt, whole = NO_ERROR, True
    for part in parts:
        size = np.abs(part.value, dtype=np.float64) + part.error
        value = np.multiply(value, part.value.prod(axes, dtype=value.dtype))
        upper = upper * size.prod(axes)
        growth = growth * np.maximum(size, 1).prod(axes)  # bounds every partial product
        doubt = doubt if part.exact else doubt + part.error.sum(axes)
        whole = whole and _all_whole(part.value)
    if not dtype.is_float:
        return unknown_where(doubt > 0, Estimate(value.astype(numpy_type(dtype))))
    limits = precision(dtype)
    error = np.abs(upper - np.abs(value)) + count * (2 * limits.unit * upper + limits.tiny * growth)
    error = np.where(whole & (doubt == 0) & (growth <= limits.whole), 0, error)
    return unknown_where(~(growth < limits.largest / 2), estimate(value, error))


def extreme(parts: Iterable[Estimate], rank: int, largest: bool) -> Estimate:
    axes, choose = tuple(range(rank)), np.maximum if largest else np.minimum
    best: list[Array] = []
    doubt = NO_ERROR
    for part in parts:
        found = [choose.reduce(values, axes) for values in (part.value, *part.ends)]
        found += found[-1:] * (3 - len(found))
        best = [choose(old, new) for old, new in zip(best, found, strict=True)] if best else found
        doubt = doubt if part.exact else np.maximum(doubt, part.error.max(axes))
    value, low, high = best
    if doubt is NO_ERROR or value.dtype.kind != "f":
        return Estimate(value, doubt)
    return unknown_where(doubt == np.inf, estimate(value, np.maximum(distance(low, value), distance(high, value))))


def position(parts: Callable[[], Iterable[Estimate]], largest: bool) -> Estimate:
    """`argmax` or `argmin`. The error is the distance to the furthest position that might win instead."""
    exact, _, winner = _first_extreme(parts(), largest, lambda part: part.value)
    if exact:
        return Estimate(winner)
    sign = 1.0 if largest else -1.0
    _, bar, holder = _first_extreme(parts(), True, lambda part: sign * part.value - part.error)
    reach, start = np.abs(holder - winner).astype(np.float64), 0
    for part in parts():
        index = np.arange(start, start + len(part.value)).reshape(-1, *[1] * (part.value.ndim - 1))
        best = sign * part.value + part.error
        rival = (best > bar) | ((best == bar) & (index <= holder))
        reach = np.maximum(reach, np.where(part.error == np.inf, np.inf, rival * np.abs(index - winner)).max(0))
        start += len(index)
    return estimate(winner, reach)


def _first_extreme(
    parts: Iterable[Estimate], largest: bool, key: Callable[[Estimate], Array]
) -> tuple[bool, Array, Array]:
    find = np.argmax if largest else np.argmin  # these give the first NaN, else the first tie
    exact, start = True, 0
    best: Array = None
    where: Array = None
    for part in parts:
        values = key(part)
        found, at = (values.max(0) if largest else values.min(0)), find(values, 0) + start
        if best is not None:
            later = find(np.stack(np.broadcast_arrays(best, found)), 0) == 1
            found, at = np.where(later, found, best), np.where(later, at, where)
        best, where, exact, start = found, at, exact and part.exact, start + len(values)
    return exact, best, where
