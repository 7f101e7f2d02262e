"""Resizing. Source positions are worked out as exact fractions, since rounding would pick the wrong pixel at a tie."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import reduce
from operator import add, mul, truediv
from typing import Any, NamedTuple

import numpy as np

from compiler.graph.limits import require_table
from compiler.graph.operators.elementwise import pointwise
from compiler.graph.operators.extents import require_at_least
from compiler.graph.operators.views import reshape, take
from compiler.graph.operators.whole_numbers import as_extent, simplest_fraction
from compiler.graph.tensors import Tensor, constant, define, filled, held_as
from compiler.ir.dtypes import DType
from compiler.ir.expr import Index
from compiler.ir.sizes import NeedsFixedSize, capacity, larger, least, smaller, varies
from compiler.scalars import Scalar, literal, maximum, minimum, where

_LONGEST_AXIS = 1 << 24  # its positions are Python's integers, which take far more room than NumPy's

# The pixel nearest to a position, from the position's numerator and denominator. Those are numbers or formulas.
ROUNDINGS: dict[str, Callable[[Any, Any], Any]] = {
    "round_prefer_floor": lambda n, d: (2 * n + d - 1) // (2 * d),
    "round_prefer_ceil": lambda n, d: (2 * n + d) // (2 * d),
    "floor": lambda n, d: n // d,
    "ceil": lambda n, d: (n + d - 1) // d,
}
# Pixel `n` of the result lies at `(n * step + start) / denominator` in the source. Each row gives those three, from the
# old length, the new length and a scale of `p / q`.
ALIGNMENTS: dict[str, Callable[[int, int, int, int], tuple[int, int, int]]] = {
    "half_pixel": lambda old, new, p, q: (2 * q, q - p, 2 * p),
    "half_pixel_symmetric": lambda old, new, p, q: (2 * q, q - p + old * p - new * q, 2 * p),
    "pytorch_half_pixel": lambda old, new, p, q: (2 * q, (q - p) * smaller(new - 1, 1), 2 * p),
    "align_corners": lambda old, new, p, q: (old - 1, 0, larger(new - 1, 1)),
    "asymmetric": lambda old, new, p, q: (q, 0, p),
}


class Target(NamedTuple):
    """An axis's new length, and the scale that places its pixels, as a fraction."""

    length: int
    numerator: int
    denominator: int


