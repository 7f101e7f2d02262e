"""Arithmetic on literals and parameters, which have no type yet. Integers are exact, and floats are doubles."""

from compiler.frontend import limits
from compiler.frontend.syntax import Refusal
from compiler.ir.dtypes import DType
from compiler.ir.folding import EXACT_INTEGER, float_binary, float_unary

BITWISE = ("&", "|", "^", "<<", ">>")
FRACTIONAL = ("exp", "expm1", "log", "log1p", "sqrt", "rsqrt", "tanh", "erf", "sigmoid", "sin", "cos")
FRACTIONAL_PAIRS = ("/", "atan2")  # like those functions, these give a float for integers too
ROUNDING = ("floor", "ceil", "round")

_TOO_LARGE = f"this arithmetic gives an integer past the limit of {limits.NUMBER_BITS} bits"


def binary(op: str, a: float, b: float) -> float:
    if not isinstance(a, int) or not isinstance(b, int) or op in FRACTIONAL_PAIRS or (op == "**" and b < 0):
        return float_binary(op, float(a), float(b), DType.f64)
    if op in ("<<", ">>") and not 0 <= b < 64:
        raise Refusal(f"a shift by {b} is past the limit: in a size or a derived number, the count is from 0 to 63")
    if op == "**" and (abs(a).bit_length() - 1) * b > limits.NUMBER_BITS:
        raise Refusal(_TOO_LARGE)
    result: int = a**b if op == "**" else EXACT_INTEGER[op](a, b)
    if result.bit_length() > limits.NUMBER_BITS:
        raise Refusal(_TOO_LARGE)
    return result


def unary(op: str, value: float) -> float:
    if op != "plus" and (not isinstance(value, int) or op in FRACTIONAL):
        return float_unary(op, float(value))
    return {"neg": -value, "abs": abs(value), "invert": -value - 1}.get(op, value)
