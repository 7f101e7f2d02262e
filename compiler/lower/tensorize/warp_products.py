"""Replace one tensorized loop for each of a thread's results with a matrix instruction that its whole warp runs.

`MatrixInstruction` says which results thread `t` of group `g` makes. The loops fit wherever the rows that they read of
A depend on the thread only through `g`, and the columns that they read of B only through `t`.
"""

from dataclasses import replace

from compiler.ir.expr import Expr, Index, substitute, variables
from compiler.ir.facts import Facts
from compiler.ir.instructions import MatrixInstruction
from compiler.ir.loops import Body, For, If, Let, Load, Local, LoopKind, Shuffle, Store, WarpProduct
from compiler.lower.tensorize.update import Update
from compiler.simplify import simplify


def as_warp_product(run: Body, instruction: MatrixInstruction, facts: Facts, around: Body) -> Body:
    """Replaces the first `instruction.totals` statements of `run`. Gives none if the instruction does not fit."""
    lane = _lane_variable(around, instruction.groups * instruction.group_size)
    loops = [s for s in run[: instruction.totals] if isinstance(s, For) and s.kind is LoopKind.tensorized]
    updates = [update for loop in loops if loop.stop.offset == instruction.terms and (update := Update.of(loop.body))]
    if not lane or len({update.total for update in updates}) < instruction.totals:
        return ()
    if updates[0].a != updates[1].a:  # the first two results lie in one row, so they share A
        updates = [update.swapped() for update in updates]
    rows = [update.a for update in updates[:: instruction.column_run]]
    columns = [update.b for update in updates[: instruction.column_run]]
    left, step = columns[0], columns[1].offset - columns[0].offset
    even_columns = [replace(left, offset=left.offset + step * n) for n in range(len(columns))]
    if step.terms or [(u.a, u.b) for u in updates] != [(a, b) for a in rows for b in even_columns]:
        return ()
    if (rows[0].dtype, left.dtype) != (instruction.a, instruction.b):
        return ()

    def depends_on(load: Load, part: str) -> bool:
        split = facts.within("'g", 0, instruction.groups - 1).within("'t", 0, instruction.group_size - 1)
        number = Index.of("'g") * instruction.group_size + Index.of("'t")
        return part in variables(simplify(substitute(load, {lane: number}), split))

    if any(depends_on(row, "'t") for row in rows) or depends_on(left, "'g"):
        return ()

    g, t = facts.floordiv(Index.of(lane), instruction.group_size), facts.mod(Index.of(lane), instruction.group_size)
    # The instruction wants column g of B, which is one of those that thread g // column_run reads.
    column = substitute(left, {lane: facts.floordiv(g, instruction.column_run)})
    assert isinstance(column, Load)
    column = replace(column, offset=column.offset + facts.mod(g, instruction.column_run) * step.offset)

    def element(load: Load, term: int) -> Expr:
        return simplify(substitute(load, {loops[0].variable: t * instruction.term_run + term}), facts)

    totals = [update.total for update in updates]
    a = [element(rows[instruction.row_offsets.index(row)], term) for row, term in instruction.a_fragment]
    b = [element(column, term) for term in instruction.b_fragment]
    made = Local("product", instruction.total_type, len(totals))
    stores = (Store(total, Shuffle(made, made, (n,))) for n, total in enumerate(totals))
    return (Let(made, WarpProduct(instruction, (*totals, *a, *b))), *stores)


def _lane_variable(around: Body, warp: int) -> str | None:
    """The variable that numbers the threads of a warp, provided that the whole warp is sure to get here."""
    lane = None
    for stmt in around:
        if isinstance(stmt, For) and stmt.kind is LoopKind.thread and (stmt.stride, stmt.stop.offset) == (1, warp):
            lane = stmt.variable
        elif isinstance(stmt, If) and lane in variables(stmt.condition):
            lane = None
    return lane
