"""Replace one tensorized loop for each of a thread's results with a matrix instruction that its whole warp runs.

`MatrixInstruction` says which results thread `t` of group `g` makes. The loops fit wherever the rows that they read of
A depend on the thread only through `g`, and the columns that they read of B only through `t`.
"""

from dataclasses import replace
from itertools import takewhile

from compiler.ir.expr import Expr, Index, substitute, variables
from compiler.ir.facts import Facts
from compiler.ir.instructions import MatrixInstruction
from compiler.ir.loops import (
    Allocate,
    Body,
    Buffer,
    For,
    If,
    Let,
    Load,
    Local,
    LoopKind,
    MatrixLoad,
    Shuffle,
    Store,
    WarpProduct,
)
from compiler.lower.tensorize.fragments import Fragments, Place
from compiler.lower.tensorize.update import Update
from compiler.simplify import simplify, simplify_index


def as_warp_product(
    run: Body, instruction: MatrixInstruction, facts: Facts, around: Body, loaded: dict[MatrixLoad, Local]
) -> Body:
    """Replaces the first `instruction.totals` statements of `run`. Gives none if the instruction does not fit.

    `loaded` has the words that the products just before this one have loaded, and gains those of this one.
    """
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

    def place(load: Load, term: int, is_column: bool) -> Place:
        def element(g: Index, more: Index) -> Load:
            # The instruction wants column g of B, which is one of those that thread g // column_run reads.
            reader = facts.floordiv(g, instruction.column_run) if is_column else g * instruction.group_size
            offset = Index.of(substitute(load.offset, {lane: reader, loops[0].variable: more + term}))
            offset += facts.mod(g, instruction.column_run) * step.offset * is_column
            return replace(load, offset=simplify_index(offset, facts))

        return element

    fragments = Fragments(instruction, Index.of(lane), facts, _shared_buffers(around))
    lets: list[Let] = []

    def words(places: list[Place]) -> list[Expr]:
        if not (load := fragments.at_once(places)):
            return fragments.one_by_one(places)
        if load not in loaded:
            loaded[load] = Local(f"{load.row.buffer.name}'words{len(loaded)}", load.dtype, load.count)
            lets.append(Let(loaded[load], load))
        return [Shuffle(loaded[load], loaded[load], (n,)) for n in range(load.count)]

    totals = [update.total for update in updates]
    a = words([place(rows[instruction.row_offsets.index(row)], term, False) for row, term in instruction.a_words])
    b = words([place(left, term, True) for term in instruction.b_words])
    made = Local("product", instruction.total_type, len(totals))
    stores = (Store(total, Shuffle(made, made, (n,))) for n, total in enumerate(totals))
    return (*lets, Let(made, WarpProduct(instruction, (*totals, *a, *b))), *stores)


def _shared_buffers(around: Body) -> set[Buffer]:
    outside = takewhile(lambda stmt: not (isinstance(stmt, For) and stmt.kind is LoopKind.thread), around)
    return {stmt.buffer for stmt in outside if isinstance(stmt, Allocate) and not stmt.per_thread}


def _lane_variable(around: Body, warp: int) -> str | None:
    """The variable that numbers the threads of a warp, provided that the whole warp is sure to get here."""
    lane = None
    for stmt in around:
        if isinstance(stmt, For) and stmt.kind is LoopKind.thread and (stmt.stride, stmt.stop.offset) == (1, warp):
            lane = stmt.variable
        elif isinstance(stmt, If) and lane in variables(stmt.condition):
            lane = None
    return lane
