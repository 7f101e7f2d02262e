"""Type promotion: the type in which an operation is done. docs/language.md states the rules."""

from functools import reduce

from compiler.frontend.syntax import Refusal
from compiler.frontend.varying_numbers import Number, as_expr, is_float
from compiler.ir.dtypes import DType
from compiler.ir.expr import Expr, cast
from compiler.ir.folding import fold
from compiler.ir.sizes import Varying, capacity, least

Value = Expr | Number  # a Python number is a literal or parameter, which has no type yet

_GREATEST_F16 = 65504


def common(a: DType, b: DType) -> DType:
    if a is b or DType.bool in (a, b):
        return b if a is DType.bool else a
    if a.is_float != b.is_float:
        return a if a.is_float else b
    if a.bits == b.bits:
        return DType.f32 if a.is_float else DType.u64 if a.bits == 64 else DType(f"i{2 * a.bits}")
    return a if a.bits > b.bits else b


def widened(dtype: DType) -> DType:
    """Arithmetic is done in at least 32 bits."""
    return dtype if dtype.bits >= 32 else DType.f32 if dtype.is_float else DType.i32


def kept_type(*values: Value) -> DType:
    """The type of an operation that only chooses among its operands, such as `max` or `if`. It need not be 32 bits."""
    types = [value.dtype for value in values if isinstance(value, Expr)]
    return _with_numbers(reduce(common, types) if types else DType.i64, values)


def arithmetic_type(*values: Value, fractional: bool = False) -> DType:
    types = [value.dtype for value in values if isinstance(value, Expr)]
    dtype = widened(reduce(common, types)) if types else DType.i64
    return _with_numbers(DType.f32 if fractional and not dtype.is_float else dtype, values)


def _with_numbers(dtype: DType, values: tuple[Value, ...]) -> DType:
    if not dtype.is_float and any(not isinstance(value, Expr) and is_float(value) for value in values):
        return DType.f32
    for value in values:
        if isinstance(value, Varying):
            dtype = _holding_range(value, dtype)
        elif isinstance(value, int):
            dtype = _holding(value, dtype)
    return dtype


def _holding_range(value: int, dtype: DType) -> DType:
    low, high = least(value), capacity(value)
    types = {_holding(end, dtype) for end in (low, high, min(max(0, low), high))}
    if len(types) > 1:
        raise Refusal(
            f"`{value}` runs from {low} to {high} and fits {dtype.value} for only some of those, so the type of this "
            "operation would vary; cast an operand to the type that you want"
        )
    return types.pop()


def _holding(value: int, dtype: DType) -> DType:
    if dtype.is_float:
        return DType.f32 if dtype is DType.f16 and abs(value) > _GREATEST_F16 else dtype
    wider = (DType.i32, DType.i64) if dtype is DType.bool else (DType.i16, DType.i32, DType.i64)
    for candidate in (dtype, *wider):
        if candidate.holds(dtype) and candidate.limits[0] <= value <= candidate.limits[1]:
            return candidate
    widest = "u64" if dtype is DType.u64 else "i64"
    raise Refusal(f"{value} is past the limit of {widest}; write it as a float, or as `{widest}(…)` to wrap it")


def typed(value: Value, dtype: DType | None = None) -> Expr:
    """Cast `value` to `dtype`. Without one, an expression keeps its type and a number becomes `i64` or `f32`."""
    dtype = dtype or kept_type(value)
    return fold(cast(value, dtype)) if isinstance(value, Expr) else as_expr(value, dtype)
