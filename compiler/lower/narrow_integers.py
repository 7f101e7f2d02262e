"""Do in 32 bits the arithmetic on data that has 64 only because a loop variable takes part in it.

`f32((W[k // 2] >> k % 2 * 4) & 15)` would otherwise fill half as many lanes, and most processors convert those singly.
"""

from dataclasses import replace

from compiler.ir.dtypes import DType
from compiler.ir.expr import Binary, Cast, Expr, Index, Pad, Read, Unary, accesses, cast
from compiler.ir.facts import Facts
from compiler.ir.folding import fold
from compiler.schedule.state import Stage, State

_BOUND = 1 << 30


def narrow_integers(state: State) -> State:
    return replace(state, stages=tuple(with_narrow_integers(s) if isinstance(s, Stage) else s for s in state.stages))


def with_narrow_integers(stage: Stage) -> Stage:
    def visit(expr: Expr) -> Expr:
        match expr:
            case Index() | Read() | Pad():
                return expr
            case Cast(Binary() as value, dtype) if value.dtype is DType.i64 and accesses(value):
                if narrow := _in_32_bits(value, stage.domain):
                    return cast(narrow, dtype)
        return expr.map(visit)

    changed = stage.map(visit)
    return stage if changed == stage else changed


def _in_32_bits(value: Expr, facts: Facts) -> Expr | None:
    """Gives none unless it and all of its operands are proven to fit."""
    if max(map(abs, facts.bounds(value))) >= _BOUND:
        return None
    match value:
        case Index() if not accesses(value):
            return fold(Cast(value, DType.i32))
        case Cast(source) if not source.dtype.is_float and source.dtype.bits <= 32:
            return cast(source, DType.i32)
        case Binary("<<" | ">>", _, count) if not facts.is_inside(Index.of(count), 32):
            return None
        case Binary() | Unary():
            operands = {child: narrow for child in value.children() if (narrow := _in_32_bits(child, facts))}
            return value.map(operands.__getitem__) if operands.keys() >= set(value.children()) else None
    return None
