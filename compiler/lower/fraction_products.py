"""Keep fixed-point multiplication in 32 bits where vectors have no 64-bit lanes.

i32((i64(a) * b + 2**30) >> 31)      becomes      FractionProduct(a, b)
"""

from dataclasses import replace

from compiler.ir.dtypes import DType
from compiler.ir.expr import Binary, Cast, Expr, Index, cast, constant, transform
from compiler.ir.loops import FractionProduct
from compiler.schedule.state import Stage, State


def fraction_products(state: State) -> State:
    return replace(state, stages=tuple(with_fraction_products(s) if isinstance(s, Stage) else s for s in state.stages))


def with_fraction_products(stage: Stage) -> Stage:
    return stage.map(lambda expr: transform(expr, _narrowed))


def _narrowed(node: Expr) -> Expr:
    match node:
        case Cast(Binary(">>", Binary("+", Binary("*", a, b), Index((), 0x4000_0000)), Index((), 31)), DType.i32):
            if (left := _as_i32(a)) and (right := _as_i32(b)):
                return FractionProduct(left, right)
    return node


def _as_i32(factor: Expr) -> Expr | None:
    least, greatest = DType.i32.limits
    match factor:
        case Cast(value) if value.dtype.is_integer and value.dtype.bytes <= 4:
            return cast(value, DType.i32)
        case Index((), number) if least <= number <= greatest:
            return constant(number, DType.i32)
    return None
