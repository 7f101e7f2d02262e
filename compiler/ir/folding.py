"""Constant folding. It follows the same rules of arithmetic as every target does at run time."""

import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from compiler.ir.dtypes import DType
from compiler.ir.expr import Binary, Cast, Compare, Const, Expr, Index, Select, Unary, constant

COMPARISONS: dict[str, Callable[[float, float], bool]] = {
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
    "==": operator.eq,
    "!=": operator.ne,
}
EXACT_INTEGER: dict[str, Callable[[int, int], int]] = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "//": lambda a, b: a // b if b else 0,
    "%": lambda a, b: a % b if b else 0,
    "&": operator.and_,
    "|": operator.or_,
    "^": operator.xor,
    "<<": operator.lshift,
    ">>": operator.rshift,
    "max": max,
    "min": min,
    "and": operator.and_,
    "or": operator.or_,
}
_FLOAT_BINARY: dict[str, Callable[[Any, Any], Any]] = {
    "+": np.add,
    "-": np.subtract,
    "*": np.multiply,
    "/": np.divide,
    "//": np.floor_divide,
    "%": np.remainder,
    "**": np.power,
    "max": np.maximum,
    "min": np.minimum,
    "atan2": np.arctan2,
}


def to_tf32(x: Any) -> Any:
    """The nearest f32 with 11 significant bits. A tie goes away from zero, as on NVIDIA's tensor cores."""
    step = np.ldexp(1.0, np.maximum(np.frexp(x)[1], -125) - 11)
    nearest = np.floor(np.abs(x) / step + 0.5) * step
    return np.copysign(np.where(nearest >= 2.0**128, np.inf, nearest), x)


_FLOAT_UNARY: dict[str, Callable[[Any], Any]] = {
    "neg": np.negative,
    "abs": np.abs,
    "floor": np.floor,
    "ceil": np.ceil,
    "round": np.rint,
    "tf32": to_tf32,
    "exp": np.exp,
    "expm1": np.expm1,
    "log": np.log,
    "log1p": np.log1p,
    "sqrt": np.sqrt,
    "rsqrt": lambda x: 1 / np.sqrt(x),
    "tanh": np.tanh,
    "erf": math.erf,
    "sigmoid": lambda x: 1 / (1 + np.exp(-x)),
    "sin": np.sin,
    "cos": np.cos,
}
_INTEGER_UNARY: dict[str, Callable[[int], int]] = {
    "neg": operator.neg,
    "abs": abs,
    "invert": operator.invert,
    "not": operator.not_,
}
# Significant bits, and the greatest exponent.
_FORMATS = {DType.f16: (11, 15), DType.bf16: (8, 127), DType.f32: (24, 127)}


def value_of(expr: Expr) -> float | None:
    """The value of a `Const` or of an `Index` without variables, and `None` for any other node."""
    if isinstance(expr, Const):
        return expr.value
    return expr.offset if isinstance(expr, Index) and not expr.terms else None


def fold(expr: Expr) -> Expr:
    """Evaluate a node whose children are all constants. Any other node is returned unchanged."""
    if not isinstance(expr, Cast | Unary | Binary | Compare | Select):
        return expr
    values = []
    for child in expr.children():
        if (value := value_of(child)) is None:
            return expr
        values.append(value)
    dtype = expr.dtype
    match expr:
        case Select(_, then, otherwise):
            return then if values[0] else otherwise
        case Compare(op):
            result: float = COMPARISONS[op](*values)
        case Unary(op):
            result = float_unary(op, values[0]) if dtype.is_float else _INTEGER_UNARY[op](int(values[0]))
        case Binary(op) if dtype.is_float:
            result = float_binary(op, values[0], values[1], dtype)
        case Binary(op):
            result = _integer_binary(op, int(values[0]), int(values[1]), dtype.bits)
        case Cast():
            result = values[0]
    return converted(result, dtype)


def converted(value: float, dtype: DType) -> Expr:
    """The constant that a cast of this Python number gives."""
    if dtype is DType.bool:
        return constant(value != 0, dtype)
    if dtype.is_float:
        return constant(_rounded(value, dtype), dtype)
    least, greatest = dtype.limits
    if isinstance(value, float):
        return constant(0 if math.isnan(value) else int(min(max(value, least), greatest)), dtype)
    return constant((value - least) % (1 << dtype.bits) + least, dtype)


def float_unary(op: str, value: float) -> float:
    with np.errstate(all="ignore"):
        return float(_FLOAT_UNARY[op](np.float64(value)))


def float_binary(op: str, a: float, b: float, dtype: DType) -> float:
    kind = np.float64 if dtype is DType.f64 or op in ("**", "atan2") else np.float32
    with np.errstate(all="ignore"):
        return float(_FLOAT_BINARY[op](kind(a), kind(b)))


def _integer_binary(op: str, a: int, b: int, bits: int) -> int:
    if op != "**":
        return EXACT_INTEGER[op](a, b % bits if op in ("<<", ">>") else b)
    if b < 0 and abs(a) != 1:
        return 0  # the true power, truncated; and 0 for a zero divisor
    return pow(a, abs(b), 1 << bits)


def _rounded(value: float, dtype: DType) -> float:
    """Round to nearest, with ties to even. It works in integers, since going through a double would round twice."""
    if dtype is DType.f64 or not value or not math.isfinite(value):
        return float(value)
    digits, top = _FORMATS[dtype]
    numerator, denominator = abs(value).as_integer_ratio()
    scale = denominator.bit_length() - 1
    dropped = max(numerator.bit_length() - digits, scale + 2 - top - digits, 0)
    kept, rest = divmod(numerator, 1 << dropped)
    kept += 2 * rest + kept % 2 > 1 << dropped
    overflows = kept.bit_length() + dropped - scale > top + 1
    return math.copysign(math.inf if overflows else math.ldexp(kept, dropped - scale), value)
