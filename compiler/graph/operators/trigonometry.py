"""The trigonometric and hyperbolic functions that the language lacks, as formulas for `pointwise`."""

import math
from collections.abc import Callable

from compiler.scalars import Scalar, atan2, cos, exp, expm1, log, log1p, sin, sqrt, where


def _asinh(x: Scalar) -> Scalar:
    """Where the square would overflow, 1 is nothing beside it."""
    size = abs(x)
    value = where(size > 1e9, log(size) + math.log(2), log1p(size + size**2 / (1 + sqrt(1 + size**2))))
    return where(x < 0, -value, value)


def _acosh(x: Scalar) -> Scalar:
    value = where(x > 1e9, log(x) + math.log(2), log1p(x - 1 + sqrt((x - 1) * (x + 1))))
    return where(x < 1, math.nan, value)


TRIGONOMETRIC: dict[str, Callable[[Scalar], Scalar]] = {
    "acos": lambda x: atan2(sqrt((1 - x) * (1 + x)), x),
    "acosh": _acosh,
    "asin": lambda x: atan2(x, sqrt((1 - x) * (1 + x))),
    "asinh": _asinh,
    "atan": lambda x: atan2(x, 1),
    "atanh": lambda x: 0.5 * (log1p(x) - log1p(-x)),
    "cosh": lambda x: exp(x - math.log(2)) + exp(-x - math.log(2)),
    "sinh": lambda x: where(abs(x) < 1, 0.5 * (expm1(x) - expm1(-x)), exp(x - math.log(2)) - exp(-x - math.log(2))),
    "tan": lambda x: sin(x) / cos(x),
}
