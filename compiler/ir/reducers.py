"""The reducers of the language. Adding one is adding a row here, and its NumPy form in `compiler/reference`."""

from functools import partial
from math import inf

from compiler.ir.dtypes import DType
from compiler.ir.expr import Axis, Binary, Compare, Expr, Index, Reducer, Select, Unary, Values, cast, constant


def _value(element: Expr, axes: tuple[Axis, ...]) -> Values:
    return (element,)


def _value_and_position(element: Expr, axes: tuple[Axis, ...]) -> Values:
    return element, Index.of(axes[0].name)


def _number(value: int, dtype: DType) -> Values:
    return (constant(value, dtype),)


def _least(dtype: DType) -> Values:
    return (constant(-inf if dtype.is_float else dtype.limits[0], dtype),)


def _greatest(dtype: DType) -> Values:
    return (constant(inf if dtype.is_float else dtype.limits[1], dtype),)


def _arg_identity(extreme: Reducer, dtype: DType) -> Values:
    return extreme.identity(dtype) + _greatest(DType.i64)


def _combined(op: str, a: Values, b: Values) -> Values:
    return (Binary(op, a[0], b[0]),)


def _winner(comparison: str, a: Values, b: Values) -> Values:
    """Merge two `(value, position)` pairs. A NaN beats any number, and a tie goes to the earlier position."""
    dtype = a[0].dtype
    compared = dtype if dtype.bytes >= 4 else DType.f32 if dtype.is_float else DType.i32
    old, new = cast(a[0], compared), cast(b[0], compared)
    earlier = Compare("<", b[1], a[1])
    wins: Expr = Binary("or", Compare(comparison, new, old), Binary("and", Compare("==", new, old), earlier))
    if dtype.is_float:
        first_nan = Binary("and", _is_nan(new), Binary("or", Unary("not", _is_nan(old)), earlier))
        wins = Binary("or", wins, first_nan)
    return tuple(Select(wins, y, x) for x, y in zip(a, b, strict=True))


def _is_nan(value: Expr) -> Expr:
    return Compare("!=", value, value)


SUM = Reducer("sum", _value, partial(_number, 0), partial(_combined, "+"), is_arithmetic=True)
PROD = Reducer("prod", _value, partial(_number, 1), partial(_combined, "*"), is_arithmetic=True)
MAX = Reducer("max", _value, _least, partial(_combined, "max"))
MIN = Reducer("min", _value, _greatest, partial(_combined, "min"))
ARGMAX = Reducer("argmax", _value_and_position, partial(_arg_identity, MAX), partial(_winner, ">"), takes_one_axis=True)
ARGMIN = Reducer("argmin", _value_and_position, partial(_arg_identity, MIN), partial(_winner, "<"), takes_one_axis=True)
REDUCERS = {reducer.name: reducer for reducer in (SUM, PROD, MAX, MIN, ARGMAX, ARGMIN)}
