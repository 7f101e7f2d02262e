"""Turns a formula of sizes into an extent.

Exporters work out some shapes in floats, as in `floor(f32(height) * 0.5)`. Such a formula is first read as if it were
exact, which gives `height // 2`. That is then compared with the rounded arithmetic, at every size in the range.
"""

from contextlib import suppress
from fractions import Fraction
from itertools import count
from math import isfinite, prod
from typing import Any, NamedTuple

import numpy as np

from compiler.frontend.promotion import typed
from compiler.graph.operators.extents import rounded_up
from compiler.ir.dtypes import DType
from compiler.ir.expr import (
    Binary,
    Cast,
    Compare,
    Const,
    Expr,
    Index,
    Opaque,
    Product,
    Quotient,
    Select,
    Size,
    Unary,
    is_of_sizes,
    walk,
)
from compiler.ir.folding import COMPARISONS
from compiler.ir.sizes import NeedsFixedSize, capacity, extent_of, larger, least, sizes_in, smaller, varies
from compiler.network import Array

_MOST_COMPARED = 1 << 22  # combinations of sizes
_BY_NUMPY: dict[str, Any] = {
    **{"+": np.add, "-": np.subtract, "*": np.multiply, "/": np.divide, "//": np.floor_divide, "%": np.remainder},
    **{"min": np.minimum, "max": np.maximum, "and": np.logical_and, "or": np.logical_or, "not": np.logical_not},
    **{"neg": np.negative, "abs": np.abs, "floor": np.floor, "ceil": np.ceil, **COMPARISONS},
}


class _Ratio(NamedTuple):
    numerator: int
    denominator: int = 1  # never below 1


def as_extent(expr: Expr) -> int:
    """The value of an integer formula of sizes. Raises `NeedsFixedSize` if no extent always has that value."""
    if isinstance(expr, Select):  # as in `1 if n == 1 else n`
        for branch in (expr.then, expr.otherwise):
            with suppress(NeedsFixedSize):
                return _confirmed(as_extent(branch), expr)
    extent = _exactly(expr).numerator
    return _confirmed(extent, expr) if any(node.dtype.is_float for node in walk(expr)) else extent


def settled(expr: Expr) -> Expr:
    """The plainest form of a formula of sizes: an integer as an extent, and a test that never varies as its answer."""
    with suppress(NeedsFixedSize):
        if is_of_sizes(expr) and expr.dtype.is_integer:
            return typed(as_extent(expr), expr.dtype)
        if is_of_sizes(expr) and expr.dtype is DType.bool and (truths := _values(expr)).all() == truths.any():
            return Const(bool(truths.any()), DType.bool)
    return expr


def simplest_fraction(number: np.floating[Any]) -> Fraction:
    """The simplest fraction that rounds to the number, such as 7/10 or 1/3."""
    fractions = (Fraction(float(number)).limit_denominator(2**bits) for bits in count())
    return next(exact for exact in fractions if type(number)(float(exact)) == number)


def _confirmed(extent: int, expr: Expr) -> int:
    if not _values(Compare("==", typed(expr, DType.i64), Index.of(extent))).all():
        raise NeedsFixedSize(f"a size is worked out as {extent}, but rounding gives another for some of the range")
    return extent


def _exactly(expr: Expr) -> _Ratio:
    """The value that the formula would have if floats did not round."""
    value = _unchecked(expr)
    if expr.dtype.is_float:
        return value
    low, high = expr.dtype.limits
    if not expr.dtype.is_integer or least(value.numerator) < low or capacity(value.numerator) > high:
        raise _no_extent(expr)
    return value


def _unchecked(expr: Expr) -> _Ratio:
    match expr:
        case Size():
            return _Ratio(extent_of(expr))
        case Const(value, dtype) if isfinite(value):
            exact = simplest_fraction(np.float32(value)) if dtype is DType.f32 else value
            return _Ratio(*(simplest_fraction(np.float64(value)) if dtype is DType.f64 else exact).as_integer_ratio())
        case Product():
            return _Ratio(prod(_exactly(factor).numerator for factor in expr.children()))
        case Index(terms, total):
            for atom, factor in terms:
                assert not isinstance(atom, str), "a formula of sizes has no loops"
                inner = _exactly(atom.value).numerator
                if not isinstance(atom, Opaque):
                    inner = inner // atom.divisor if isinstance(atom, Quotient) else inner % atom.divisor
                total += factor * inner
            return _Ratio(total)
        case Cast(inner, dtype):
            n, d = _exactly(inner)
            return _Ratio(n, d) if dtype.is_float or d == 1 else _Ratio(larger(n, 0) // d - larger(-n, 0) // d)
        case Unary("neg" | "abs" | "floor" | "ceil" as op, inner):
            n, d = _exactly(inner)
            if op in ("floor", "ceil"):
                return _Ratio(n // d if op == "floor" else rounded_up(n, d))
            return _Ratio(-n if op == "neg" else larger(n, -n), d)
        case Binary(op, a, b) if found := _combined(op, _exactly(a), _exactly(b)):
            return found
    raise _no_extent(expr)


def _combined(op: str, a: _Ratio, b: _Ratio) -> _Ratio | None:
    x, y, common = a.numerator * b.denominator, b.numerator * a.denominator, a.denominator * b.denominator
    match op:
        case "+" | "-":
            return _Ratio(x + y if op == "+" else x - y, common)
        case "min" | "max":
            return _Ratio(smaller(x, y) if op == "min" else larger(x, y), common)
        case "*":
            return _Ratio(a.numerator * b.numerator, common)
        case "/" if least(y) > 0 or capacity(y) < 0:
            return _Ratio(x, y) if least(y) > 0 else _Ratio(-x, -y)
        case "//" | "%" if varies(y) or y:
            return _Ratio(x // y) if op == "//" else _Ratio(x % y, common)
    return None


def _no_extent(expr: Expr) -> NeedsFixedSize:
    names = ", ".join(size.name for size in sizes_in(expr)) or "constants"
    return NeedsFixedSize(f"a size is made from {names} by more than sums, products, quotients, minima and maxima")


def _values(expr: Expr) -> Array:
    """The formula's value for each combination of its sizes."""
    sizes = sizes_in(expr)
    if prod(size.high - size.low + 1 for size in sizes) > _MOST_COMPARED:
        names = ", ".join(size.name for size in sizes)
        raise NeedsFixedSize(f"a size is worked out in floats, and {names} have too many values to check its rounding")
    grids = dict(zip(sizes, np.ix_(*(np.arange(size.low, size.high + 1) for size in sizes)), strict=True))

    def value(node: Expr) -> Any:
        operands = [value(child) for child in node.children()]
        match node:
            case Size():
                return grids[node]
            case Const(number, dtype):
                return np.array(number, dtype.numpy_name)
            case Product():
                return prod(operands)
            case Index(terms, total):
                for (atom, factor), inner in zip(terms, operands, strict=True):
                    if not isinstance(atom, str | Opaque):
                        inner = inner // atom.divisor if isinstance(atom, Quotient) else inner % atom.divisor
                    total = total + factor * inner
                return np.asarray(total)
            case Cast(_, dtype):
                return np.asarray(operands[0]).astype(dtype.numpy_name)
            case Select():
                return np.where(*operands)
            case Unary(op) | Binary(op) | Compare(op) if op in _BY_NUMPY:
                return _BY_NUMPY[op](*operands)
        raise _no_extent(expr)

    with np.errstate(all="ignore"):
        return np.asarray(value(expr))
