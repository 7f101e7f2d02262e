"""Replace each vector loop with statements on vectors."""

from dataclasses import replace
from functools import partial

from compiler.ir.dtypes import DType
from compiler.ir.expr import (
    FALSE,
    TRUE,
    ZERO,
    Binary,
    Cast,
    Compare,
    Const,
    Expr,
    Index,
    Select,
    Unary,
    all_of,
    constant,
    mentions_size,
    nonnegative,
    substitute,
    transform,
    variables,
    walk,
)
from compiler.ir.facts import Facts, conjuncts, implied
from compiler.ir.loops import (
    Body,
    Broadcast,
    For,
    If,
    Lanes,
    Let,
    Load,
    Local,
    LoopKind,
    Shuffle,
    Stmt,
    Store,
    change_load,
)
from compiler.lower.simplify_loops import NO_FACTS, descend, simplify_loops
from compiler.lower.strip_mine import is_long_function
from compiler.machine import Machine
from compiler.simplify import simplify


def vectorize(body: Body, machine: Machine, facts: Facts = NO_FACTS) -> Body:
    result: Body = ()
    for stmt in body:
        if isinstance(stmt, For) and stmt.kind is LoopKind.vectorized:
            extent = stmt.stop.offset
            result += _Vectorizer(stmt.variable, machine.lanes_for(extent), extent, facts, machine).body(stmt.body)
        else:
            result += (descend(stmt, facts, lambda inner, there: vectorize(inner, machine, there)),)
    return result


def lane_stride(load: Load, lane: str) -> int | None:
    """The distance between what neighbouring lanes read, if it is constant."""
    is_irregular = lane in variables(load.offset.without(lane)) or (load.block and lane in variables(load.block))
    return None if is_irregular else load.offset.coefficient(lane)


def stays_inside(load: Load, facts: Facts, elements: int = 1) -> bool:
    """Whether `elements` from the load's offset on lie in its buffer, whatever the conditions around it."""
    return load.block is None and facts.is_inside(load.offset, load.buffer.size - (elements - 1))


