"""Make a thread's neighbouring loads, and its neighbouring stores, into single aligned ones of up to 16 bytes."""

from collections.abc import Container, Iterator
from dataclasses import replace
from functools import partial
from itertools import groupby

from compiler.ir.dtypes import DType
from compiler.ir.expr import Binary, Expr, Select, transform, walk
from compiler.ir.loops import (
    Allocate,
    Assign,
    Body,
    Lanes,
    Let,
    Load,
    Local,
    Shuffle,
    Stmt,
    Store,
    map_bodies,
    map_expressions,
    statements,
)
from compiler.machine import Machine

Straight = Store | Let | Assign


def widen_accesses(body: Body, machine: Machine) -> Body:
    private = {stmt.buffer.name for stmt in statements(body) if isinstance(stmt, Allocate) and not stmt.shared}
    return _Widener(private, machine).body(body)


class _Widener:
    def __init__(self, private: set[str], machine: Machine) -> None:
        self._private, self._machine, self._count = private, machine, 0

    def body(self, body: Body) -> Body:
        result: list[Stmt] = []
        for is_straight, run in groupby(body, key=lambda stmt: isinstance(stmt, Straight)):
            stmts = list(run)
            straight = [stmt for stmt in stmts if isinstance(stmt, Straight)]
            result += (
                self._stores(self._loads(self._copies(straight)))
                if is_straight
                else (map_bodies(s, self.body) for s in stmts)
            )
        return tuple(result)

    def _copies(self, run: list[Straight]) -> list[Straight]:
        """A plain copy into a pipeline stays one statement, which need not pass through registers."""
        result: list[Straight] = []
        while run:
            first, count = run[0], 1
            if isinstance(first, Store) and first.place.buffer.is_pipelined and isinstance(first.value, Load):
                copies = [stmt for stmt in run[: self._machine.vector_bytes] if isinstance(stmt, Store)]
                places = self._group(first.place, {copy.place for copy in copies})
                sources = self._group(first.value, {load for copy in copies for load in _always_loaded(copy.value)})
                if len(places) == len(sources) > 1 and run[: len(places)] == list(map(Store, places, sources)):
                    count = len(places)
                    first = Store(replace(places[0], lanes=count), replace(sources[0], lanes=count))
            result.append(first)
            run = run[count:]
        return result

    def _loads(self, run: list[Straight]) -> list[Stmt]:
        written = {stmt.place.buffer for stmt in run if isinstance(stmt, Store)}
        loads = [[load for load in _always_loaded(stmt.value) if load.buffer not in written] for stmt in run]
        wanted = {load for found in loads for load in found}
        ready: dict[Expr, Expr] = {}
        result: list[Stmt] = []
        for stmt, found in zip(run, loads, strict=True):
            for load in found:
                if load not in ready and (group := self._group(load, wanted)):
                    self._count += 1
                    wide = Local(f"{load.buffer.name}'wide{self._count}", load.dtype, len(group))
                    result.append(Let(wide, replace(group[0], lanes=len(group))))
                    ready |= {member: Shuffle(wide, wide, (n,)) for n, member in enumerate(group)}
            result.append(map_expressions(stmt, partial(_replaced, ready=ready)) if ready else stmt)
        return result

    def _stores(self, run: list[Stmt]) -> list[Stmt]:
        result: list[Stmt] = []
        while run:
            stores = [stmt for stmt in run[: self._machine.vector_bytes] if isinstance(stmt, Store)]
            group = self._group(run[0].place, {store.place for store in stores}) if isinstance(run[0], Store) else []
            values = tuple(store.value for store in stores[: len(group)])
            is_a_run = bool(group) and [getattr(stmt, "place", None) for stmt in run[: len(group)]] == group
            if is_a_run and not any(getattr(n, "buffer", None) == group[0].buffer for v in values for n in walk(v)):
                result.append(Store(replace(group[0], lanes=len(group)), Lanes(values)))
                run = run[len(group) :]
            else:
                result.append(run.pop(0))
        return result

    def _group(self, place: Load, wanted: Container[Load]) -> list[Load]:
        """The longest aligned run of wanted places that has this one in it, or none."""
        lanes = self._machine.lanes(place.dtype)
        while lanes > 1 and place.buffer.name not in self._private and place.dtype is not DType.bool:
            if not any(factor % lanes for _, factor in place.offset.terms):
                first = place.offset - place.offset.offset % lanes
                group = [replace(place, offset=first + n) for n in range(lanes)]
                if all(member in wanted for member in group):
                    return group
            lanes //= 2
        return []


def _always_loaded(expr: Expr) -> Iterator[Load]:
    """The unconditional loads, but not those whose address comes from memory, which a statement may change."""
    if isinstance(expr, Load):
        if not any(isinstance(node, Load | Local) for node in walk(expr.offset)):
            yield expr
    elif isinstance(expr, Select) or (isinstance(expr, Binary) and expr.op in ("and", "or")):
        yield from _always_loaded(expr.children()[0])
    else:
        for child in expr.children():
            yield from _always_loaded(child)


def _replaced(expr: Expr, ready: dict[Expr, Expr]) -> Expr:
    return transform(expr, lambda node: ready.get(node, node) if isinstance(node, Load) else node)
