"""Replace four tensorized loops of 16 terms, for a 2×2 tile in each thread of a warp, with one `mma.sync`.

The instruction's thread 4g + t makes rows g and g + 8 of columns 2t and 2t + 1. So it fits wherever the two rows read
of A depend on the thread only through g, and the two columns read of B only through t.
"""

from dataclasses import dataclass, replace
from functools import partial

from compiler.ir.dtypes import DType
from compiler.ir.expr import Binary, Cast, Expr, Index, substitute, variables
from compiler.ir.facts import Facts
from compiler.ir.loops import Body, For, If, Let, Load, Local, LoopKind, Shuffle, Stmt, Store, WarpProduct
from compiler.lower.simplify_loops import NO_FACTS, descend
from compiler.machine import Machine
from compiler.simplify import simplify

_WARP, _TERMS = 32, 16


@dataclass(frozen=True)
class _Update:
    """`for term in range(16): total += a * b`"""

    term: str
    total: Load
    a: Load
    b: Load


def warp_products(body: Body, machine: Machine) -> Body:
    return _visit(body, NO_FACTS, None) if "mma" in machine.features else body


def _visit(body: Body, facts: Facts, lane: str | None) -> Body:
    """`lane` is the variable of the thread within its warp, as long as the whole warp is sure to come this way."""
    result: list[Stmt] = []
    position = 0
    while position < len(body):
        if lane and (product := _as_product(body[position : position + 4], facts, lane)):
            result, position = [*result, *product], position + 4
            continue
        stmt, inner = body[position], lane
        if isinstance(stmt, For) and stmt.kind is LoopKind.thread and (stmt.stride, stmt.stop.offset) == (1, _WARP):
            inner = stmt.variable
        elif isinstance(stmt, If) and lane in variables(stmt.condition):
            inner = None
        result.append(descend(stmt, facts, partial(_visit, lane=inner)))
        position += 1
    return tuple(result)


def _as_product(loops: Body, facts: Facts, lane: str) -> Body:
    updates = [update for update in map(_as_update, loops) if update]
    if len(updates) < 4 or len({update.total for update in updates}) < 4:
        return ()
    if updates[0].a != updates[1].a:
        updates = [replace(update, a=update.b, b=update.a) for update in updates]
    (upper, _, lower, _), (left, right, _, _) = [u.a for u in updates], [u.b for u in updates]
    step, term = right.offset - left.offset, updates[0].term
    if [(u.a, u.b) for u in updates] != [(a, b) for a in (upper, lower) for b in (left, right)]:
        return ()
    split = facts.within("'g", 0, 7).within("'t", 0, 3)
    parts = [
        variables(simplify(substitute(o, {lane: Index.of("'g") * 4 + Index.of("'t")}), split))
        for o in (upper, lower, left)
    ]
    if step.terms or left.buffer != right.buffer or "'t" in parts[0] | parts[1] or "'g" in parts[2]:
        return ()

    g, t = facts.floordiv(Index.of(lane), 4), facts.mod(Index.of(lane), 4)
    column = substitute(left, {lane: facts.floordiv(g, 2)})  # column g is one of the two that thread g // 2 reads
    assert isinstance(column, Load)
    column = replace(column, offset=column.offset + facts.mod(g, 2) * step.offset)

    def pair(load: Load, first: int) -> list[Expr]:
        return [simplify(substitute(load, {term: t * 2 + (first + n)}), facts) for n in (0, 1)]

    a = [element for first in (0, 8) for row in (upper, lower) for element in pair(row, first)]
    totals, made = [update.total for update in updates], Local("product", DType.f32, 4)
    product = WarpProduct((*totals, *a, *pair(column, 0), *pair(column, 8)))
    return (Let(made, product), *(Store(total, Shuffle(made, made, (n,))) for n, total in enumerate(totals)))


def _as_update(stmt: Stmt) -> _Update | None:
    match stmt:
        case For(term, _, stop, (Store(total, Binary("+", old, product)),), LoopKind.tensorized) if old == total:
            match product:
                case Binary("*", Cast(Load() as a), Cast(Load() as b)) if stop.offset == _TERMS:
                    return _Update(term, total, a, b) if a.dtype is b.dtype and a.dtype.is_float else None
    return None
