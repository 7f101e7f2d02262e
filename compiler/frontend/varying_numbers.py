"""Arithmetic on parameters that are ranges. Like other parameters they have no type yet, but they have no value either.

The kernel works them out when it is called, as `numbers.py` would: integers exactly, and floats as doubles.
"""

from dataclasses import dataclass

from compiler.frontend import numbers
from compiler.frontend.syntax import Refusal
from compiler.ir.dtypes import DType
from compiler.ir.expr import Binary, Expr, Index, Unary, cast
from compiler.ir.folding import converted, fold
from compiler.ir.sizes import Varying, capacity, extent_of, larger, least, smaller

_LARGEST = 1 << 60
_MOST_TERMS = 64
_MULTIPLIED_POWERS = range(9)


@dataclass(frozen=True)
class VaryingFloat:
    """A float made from sizes, such as `1 / N`."""

    value: Expr


Number = int | float | VaryingFloat  # an `int` may be a `Varying`


def is_varying(*values: object) -> bool:
    return any(isinstance(value, Varying | VaryingFloat) for value in values)


def is_float(value: Number) -> bool:
    return isinstance(value, float | VaryingFloat)


def as_expr(value: Number, dtype: DType) -> Expr:
    if isinstance(value, VaryingFloat):
        return cast(value.value, dtype)
    return cast(value.length, dtype) if isinstance(value, Varying) else converted(value, dtype)


def untyped(value: Expr) -> Number:
    """The number that an expression of sizes stands for."""
    if value.dtype.is_float:
        return VaryingFloat(cast(value, DType.f64))
    return _bounded(extent_of(Index.of(cast(value, DType.i64))))


def binary(op: str, a: Number, b: Number) -> Number:
    if isinstance(a, float | VaryingFloat) or isinstance(b, float | VaryingFloat) or op in numbers.FRACTIONAL_PAIRS:
        return VaryingFloat(Binary(op, as_expr(a, DType.f64), as_expr(b, DType.f64)))
    match op:
        case "+" | "-":
            return _bounded(a + b if op == "+" else a - b)
        case "*" if len(Index.of(a).terms) * len(Index.of(b).terms) > _MOST_TERMS:
            raise Refusal(f"this product of ranges is past the limit of {_MOST_TERMS} terms")
        case "*":
            return _bounded(a * b)
        case "//" | "%" if b == 0:
            return 0
        case "//" | "%":
            return _bounded(a // b if op == "//" else a % b)
        case "min" | "max":
            return smaller(a, b) if op == "min" else larger(a, b)
        case "**" if capacity(b) < 0:
            return binary(op, a, VaryingFloat(as_expr(b, DType.f64)))
        case "**" if not is_varying(b) and b in _MULTIPLIED_POWERS:
            return binary("*", a, binary(op, a, b - 1)) if b else 1
        case "**":
            raise Refusal("a power of integers that vary needs a fixed exponent up to 8; or make its base a float")
        case "<<" | ">>" if not (least(b) >= 0 and capacity(b) < DType.i64.bits):
            raise Refusal("the count of a shift whose operands vary must be from 0 to 63")
        case "<<" | ">>" if not is_varying(b):
            return binary("*" if op == "<<" else "//", a, 1 << b)
    return untyped(fold(Binary(op, Index.of(_bounded(a)), Index.of(_bounded(b)))))


def unary(op: str, value: Number) -> Number:
    if op == "plus":
        return value
    if isinstance(value, float | VaryingFloat) or op in numbers.FRACTIONAL:
        return VaryingFloat(Unary(op, as_expr(value, DType.f64)))
    return larger(value, -value) if op == "abs" else {"neg": -value, "invert": -value - 1}.get(op, value)


def _bounded(value: int) -> int:
    if max(-least(value), capacity(value)) > _LARGEST:
        raise Refusal("this arithmetic on a range may pass the limit of 60 bits")
    return value
