"""What each reducer starts from and how it merges. A reduction carries a tuple of values; `argmax` carries two."""

from math import inf

from compiler.ir.dtypes import DType
from compiler.ir.expr import Binary, Compare, Expr, Select, Unary, cast, constant

Values = tuple[Expr, ...]


def identity(reducer: str, dtype: DType) -> Values:
    """What leaves any other values unchanged when merged with them. `dtype` is that of the first value."""
    if reducer in ("sum", "prod"):
        return (constant(reducer == "prod", dtype),)
    least, greatest = (-inf, inf) if dtype.is_float else dtype.limits
    extreme = constant(least if reducer.endswith("max") else greatest, dtype)
    return (extreme, constant(DType.i64.limits[1], DType.i64)) if reducer.startswith("arg") else (extreme,)


def merge(reducer: str, a: Values, b: Values) -> Values:
    """Commutative and, rounding aside, associative, so that a schedule may merge in any order."""
    if not reducer.startswith("arg"):
        return (Binary({"sum": "+", "prod": "*"}.get(reducer, reducer), a[0], b[0]),)
    dtype = a[0].dtype
    compared = dtype if dtype.bytes >= 4 else DType.f32 if dtype.is_float else DType.i32
    old, new = cast(a[0], compared), cast(b[0], compared)
    earlier = Compare("<", b[1], a[1])
    better = Compare(">" if reducer == "argmax" else "<", new, old)
    wins: Expr = Binary("or", better, Binary("and", Compare("==", new, old), earlier))
    if dtype.is_float:
        first_nan = Binary("and", _is_nan(new), Binary("or", Unary("not", _is_nan(old)), earlier))
        wins = Binary("or", wins, first_nan)
    return tuple(Select(wins, y, x) for x, y in zip(a, b, strict=True))


def _is_nan(value: Expr) -> Expr:
    return Compare("!=", value, value)
