"""Size each launch, and say which threads run each part of it and which buffers they share."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import groupby
from math import prod

from compiler.ir.expr import Index, nonnegative
from compiler.ir.loops import (
    THREAD,
    Allocate,
    Await,
    Barrier,
    Body,
    For,
    If,
    Launch,
    LoopKind,
    Stmt,
    map_bodies,
    rewrite,
    statements,
)
from compiler.ir.sizes import extent_of
from compiler.schedule.bounds import infer_nests, variable
from compiler.schedule.state import State


def distribute(body: Body, state: State) -> Body:
    blocks = _block_counts(state) if body else {}
    return tuple(_sized(s, blocks) if isinstance(s, Launch) else s for s in body if s != Launch(0, 0, ()))


def _block_counts(state: State) -> dict[str, int]:
    """For each loop over blocks, how many its stage has. A loop's own stop may hold only under the guards around it."""
    counts: dict[str, int] = {}
    for name, nest in infer_nests(state).items():
        stage = state.stage(name)
        stops = {variable(stage, o.name): nest.stops[o.name] for o in stage.loops if o.kind is LoopKind.block}
        counts |= dict.fromkeys(stops, prod(stops.values()))
    return counts


def _sized(launch: Launch, block_counts: dict[str, int]) -> Launch:
    outermost = next(_loops(launch.body, LoopKind.block), None)  # a recurrence's belongs to no stage
    blocks = block_counts.get(outermost.variable, extent_of(outermost.stop)) if outermost else 1
    threads = _threads(launch.body)
    return Launch(blocks, threads, _shared_everywhere(_block_level(launch.body, threads)))


def _shared_everywhere(body: Body) -> Body:
    """A buffer has one home. Each piece of a cut loop allocates it, and a piece that one thread runs must agree."""
    shared = {stmt.buffer for stmt in statements(body) if isinstance(stmt, Allocate) and stmt.shared}

    def agreeing(stmt: Stmt) -> Body:
        if isinstance(stmt, Allocate) and stmt.buffer in shared:
            stmt = replace(stmt, shared=True, in_registers=False)
        return (stmt,)

    return rewrite(body, agreeing)


def _threads(body: Body) -> int:
    return max((loop.stride * loop.stop.offset for loop in _loops(body, LoopKind.thread)), default=1)


def _loops(body: Body, kind: LoopKind) -> Iterator[For]:
    return (stmt for stmt in statements(body) if isinstance(stmt, For) and stmt.kind is kind)


def _block_level(body: Body, threads: int) -> Body:
    """Statements that have no thread loop in them are run by the first thread alone."""
    result: Body = ()
    for is_threaded, run in groupby(body, key=_is_threaded):
        stmts = tuple(run)
        result += tuple(_threaded(stmt, threads) for stmt in stmts) if is_threaded else _by_first(1, threads, stmts)
    return result


def _is_threaded(stmt: Stmt) -> bool:
    return _threads((stmt,)) > 1 or any(isinstance(inner, Await | Barrier) for inner in statements((stmt,)))


def _threaded(stmt: Stmt, threads: int) -> Stmt:
    if isinstance(stmt, For) and stmt.kind is LoopKind.thread:
        return _by_first(_threads((stmt,)), threads, (stmt,))[0]
    if isinstance(stmt, Allocate) and not stmt.per_thread:
        stmt = replace(stmt, shared=True, in_registers=False)
    return map_bodies(stmt, lambda inner: _block_level(inner, threads))


def _by_first(count: int, threads: int, body: Body) -> Body:
    return body if count == threads else (If(nonnegative(Index.of(count - 1) - Index.of(THREAD)), body),)
