"""The language's arithmetic, with a running error analysis."""

from collections.abc import Callable
from functools import partial

import numpy as np

from compiler.ir.dtypes import DType
from compiler.ir.folding import to_tf32
from compiler.reference.estimate import (
    NO_ERROR,
    Array,
    Estimate,
    distance,
    estimate,
    is_whole,
    monotone,
    narrowed,
    numpy_type,
    precision,
    rounded,
    unknown_where,
)

FUNCTION_ROUNDINGS = 10  # an ulp is up to two roundings, so this covers a function that is good to 4 or 5 ulp


def _erf(x: Array) -> Array:
    from scipy.special import erf  # slow to import, and seldom needed

    return erf(x)


_STEPS: dict[str, Callable[[Array], Array]] = {"floor": np.floor, "ceil": np.ceil, "round": np.rint, "tf32": to_tf32}
_SMOOTH: dict[str, Callable[[Array], Array]] = {
    "exp": np.exp,
    "expm1": np.expm1,
    "log": np.log,
    "log1p": np.log1p,
    "sqrt": np.sqrt,
    "rsqrt": lambda x: 1 / np.sqrt(x),
    "tanh": np.tanh,
    "erf": _erf,
    "sigmoid": lambda x: 1 / (1 + np.exp(-x)),
}
_COMPARISONS = {
    "<": np.less,
    "<=": np.less_equal,
    ">": np.greater,
    ">=": np.greater_equal,
    "==": np.equal,
    "!=": np.not_equal,
}
_OPERATORS: dict[str, Callable[[Array, Array], Array]] = {
    "+": np.add,
    "-": np.subtract,
    "*": np.multiply,
    "/": np.divide,
    "//": np.floor_divide,  # on integers, this and the remainder give 0 for a zero divisor
    "%": np.remainder,
    "&": np.bitwise_and,
    "|": np.bitwise_or,
    "^": np.bitwise_xor,
    "<<": lambda a, b: np.left_shift(a, b & (8 * b.itemsize - 1)),
    ">>": lambda a, b: np.right_shift(a, b & (8 * b.itemsize - 1)),
    "max": np.maximum,
    "min": np.minimum,
}


def unary(op: str, x: Estimate, dtype: DType) -> Estimate:
    match op:
        case "not" | "invert":
            return Estimate(np.invert(x.value), x.error)
        case "neg" | "abs":
            result = Estimate(np.negative(x.value) if op == "neg" else np.abs(x.value), x.error)
            return result if dtype.is_float else wrapped(result, dtype)
        case "floor" | "ceil" | "round" | "tf32":
            return monotone(_STEPS[op], x)
        case "sin" | "cos":
            value = np.sin(x.value) if op == "sin" else np.cos(x.value)
            reduction = np.where(np.isfinite(x.value), np.abs(x.value) * precision(dtype).unit, 0)
            return rounded(Estimate(value, x.error + reduction), dtype, FUNCTION_ROUNDINGS)
    result = rounded(monotone(_SMOOTH[op], x), dtype, 1 if op == "sqrt" else FUNCTION_ROUNDINGS)
    # Zeros compare equal, so the sign of one is never promised.
    return unknown_where(x.value == 0, result) if op == "rsqrt" else result


def binary(op: str, a: Estimate, b: Estimate, dtype: DType) -> Estimate:
    if op in ("and", "or"):
        return _logical(op, a, b)
    if not dtype.is_float:
        return _integer(op, a, b, dtype)
    match op:
        case "max" | "min":
            return monotone(_OPERATORS[op], a, b)
        case "+" | "-" | "*":
            return _ring(op, a, b, dtype)
        case "/":
            return rounded(_quotient(a, b), dtype, 2)
        case "//" | "%":
            return _floored(op, a, b, dtype)
        case "atan2":
            return _angle(a, b, dtype)
    return _power(a, b, dtype)


