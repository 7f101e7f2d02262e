"""Size each launch, and say which threads run each part of it and which buffers they share."""

from dataclasses import replace
from itertools import groupby

from compiler.ir.expr import Index, nonnegative
from compiler.ir.loops import THREAD, Allocate, Body, For, If, Launch, LoopKind, Stmt, map_bodies, statements


def distribute(body: Body) -> Body:
    return tuple(_sized(stmt) if isinstance(stmt, Launch) else stmt for stmt in body if stmt != Launch(0, 0, ()))


def _sized(launch: Launch) -> Launch:
    threads = _count(launch.body, LoopKind.thread)
    return Launch(_count(launch.body, LoopKind.block), threads, _block_level(launch.body, threads))


def _count(body: Body, kind: LoopKind) -> int:
    loops = (stmt for stmt in statements(body) if isinstance(stmt, For) and stmt.kind is kind)
    return max((loop.stride * loop.stop.offset for loop in loops), default=1)


def _block_level(body: Body, threads: int) -> Body:
    """Statements that have no thread loop in them are run by the first thread alone."""
    result: Body = ()
    for is_threaded, run in groupby(body, key=lambda stmt: _count((stmt,), LoopKind.thread) > 1):
        stmts = tuple(run)
        result += tuple(_threaded(stmt, threads) for stmt in stmts) if is_threaded else _by_first(1, threads, stmts)
    return result


def _threaded(stmt: Stmt, threads: int) -> Stmt:
    if isinstance(stmt, For) and stmt.kind is LoopKind.thread:
        return _by_first(_count((stmt,), LoopKind.thread), threads, (stmt,))[0]
    if isinstance(stmt, Allocate) and not stmt.per_thread:
        stmt = replace(stmt, shared=True, in_registers=False)
    return map_bodies(stmt, lambda inner: _block_level(inner, threads))


def _by_first(count: int, threads: int, body: Body) -> Body:
    return body if count == threads else (If(nonnegative(Index.of(count - 1) - Index.of(THREAD)), body),)