class _Vectorizer:
    """Only the first `active` lanes stand for iterations. The others may compute anything, but touch no memory.

    Where a tail's length is known only at run time, `length` says how many of those lanes count. It is at least 1.
    """

    def __init__(
        self, lane: str, lanes: int, active: int, around: Facts, machine: Machine, length: Index | None = None
    ) -> None:
        self.lane, self.lanes, self.active, self.around, self.machine = lane, lanes, active, around, machine
        self.facts, self.length = around.within(lane, 0, active - 1), length
        self._variation: dict[int, tuple[Expr, bool]] = {}  # it holds each node, so that no id is used again
        self.count: int | Index = active
        if length is not None:
            self.facts = self.facts.given(length - 1 - Index.of(lane))
            count = Index.of(simplify(Binary("min", length, Index.of(active)), around))
            self.count = count if count.terms else count.offset

    def body(self, body: Body) -> Body:
        return tuple(new for stmt in body for new in self._statement(stmt))

    def _statement(self, stmt: Stmt) -> Body:
        match stmt:
            case Let(local, value):
                return (Let(replace(local, lanes=self.lanes), self._vector(value)),)
            case Store(place, value, streaming):
                if lane_stride(place, self.lane) == 1:
                    active = None if self.count == self.lanes or place.buffer.spare_lanes else self.count
                    return (
                        Store(
                            replace(self._first(place), lanes=self.lanes, active=active), self._vector(value), streaming
                        ),
                    )
                scattered = Local("scattered", value.dtype, self.lanes)
                places = (change_load(place, partial(self._at, lane=n)) for n in range(self.active))
                stores: list[Stmt] = []
                for n, at in enumerate(places):
                    store, counts = Store(at, Shuffle(scattered, scattered, (n,))), self._counts(n)
                    stores += [store] if counts == TRUE else [] if counts == FALSE else [If(counts, (store,))]
                return (Let(scattered, self._vector(value)), *stores)
            case If(condition) if not self._varies(condition):
                return (descend(stmt, self.around, lambda side, there: self._narrowed(self.active, there).body(side)),)
            case If(condition, then, ()) if (length := self._tail_length(condition)) is not None:
                return self._masked(length, then)
            case If(condition, then, ()):
                holds = [self._at(condition, n) for n in range(self.active)]
                count = holds.count(TRUE)
                if holds == [TRUE] * count + [FALSE] * (self.active - count):
                    return self._narrowed(count, self.around).body(then) if count else ()
                everywhere = self._in_every_lane(condition, True)
                fast = self._narrowed(self.active, self.around.assuming(everywhere)).body(then)
                slow = simplify_loops((For(self.lane, ZERO, Index.of(self.count), (stmt,)),), self.around)
                return slow if everywhere == FALSE else (If(everywhere, fast, slow),)
        return (For(self.lane, ZERO, Index.of(self.count), (stmt,)),)

    def _narrowed(self, active: int, around: Facts) -> "_Vectorizer":
        return _Vectorizer(self.lane, self.lanes, active, around, self.machine, self.length)

    def _tail_length(self, guard: Expr) -> Index | None:
        """How many leading lanes pass the guard, if that depends on sizes."""
        match guard:
            case Compare(">=", Index() as gap, Index((), 0)) if mentions_size(gap) and gap.coefficient(self.lane) < 0:
                start = gap.without(self.lane)
                if not self._varies(start):
                    return self.around.floordiv(start, -gap.coefficient(self.lane)) + 1
        return None

    def _masked(self, length: Index, body: Body) -> Body:
        is_reached = simplify(nonnegative(length - 1), self.around)
        if is_reached == FALSE:
            return ()
        around = self.around.assuming(is_reached)
        if self.length is not None:
            length = Index.of(simplify(Binary("min", length, self.length), around))
        masked = _Vectorizer(self.lane, self.lanes, self.active, around, self.machine, length).body(body)
        return masked if is_reached == TRUE else (If(is_reached, masked),)

    def _counts(self, lane: int) -> Expr:
        """Whether the lane stands for an iteration."""
        if lane >= self.active or self.length is None or not lane:
            return TRUE if lane < self.active else FALSE
        return simplify(nonnegative(self.length - 1 - lane), self.around)

    def _vector(self, expr: Expr) -> Expr:
        if not self._varies(expr):
            return Broadcast(expr, self.lanes)
        match expr:
            case Local():
                return replace(expr, lanes=self.lanes)
            case Load():
                return self._load(expr)
            case Index():
                return self._ramp(expr, DType.i64)
            case Cast(Index() as index, dtype) if self._fits_32_bits(index):
                return self._ramp(index, dtype) if dtype is DType.i32 else Cast(self._ramp(index, DType.i32), dtype)
            case Compare(op, Index() as a, Index() as b) if self._fits_32_bits(a) and self._fits_32_bits(b):
                return Compare(op, self._ramp(a, DType.i32), self._ramp(b, DType.i32))
            case Cast(Index()) | Compare(_, Index(), Index()) if self.machine.isa.widest_lane_bytes < DType.i64.bytes:
                return self._lane_by_lane(expr)
            case Binary("and" | "or" as op, a, b):
                if self._varies(a) and self._is_safe(b):
                    return expr.map(self._vector)
                return self._select(Select(a, b, FALSE) if op == "and" else Select(a, TRUE, b))
            case Select():
                return self._select(expr)
        return expr.map(self._vector)

    def _select(self, select: Select) -> Expr:
        condition, then, otherwise = select.children()
        if not self._varies(condition):
            return self._branch(select)
        if isinstance(condition, Binary) and condition.op == "and" and not self._varies(condition.a):
            return self._branch(Select(condition.a, Select(condition.b, then, otherwise), otherwise))
        if self._is_safe(then) and self._is_safe(otherwise):
            return self._unless_masked_whole(select, select.map(self._vector))
        result: Expr = self._lane_by_lane(select)
        for truth, branch in ((False, otherwise), (True, then)):
            uniform = self._in_every_lane(condition, truth)
            if uniform != FALSE:
                result = Select(
                    uniform, self._narrowed(self.active, self.around.assuming(uniform))._vector(branch), result
                )
        return result

    def _unless_masked_whole(self, select: Select, vector: Expr) -> Expr:
        """A vector that a condition on indices rules out in every lane skips the functions of its other branch."""
        if isinstance(select.otherwise, Const) and any(map(is_long_function, walk(select.then))):
            for part, holds in conjuncts(select.condition):
                if (fails := self._in_every_lane(part, not holds)) != FALSE:
                    vector = Select(fails, self._vector(select.otherwise), vector)
        return vector

    def _branch(self, select: Select) -> Expr:
        """Vectorize a selection whose condition is the same in every lane."""
        sides = ((select.then, True), (select.otherwise, False))
        vectors = (
            self._narrowed(self.active, self.around.assuming(select.condition, truth))._vector(side)
            for side, truth in sides
        )
        return Select(select.condition, *vectors)

    def _load(self, load: Load) -> Expr:
        stride, first = lane_stride(load, self.lane), self._first(load)
        if stride == 1:
            if self.count == self.lanes:
                return replace(first, lanes=self.lanes)
            has_room = stays_inside(first, self.around, self.lanes)
            return replace(first, lanes=self.lanes, active=self.count, has_room=has_room)
        if stride == 2 and self.count == self.lanes and load.block is None:
            # The second vector starts one early, so that it ends on the last element wanted.
            low, high = (replace(first, offset=first.offset + start, lanes=self.lanes) for start in (0, self.lanes - 1))
            return Shuffle(low, high, tuple(2 * n + (2 * n >= self.lanes) for n in range(self.lanes)))
        return self._lane_by_lane(load)

    def _ramp(self, index: Index, dtype: DType) -> Expr:
        stride = index.coefficient(self.lane)
        start = index.without(self.lane)
        if self._varies(start):
            return self._lane_by_lane(index if dtype is DType.i64 else Cast(index, dtype))
        steps = Lanes(tuple(constant(min(n, self.active - 1) * stride, dtype) for n in range(self.lanes)))
        base = Broadcast(start if dtype is DType.i64 else simplify(Cast(start, dtype), self.around), self.lanes)
        return Binary("+", base, steps) if stride else base

    def _lane_by_lane(self, expr: Expr) -> Expr:
        def value(lane: int) -> Expr:
            counts, zero = self._counts(lane), constant(0, expr.dtype)
            if counts == TRUE:
                return self._at(expr, lane)
            if self.length is not None and not any(isinstance(node, Local) for node in walk(expr)):
                # A spare lane repeats the last one that counts. That needs no branch, and can still be transposed.
                last = Index.of(Binary("min", Index.of(min(lane, self.active - 1)), self.length - 1))
                return simplify(substitute(expr, {self.lane: last}), self.around)
            return zero if counts == FALSE else Select(counts, self._at(expr, lane), zero)

        return Lanes(tuple(map(value, range(self.lanes))))

    def _at(self, expr: Expr, lane: int) -> Expr:
        def one_lane(node: Expr) -> Expr:
            if not isinstance(node, Local):
                return node
            vector = replace(node, lanes=self.lanes)
            return Shuffle(vector, vector, (lane,))

        return transform(simplify(expr, self.around.within(self.lane, lane, lane)), one_lane)

    def _first(self, load: Load) -> Load:
        return Load(load.buffer, load.offset.without(self.lane), load.block)

    def _in_every_lane(self, condition: Expr, truth: bool) -> Expr:
        """A scalar test that is enough for the condition to have the value `truth` in every lane."""
        match condition:
            case _ if not self._varies(condition):
                return condition if truth else Unary("not", condition)
            case Unary("not", inner):
                return self._in_every_lane(inner, not truth)
            case Binary("and" | "or" as op, a, b) if (op == "and") == truth:
                return simplify(all_of([self._in_every_lane(part, truth) for part in (a, b)]), self.around)
            case Compare("<" | "<=" | ">" | ">=", Index(), Index()) if self._is_safe(condition):
                [gap] = implied(condition, truth)
                stride = gap.coefficient(self.lane)
                start = gap.without(self.lane)
                if not self._varies(start) and self.facts.is_exact(gap):
                    return simplify(nonnegative(start + min(stride * (self.active - 1), 0)), self.around)
        return FALSE

    def _varies(self, expr: Expr) -> bool:
        if id(expr) not in self._variation:
            is_lane = isinstance(expr, Local) or (isinstance(expr, Index) and expr.coefficient(self.lane))
            self._variation[id(expr)] = expr, bool(is_lane) or any(map(self._varies, expr.children()))
        return self._variation[id(expr)][1]

    def _is_safe(self, expr: Expr) -> bool:
        """Whether lanes that would not have evaluated `expr` may do so."""
        return all(stays_inside(node, self.facts) for node in walk(expr) if isinstance(node, Load))

    def _fits_32_bits(self, index: Index) -> bool:
        low, high = self.facts.bounds(index)
        has_room = not self.machine.isa.whole_registers or self.lanes == self.machine.lanes(DType.i32)
        return has_room and low > -(1 << 30) and high < 1 << 30