def compare(op: str, a: Estimate, b: Estimate) -> Estimate:
    value = _COMPARISONS[op](a.value, b.value)
    if a.exact and b.exact:
        return Estimate(value)
    doubt = a.error + b.error
    return estimate(value, ((doubt > 0) & (distance(a.value, b.value) <= doubt)).astype(np.float64))


def select(condition: Estimate, then: Estimate, otherwise: Estimate) -> Estimate:
    value = np.where(condition.value, then.value, otherwise.value)
    if condition.exact and then.exact and otherwise.exact:
        return Estimate(value)
    error: Array = np.where(condition.value, then.error, otherwise.error)
    if not condition.exact:
        either = distance(then.value, otherwise.value) + np.maximum(then.error, otherwise.error)
        error = np.where(condition.error > 0, either, error)
    return estimate(value, error)


def convert(x: Estimate, source: DType, target: DType) -> Estimate:
    if source is target:
        return x
    if target is DType.bool:
        return compare("!=", x, Estimate(np.zeros((), x.value.dtype)))
    if not target.is_float:
        if source.is_float:
            return monotone(partial(_saturated, dtype=target), x)
        return wrapped(Estimate(x.value.astype(numpy_type(target)), x.error), target)
    real = Estimate(x.value.astype(np.float64, copy=False), x.error)
    if source.bits < target.bits:
        return real
    is_long = source in (DType.i64, DType.u64)
    if is_long and target is DType.f32 and x.exact:
        return Estimate(narrowed(x.value, target))
    if is_long and not x.exact:
        real = rounded(real, DType.f64, spared=x.error == 0)
    if target.bits == 16 and source.bits >= 32 and source is not DType.f32:  # may round twice, by way of f32
        real = rounded(real, DType.f32, spared=(real.error == 0) & (narrowed(real.value, DType.f32) == real.value))
    return monotone(partial(narrowed, dtype=target), real)


def wrapped(x: Estimate, dtype: DType) -> Estimate:
    """An integer whose error bound reaches past the end of its type may have wrapped, and so could be anything."""
    if x.exact or dtype is DType.bool:
        return x
    least, greatest = dtype.limits
    low, high = x.ends
    return unknown_where((x.error > 0) & ~((low > least) & (high < greatest)), x)


def _saturated(value: Array, dtype: DType) -> Array:
    least, greatest = dtype.limits
    above = value >= float(greatest)
    inside = np.where(above | np.isnan(value), 0, np.maximum(value, float(least))).astype(numpy_type(dtype))
    return np.where(above, np.array(greatest, inside.dtype), inside)


def _logical(op: str, a: Estimate, b: Estimate) -> Estimate:
    value = (np.logical_and if op == "and" else np.logical_or)(a.value, b.value)
    if a.exact and b.exact:
        return Estimate(value)
    decides = op == "or"
    decided = ((a.value == decides) & (a.error == 0)) | ((b.value == decides) & (b.error == 0))
    return estimate(value, (~decided & (a.error + b.error > 0)).astype(np.float64))


def _integer(op: str, a: Estimate, b: Estimate, dtype: DType) -> Estimate:
    value = _integer_power(a.value, b.value) if op == "**" else _OPERATORS[op](a.value, b.value)
    if a.exact and b.exact:
        return Estimate(value)
    match op:
        case "max" | "min":
            return Estimate(value, np.maximum(a.error, b.error))
        case "+" | "-":
            return wrapped(Estimate(value, a.error + b.error), dtype)
        case "*":
            return wrapped(estimate(value, np.nan_to_num(_product_error(a, b), nan=np.inf, posinf=np.inf)), dtype)
    return unknown_where(a.error + b.error > 0, Estimate(value))


def _integer_power(base: Array, exponent: Array) -> Array:
    """A negative power is truncated, so it is 0 unless the base is 1 or -1."""
    power = np.power(base, np.where(exponent < 0, exponent & 1, exponent))
    return np.where((exponent < 0) & (np.abs(base) != 1), np.zeros((), base.dtype), power)


