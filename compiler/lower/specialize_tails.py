"""Give a tile whose guards depend on sizes one version for each shape that it can have.

    for i.i in unrolled(3): if 3 * i.o + i.i < M: S
becomes
    if 3 * i.o + 2 < M: (S, S, S) elif 3 * i.o + 1 < M: (S, S) else: S

The choice is made as close to the tile as can be, so that no other stage's loops are copied. `unroll` later folds each
version's guards, except that of its last vector, whose spare lanes `vectorize` masks.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace

from compiler.ir.expr import Compare, Index, accesses, mentions_size, nonnegative, variables, walk
from compiler.ir.facts import Facts
from compiler.ir.loops import (
    Allocate,
    Body,
    Buffer,
    For,
    If,
    Load,
    LoopKind,
    Stmt,
    bodies,
    expressions,
    rewrite,
    statements,
)
from compiler.lower.simplify_loops import NO_FACTS, descend, simplify_loops
from compiler.schedule.state import TILE_KINDS

MOST_SHAPES = 8  # along one edge of a tile; a longer edge is either whole or guarded


@dataclass(frozen=True)
class _Edge:
    """The guards along one axis of a tile. Each is `room - step >= 0`, for a step from 0 to `span`."""

    room: Index
    span: int
    starts: tuple[int, ...]  # the step of each unrolled copy, or of each vector's first lane
    has_lanes: bool


def specialize_tails(body: Body) -> Body:
    registers = {stmt.buffer for stmt in statements(body) if isinstance(stmt, Allocate) and stmt.in_registers}
    return _body(body, NO_FACTS, frozenset(), registers)


def _body(body: Body, facts: Facts, tried: frozenset[Index], registers: set[Buffer]) -> Body:
    return tuple(new for stmt in body for new in _statement(stmt, facts, tried, registers))


def _statement(stmt: Stmt, facts: Facts, tried: frozenset[Index], registers: set[Buffer]) -> Body:
    edges = [edge for edge in _edges(stmt, {}) if edge.room not in tried] if _is_tile(stmt) else []
    edges = [edge for edge in edges if facts.bounds(edge.room)[0] < edge.span]
    if not edges:
        return (descend(stmt, facts, lambda inner, there: _body(inner, there, tried, registers)),)
    edge = max(edges, key=lambda edge: (edge.has_lanes, edge.span))
    tried |= {edge.room}

    def version(body: Body, known: Facts, tried: frozenset[Index]) -> Body:
        return _body(simplify_loops(body, known), known, tried, registers)

    def choose(tests: list[Index], known: Facts, is_whole: bool) -> Body:
        # Other edges keep their guards in a partial tile. Such corners are few, and their versions would be many.
        body, done = ((stmt,), tried) if is_whole else (partial, tried | {other.room for other in edges})
        if not tests:
            return version(body, known, done)
        test, (low, high) = tests[0], known.bounds(tests[0])
        if low >= 0 or high < 0:
            return version(body, known, done) if low >= 0 else choose(tests[1:], known, False)
        passed, failed = version(body, known.given(test), done), choose(tests[1:], known.given(-test - 1), False)
        return (If(nonnegative(test), passed, failed),)

    # Only accumulators are used often enough to repay a version for each shape.
    import os

    is_hot = isinstance(stmt, Allocate) and len(edge.starts) <= (
        MOST_SHAPES if edge.has_lanes else int(os.environ.get("ROWS", 1))
    )
    steps = [step for step in reversed(edge.starts[1:]) if step < edge.span] if is_hot else []
    partial = (stmt,) if isinstance(stmt, Allocate) else _rolled_up(stmt, registers)
    return choose([edge.room - step for step in (edge.span, *steps)], facts, True)


def _rolled_up(tile: Stmt, registers: set[Buffer]) -> Body:
    """Keep a partial tile's code short: unroll only the loops that choose among registers."""
    nodes = (node for stmt in statements((tile,)) for expr in expressions(stmt) for node in walk(expr))
    needed = {name for node in nodes if isinstance(node, Load) and node.buffer in registers for name in variables(node)}

    def roll(stmt: Stmt) -> Body:
        is_needless = isinstance(stmt, For) and stmt.kind is LoopKind.unrolled and stmt.variable not in needed
        return (replace(stmt, kind=LoopKind.serial) if is_needless else stmt,)

    return rewrite((tile,), roll)


def _is_tile(stmt: Stmt) -> bool:
    """Whether it is a set of accumulators, or a nest of nothing but unrolled and vector loops."""
    if isinstance(stmt, Allocate):
        return stmt.per_thread
    loops = (inner for inner in statements((stmt,)) if isinstance(inner, For))
    return isinstance(stmt, For) and all(loop.kind in TILE_KINDS for loop in loops)


def _edges(stmt: Stmt, inner: dict[str, For]) -> Iterator[_Edge]:
    match stmt:
        case If(Compare(">=", Index() as gap, Index((), 0)), _, ()) if mentions_size(gap) and not accesses(gap):
            if edge := _edge(gap, inner):
                yield edge
        case For():
            inner = inner | {stmt.variable: stmt}
    for body in bodies(stmt):
        for nested in body:
            yield from _edges(nested, inner)


def _edge(gap: Index, inner: dict[str, For]) -> _Edge | None:
    """Gives none unless the guard falls in a straight line along the tile's own loops."""
    strides = {name: -stride for name, stride in gap.terms if isinstance(name, str) and name in inner}
    room = Index(tuple(term for term in gap.terms if term[0] not in strides), gap.offset)
    if not strides or variables(room) & inner.keys():
        return None
    span, starts, has_lanes = 0, {0}, False
    for name, stride in strides.items():
        loop = inner[name]
        if stride < 0 or loop.kind not in TILE_KINDS or loop.stop.terms:
            return None
        span += stride * (loop.stop.offset - 1)
        if loop.kind is LoopKind.vectorized:
            has_lanes = True
        else:
            starts = {start + stride * n for start in starts for n in range(loop.stop.offset)}
    return _Edge(room, span, tuple(sorted(starts)), has_lanes)
