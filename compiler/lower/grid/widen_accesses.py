"""Make a thread's neighbouring loads, and its neighbouring stores, into single aligned ones of up to 16 bytes."""

from collections.abc import Container, Iterator
from dataclasses import replace
from functools import partial
from itertools import groupby

from compiler.ir.dtypes import DType
from compiler.ir.expr import Binary, Expr, Select, transform, walk
from compiler.ir.facts import Facts
from compiler.ir.loops import (
    Allocate,
    Assign,
    Body,
    For,
    Lanes,
    Let,
    Load,
    Local,
    LoopKind,
    Shuffle,
    Stmt,
    Store,
    map_expressions,
    statements,
)
from compiler.lower.simplify_loops import NO_FACTS, descend
from compiler.machine import Machine

Straight = Store | Let | Assign


def widen_accesses(body: Body, machine: Machine) -> Body:
    private = {stmt.buffer.name for stmt in statements(body) if isinstance(stmt, Allocate) and not stmt.shared}
    shared = {stmt.buffer.name for stmt in statements(body) if isinstance(stmt, Allocate) and stmt.shared}
    return _Widener(private, shared, machine).body(body, NO_FACTS)


class _Widener:
    def __init__(self, private: set[str], shared: set[str], machine: Machine) -> None:
        self._private, self._shared, self._machine, self._count = private, shared, machine, 0
        self._is_in_thread_loop = False

    def body(self, body: Body, facts: Facts) -> Body:
        result: list[Stmt] = []
        for is_straight, run in groupby(body, key=lambda stmt: isinstance(stmt, Straight)):
            stmts = list(run)
            straight = [stmt for stmt in stmts if isinstance(stmt, Straight)]
            if is_straight:
                result += self._stores(self._loads(self._copies(straight), facts))
            else:
                result += (self._inside(stmt, facts) for stmt in stmts)
        return tuple(result)

    def _inside(self, stmt: Stmt, facts: Facts) -> Stmt:
        outside = self._is_in_thread_loop
        self._is_in_thread_loop |= isinstance(stmt, For) and stmt.kind is LoopKind.thread
        changed = descend(stmt, facts, self.body)
        self._is_in_thread_loop = outside
        return changed

    def _may_meet(self, load: Load, place: Load) -> bool:
        """A thread loop runs one stage, which reads its shared results only where it adds to them, or a step late."""
        if load.buffer != place.buffer:
            return False
        is_one_stage = self._is_in_thread_loop and load.buffer.name in self._shared
        return not is_one_stage or load.offset.terms == place.offset.terms

    def _safe_loads(self, expr: Expr, facts: Facts) -> Iterator[Load]:
        """A conditional load from shared memory can be made regardless, if it stays inside its buffer."""
        yield from _always_loaded(expr)
        for node in walk(expr):
            if isinstance(node, Load) and node.buffer.name in self._shared and node in _always_loaded(node):
                yield from [node] * facts.is_inside(node.offset, node.buffer.size)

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

    def _loads(self, run: list[Straight], facts: Facts) -> list[Stmt]:
        written = {(s.place.buffer, s.place.offset.terms): s.place for s in run if isinstance(s, Store)}.values()
        loads = [
            [load for load in self._safe_loads(stmt.value, facts) if not any(self._may_meet(load, p) for p in written)]
            for stmt in run
        ]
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
            read = (node for value in values for node in walk(value) if isinstance(node, Load))
            if is_a_run and not any(self._may_meet(load, group[0]) for load in read):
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