def to_length(old: int, new: int) -> Target:
    if varies(old) and (factor := capacity(new) // capacity(old)) * old == new:
        return Target(new, factor, 1)  # a kernel then divides by a constant
    return Target(new, new, larger(old, 1))


def by_scale(old: int, scale: np.float32) -> Target:
    """The scale stands for the simplest fraction that rounds to it, such as 7/10 or 1/3."""
    if not 0 < scale < np.inf:
        raise ValueError(f"its scale {scale} is not a positive number")
    # The product is rounded to f32, so that 10 pixels at 0.7 are 7, although that f32 is a little less than 0.7.
    if varies(old) and scale != 1:
        new = as_extent((literal(old, DType.f32) * float(scale)).cast(DType.i64).expr)
    else:
        new = old if varies(old) else int(np.float32(old) * scale)
    return Target(new, *simplest_fraction(scale).as_integer_ratio())


class Cubic(NamedTuple):
    """Keys's cubic convolution over four pixels. Those outside the image repeat its edge, unless they are left out."""

    slope: float  # at a distance of one pixel
    excludes_outside: bool

    def weight(self, distance: Any, is_near: bool) -> Any:
        """`distance` is a formula or an array."""
        if is_near:
            return (distance * (self.slope + 2) - (self.slope + 3)) * distance * distance + 1
        return (((distance - 5) * distance + 8) * distance - 4) * self.slope


def resize(
    x: Tensor,
    targets: Mapping[int, Target],
    alignment: str,
    roundings: Mapping[int, str] | None = None,
    cubic: Cubic | None = None,
) -> Tensor:
    """Takes the nearest pixel if `roundings` names one of `ROUNDINGS` for each axis, and otherwise blends pixels."""
    shape = tuple(targets[axis].length if axis in targets else old for axis, old in enumerate(x.shape))
    if shape == x.shape:
        return x  # whatever the scales, as in PyTorch and ONNX Runtime
    if not all(shape):
        return filled(shape, 0, x.dtype)
    scaled = {axis: target for axis, target in targets.items() if target.numerator != target.denominator}
    _require_one_rule(x, scaled)
    dtype, blended, nearest = held_as(x.dtype), DType.f64 if x.dtype is DType.f64 else DType.f32, {}
    for axis, (new, *scale) in scaled.items():
        places = _Places(x.shape[axis], new, *ALIGNMENTS[alignment](x.shape[axis], new, *scale))
        if roundings:
            nearest[axis] = places.rounded(roundings[axis])
            continue
        if cubic:
            x = _cubic_blend(x, axis, places, cubic, blended)
            continue
        low, shares = take(x, {axis: places.rounded("floor")}), places.shares(blended)
        if shares.data is None or shares.data.any():
            shares = reshape(shares, (new, *[1] * (x.rank - 1 - axis)))
            x = pointwise(_blend, low, take(x, {axis: places.rounded("ceil")}), shares, dtype=blended)
        else:
            x = low
    if nearest:
        return take(x, nearest)
    return x if x.dtype is dtype else pointwise(lambda value: value.cast(dtype), x, dtype=dtype)


def _require_one_rule(x: Tensor, scaled: Mapping[int, Target]) -> None:
    """A resize that keeps the shape is skipped whatever its scales, so a range must not hold both kinds."""
    growths = {axis: new - x.shape[axis] for axis, (new, _, _) in scaled.items()}
    if all(least(growth) <= 0 <= capacity(growth) for growth in growths.values()):
        for axis, (new, p, q) in scaled.items():
            if new * q != x.shape[axis] * p and (p, q) != (new, larger(x.shape[axis], 1)):
                raise NeedsFixedSize(f"a scale of {p}/{q} changes an axis of {x.shape[axis]} for only some sizes")


@dataclass
class _Places:
    """Where the pixels of one new axis lie in the old one. They are tables if both are fixed, and else formulas."""

    old: int
    new: int
    step: int
    start: int
    denominator: int
    is_clamped: bool = True  # positions outside the old axis are moved to its ends

    def __post_init__(self) -> None:
        require_table(capacity(self.new), _LONGEST_AXIS)
        if varies(self.old):
            require_at_least(self.old, 1, "it resizes an empty axis")

    def rounded(self, rounding: str) -> Tensor:
        return self._each(ROUNDINGS[rounding], DType.i64)

    def neighbours(self, offset: int) -> Tensor:
        """The old pixel that is `offset` past the one below each position. It may lie outside the axis."""
        return self._each(lambda n, d: n // d + offset, DType.i64)

    def shares(self, dtype: DType) -> Tensor:
        """How far each pixel is past the old one below it."""
        if varies(self.old, self.new):
            return self._each(lambda n, d: (n % d).cast(dtype) / d.cast(dtype), dtype)
        return self._each(lambda n, d: n % d / d, dtype)

    def _each(self, rule: Callable[[Any, Any], Any], dtype: DType) -> Tensor:
        """`rule(numerator, denominator)` for each position."""
        end = (self.old - 1) * self.denominator
        if not varies(self.old, self.new):
            numerators = np.arange(self.new, dtype=object) * self.step + self.start
            return constant(rule(numerators.clip(0, end) if self.is_clamped else numerators, self.denominator), dtype)

        def element(i: list[Index]) -> Scalar:
            numerator = Scalar(i[0] * self.step + self.start)
            numerator = minimum(maximum(numerator, 0), end) if self.is_clamped else numerator
            return rule(numerator, literal(larger(self.denominator, 1), DType.i64))  # type: ignore[no-any-return]

        return define(dtype, [self.new], element)


def _cubic_blend(x: Tensor, axis: int, places: _Places, cubic: Cubic, dtype: DType) -> Tensor:
    places, last = replace(places, is_clamped=False), literal(places.old - 1, DType.i64)
    shares, pixels, weights = places.shares(dtype), [], []
    for offset in range(-1, 3):

        def weight(share: Scalar, place: Scalar, offset: int = offset) -> Scalar:
            value = cubic.weight(offset - share if offset > 0 else share - offset, is_near=offset in (0, 1))
            return where((place >= 0) & (place <= last), value, 0) if cubic.excludes_outside else value

        neighbours = places.neighbours(offset)
        pixels.append(take(x, {axis: pointwise(lambda place: minimum(maximum(place, 0), last), neighbours)}))
        weights.append(reshape(pointwise(weight, shares, neighbours), (places.new, *[1] * (x.rank - 1 - axis))))
    if cubic.excludes_outside:
        total = pointwise(lambda *each: reduce(add, each), *weights)
        weights = [pointwise(truediv, each, total) for each in weights]
    return pointwise(lambda *each: reduce(add, map(mul, each[:4], each[4:])), *pixels, *weights, dtype=dtype)


def _blend(low: Scalar, high: Scalar, share: Scalar) -> Scalar:
    """A position that falls on a pixel takes it as it is, since an infinite pixel times 0 would be NaN."""
    return where(share > 0, low * (1 - share) + high * share, low)
