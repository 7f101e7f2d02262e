"""Resizing. Source positions are worked out as exact fractions, since rounding would pick the wrong pixel at a tie."""

from collections.abc import Callable, Mapping
from fractions import Fraction
from itertools import count

import numpy as np

from compiler.graph.limits import require_table
from compiler.graph.operators.elementwise import pointwise
from compiler.graph.operators.views import take
from compiler.graph.scalars import Scalar, where
from compiler.graph.tensors import Tensor, constant, held_as
from compiler.ir.dtypes import DType
from compiler.network import Array

_HALF = Fraction(1, 2)
_LONGEST_AXIS = 1 << 24  # its positions are Python's integers, which take far more room than NumPy's

# The pixel nearest to a position, from the position's numerator and denominator.
ROUNDINGS: dict[str, Callable[[Array, int], Array]] = {
    "round_prefer_floor": lambda n, d: -((d - 2 * n) // (2 * d)),
    "round_prefer_ceil": lambda n, d: (2 * n + d) // (2 * d),
    "floor": lambda n, d: n // d,
    "ceil": lambda n, d: -(-n // d),
}
# Pixel `n` of the result lies at `n * step + start` in the source. Each row gives the step and the start, from the old
# length, the new length and the inverse of the scale.
ALIGNMENTS: dict[str, Callable[[int, int, Fraction], tuple[Fraction, Fraction]]] = {
    "half_pixel": lambda old, new, step: (step, step / 2 - _HALF),
    "half_pixel_symmetric": lambda old, new, step: (step, step / 2 - _HALF + (old - new * step) / 2),
    "pytorch_half_pixel": lambda old, new, step: (step, (step / 2 - _HALF) * (new > 1)),
    "align_corners": lambda old, new, step: (Fraction(old - 1, new - 1 or 1), Fraction(0)),
    "asymmetric": lambda old, new, step: (step, Fraction(0)),
}

Target = tuple[int, Fraction]  # an axis's new length, and the scale that places its pixels


def to_length(old: int, new: int) -> Target:
    return new, Fraction(new, old or 1)


def by_scale(old: int, scale: np.float32) -> Target:
    """The scale stands for the simplest fraction that rounds to it, such as 7/10 or 1/3."""
    if not 0 < scale < np.inf:
        raise ValueError(f"its scale {scale} is not a positive number")
    fractions = (Fraction(float(scale)).limit_denominator(2**bits) for bits in count())
    # The product is rounded to f32, so that 10 pixels at 0.7 are 7, although that f32 is a little less than 0.7.
    return int(np.float32(old) * scale), next(exact for exact in fractions if np.float32(float(exact)) == scale)


def resize(
    x: Tensor, targets: Mapping[int, Target], alignment: str, roundings: Mapping[int, str] | None = None
) -> Tensor:
    """Takes the nearest pixel if `roundings` names one of `ROUNDINGS` for each axis, and otherwise blends linearly."""
    shape = tuple(targets[axis][0] if axis in targets else old for axis, old in enumerate(x.shape))
    if shape == x.shape:
        return x  # whatever the scales, as in PyTorch and ONNX Runtime
    if not all(shape):
        return constant(np.zeros(shape), x.dtype)
    dtype, blended, nearest = held_as(x.dtype), DType.f64 if x.dtype is DType.f64 else DType.f32, {}
    for axis, (new, scale) in targets.items():
        if scale == 1:
            continue
        require_table(new, _LONGEST_AXIS)
        last, (step, start) = x.shape[axis] - 1, ALIGNMENTS[alignment](x.shape[axis], new, 1 / scale)
        denominator = step.denominator * start.denominator
        numerators = np.arange(new, dtype=object) * int(step * denominator) + int(start * denominator)
        if roundings:
            nearest[axis] = constant(ROUNDINGS[roundings[axis]](numerators, denominator).clip(0, last), DType.i64)
            continue
        numerators = numerators.clip(0, last * denominator)
        low, high = (constant(ROUNDINGS[way](numerators, denominator), DType.i64) for way in ("floor", "ceil"))
        shares = (numerators % denominator / denominator).reshape(-1, *[1] * (x.rank - 1 - axis))
        if shares.any():
            x = pointwise(_blend, take(x, {axis: low}), take(x, {axis: high}), constant(shares, blended), dtype=blended)
        else:
            x = take(x, {axis: low})
    if nearest:
        return take(x, nearest)
    return x if x.dtype is dtype else pointwise(lambda value: value.cast(dtype), x, dtype=dtype)


def _blend(low: Scalar, high: Scalar, share: Scalar) -> Scalar:
    """A position that falls on a pixel takes it as it is, since an infinite pixel times 0 would be NaN."""
    return where(share > 0, low * (1 - share) + high * share, low)