def _product_error(a: Estimate, b: Estimate) -> Array:
    error = NO_ERROR if a.exact else a.error * (np.abs(b.value, dtype=np.float64) + b.error)
    return error if b.exact else error + b.error * np.abs(a.value, dtype=np.float64)


def _ring(op: str, a: Estimate, b: Estimate, dtype: DType) -> Estimate:
    value = _OPERATORS[op](a.value, b.value)
    finite = np.isfinite(value).all()
    if a.exact and b.exact:
        real = Estimate(value)
    elif finite:
        real = Estimate(value, _product_error(a, b) if op == "*" else a.error + b.error)
    else:
        real = monotone(_OPERATORS[op], a, b)
    spared = False
    if not np.all(real.error):
        if dtype is DType.f32:
            spared = narrowed(value, dtype) == value
        else:  # a sum is rounded here just as in the kernel, but a product may be fused and so not rounded at all
            spared = op != "*" or (narrowed(a.value, DType.f32) == a.value) & (narrowed(b.value, DType.f32) == b.value)
        spared = spared & (real.error == 0)
        if finite and np.all(spared):
            return Estimate(value)
    result = rounded(real, dtype, spared=spared)
    if op == "*" and np.isinf(result.value).any():  # a fused product does not overflow
        return unknown_where(np.isinf(result.value) & np.isfinite(a.value) & np.isfinite(b.value), result)
    return result


def _quotient(a: Estimate, b: Estimate) -> Estimate:
    value = np.divide(a.value, b.value)
    if a.exact and b.exact:
        real = Estimate(value)
    elif np.isfinite(value).all() and np.isfinite(b.value).all():
        real = Estimate(value, (a.error + np.abs(value) * b.error) / (np.abs(b.value) - b.error))
    else:
        real = monotone(np.divide, a, b)
    return unknown_where(np.abs(b.value) <= b.error, real)


def _floored(op: str, a: Estimate, b: Estimate, dtype: DType) -> Estimate:
    limits = precision(dtype)
    value = _OPERATORS[op](a.value, b.value)
    size = np.abs(a.value) + np.abs(b.value)
    simple = (a.error + b.error == 0) & is_whole(a.value) & is_whole(b.value) & (size < limits.whole / 2)
    floor = monotone(np.floor, rounded(_quotient(a, b), dtype, 4))
    if op == "//":
        error = floor.error + distance(floor.value, value)
    else:
        error = a.error + np.abs(floor.value) * b.error + floor.error * (np.abs(b.value) + b.error)
        error += 2 * limits.unit * size
    error = np.where(simple, 0, np.nan_to_num(error, nan=np.inf, posinf=np.inf))
    return unknown_where(b.value == 0, rounded(Estimate(value, error), dtype, spared=simple))


def _angle(y: Estimate, x: Estimate, dtype: DType) -> Estimate:
    """It jumps across the negative x axis, where the sign of a zero decides. That sign is never promised."""
    on_the_cut = (np.abs(y.value) <= y.error) & (x.value <= x.error)
    return unknown_where(on_the_cut, rounded(monotone(np.arctan2, y, x), dtype, FUNCTION_ROUNDINGS))


def _power(a: Estimate, b: Estimate, dtype: DType) -> Estimate:
    if b.exact and np.all(b.value == 2):
        return _ring("*", a, a, dtype)
    real = monotone(np.power, a, b)
    # Corners tell nothing across a zero base, or between the whole exponents that a negative base needs.
    at_zero = np.abs(a.value) <= a.error
    real = unknown_where(
        (at_zero & (b.value <= b.error) & (b.value != 0)) | ((a.value <= a.error) & (b.error > 0)), real
    )
    real = Estimate(real.value, real.error + np.where(at_zero & (a.error > 0), np.abs(real.value), 0))
    # Repeated multiplication, or exp(b * log(a)).
    growth = np.abs(b.value) + 4 * np.abs(np.log(np.abs(real.value)))
    return rounded(real, dtype, FUNCTION_ROUNDINGS + np.nan_to_num(growth, posinf=0))
