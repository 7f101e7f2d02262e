"""Give a tile whose guards depend on sizes a version without them, and versions for its partial shapes.

    for v in unrolled(3): for lane in vectorized(8): if 24 * j + 8 * v + lane < N: S
becomes
    if 24 * j + 23 < N: (S, S, S) elif 24 * j + 16 < N: (S, S, tail) elif 24 * j + 8 < N: (S, tail) else: tail

The choice is made as close to the tile as can be, so that no other stage's loops are copied. `unroll` later folds each
version's guards, except that of its last vector, whose spare lanes `vectorize` masks.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace

from compiler.ir.dtypes import DType
from compiler.ir.expr import ZERO, Compare, Index, accesses, mentions_size, nonnegative, substitute, variables, walk
from compiler.ir.facts import Facts
from compiler.ir.loops import (
    Allocate,
    Body,
    Buffer,
    For,
    If,
    Let,
    Load,
    LoopKind,
    Stmt,
    bodies,
    expressions,
    map_expressions,
    rewrite,
    statements,
)
from compiler.lower.simplify_loops import NO_FACTS, descend, simplify_loops
from compiler.lower.vectorize import lane_stride
from compiler.machine import Machine
from compiler.schedule.state import TILE_KINDS

MOST_SHAPES = 8  # along one edge of a tile; a longer edge is either whole or guarded


@dataclass(frozen=True)
class _Edge:
    """The guards along one axis of a tile. Each is `room - step >= 0`, for a step from 0 to `span`."""

    room: Index
    span: int
    starts: tuple[int, ...]  # the step of each unrolled copy, or of each vector's first lane
    has_lanes: bool


def specialize_tails(body: Body, machine: Machine) -> Body:
    registers = {stmt.buffer for stmt in statements(body) if isinstance(stmt, Allocate) and stmt.in_registers}
    return _Specializer(registers, machine).body(body, NO_FACTS, frozenset())


@dataclass(frozen=True)
class _Specializer:
    registers: set[Buffer]
    machine: Machine

    def body(self, body: Body, facts: Facts, tried: frozenset[Index]) -> Body:
        return tuple(new for stmt in body for new in self._statement(stmt, facts, tried))

    def _statement(self, stmt: Stmt, facts: Facts, tried: frozenset[Index]) -> Body:
        edges = [edge for edge in _edges(stmt, {}) if edge.room not in tried] if _is_tile(stmt) else []
        edges = [edge for edge in edges if facts.bounds(edge.room)[0] < edge.span]
        if not edges:
            return (descend(stmt, facts, lambda inner, there: self.body(inner, there, tried)),)
        # Accumulators settle their lanes first. Other tiles settle their rows first, so that they may be transposed.
        finest = {edge.room: edge for edge in sorted(edges, key=lambda edge: (edge.has_lanes, edge.span))}
        edge = max(finest.values(), key=lambda edge: (edge.has_lanes == isinstance(stmt, Allocate), edge.span))
        tried |= {edge.room}

        def choose(tests: list[Index], known: Facts, is_whole: bool) -> Body:
            if tests and known.bounds(tests[0])[1] < 0:
                return choose(tests[1:], known, False)
            if tests and known.bounds(tests[0])[0] < 0:
                passed = choose([], known.given(tests[0]), is_whole)
                return (If(nonnegative(tests[0]), passed, choose(tests[1:], known.given(-tests[0] - 1), False)),)
            # Partial accumulators keep the guards of their other edges. Corners are few, and would need many versions.
            guarded = {other.room for other in edges if isinstance(stmt, Allocate)}
            body, done = ((stmt,), tried) if is_whole else (partial, tried | guarded)
            return self.body(simplify_loops(body, known), known, done)

        # A version for each count of rows was measured to gain nothing over a guard on each row.
        is_hot = isinstance(stmt, Allocate) and edge.has_lanes and len(edge.starts) <= MOST_SHAPES
        steps = [step for step in reversed(edge.starts[1:]) if step < edge.span] if is_hot else []
        partial = (stmt,) if isinstance(stmt, Allocate) else self._rolled_up(stmt)
        return choose([edge.room - step for step in (edge.span, *steps)], facts, True)

    def _rolled_up(self, tile: Stmt) -> Body:
        """Keep a partial tile's code short: unroll only to choose among registers, or to transpose."""
        nodes = [node for stmt in statements((tile,)) for expr in expressions(stmt) for node in walk(expr)]
        loads = [node for node in nodes if isinstance(node, Load)]
        needed = {name for load in loads if load.buffer in self.registers for name in variables(load)}
        lanes = [s.variable for s in statements((tile,)) if isinstance(s, For) and s.kind is LoopKind.vectorized]
        strided = (load for load in loads for lane in lanes if lane_stride(load, lane) not in (0, 1))
        across = {name for load in strided for name, stride in load.offset.terms if stride == 1 and type(name) is str}
        across -= {name for s in statements((tile,)) if isinstance(s, If) for name in variables(s.condition)}

        def roll(stmt: Stmt) -> Body:
            if not isinstance(stmt, For) or stmt.variable in needed:
                return (stmt,)
            if stmt.kind is LoopKind.unrolled and stmt.variable in across:
                return (stmt if needed else _sunk(stmt),)
            if stmt.kind is LoopKind.vectorized and any(load.dtype is DType.f32 for load in loads):
                return (_one_register_at_a_time(stmt, self.machine.lanes(DType.f32)),)
            return (replace(stmt, kind=LoopKind.serial) if stmt.kind is LoopKind.unrolled else stmt,)

        return rewrite((tile,), roll)


def _sunk(loop: For) -> Stmt:
    """Move the loop inside the serial loops and guards that it holds, so that its copies will lie side by side."""
    match loop.body:
        case (For(kind=LoopKind.serial) as inner,):
            return replace(inner, body=(_sunk(replace(loop, body=inner.body)),))
        case (If(condition, then, ()),) if loop.variable not in variables(condition):
            return If(condition, (_sunk(replace(loop, body=then)),))
    return loop


def _one_register_at_a_time(loop: For, lanes: int) -> For:
    """`strip_mine` sends several vectors through a long function side by side, but a tail would fill few of them."""
    count, spare = divmod(loop.stop.offset, lanes)
    if count < 2 or spare or any(isinstance(stmt, Let | Allocate) for stmt in statements(loop.body)):
        return loop
    outer = f"{loop.variable}'register"
    values = {loop.variable: Index.of(outer) * lanes + Index.of(loop.variable)}
    body = rewrite(loop.body, lambda stmt: (map_expressions(stmt, lambda expr: substitute(expr, values)),))
    return For(outer, ZERO, Index.of(count), (replace(loop, stop=Index.of(lanes), body=body),))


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
