"""Give whole tiles a version without guards, and partial tiles one whose guards are constants.

    for i.o: for i.i in unrolled(6): if 6 * i.o + i.i < 100: S
becomes
    for i.o: if i.o < 16: (for i.i in unrolled(6): S) else: (for i.i in unrolled(6): if i.i < 4: S)

A partitioned loop gets the same treatment for every index condition inside it, whatever loops lie between.
"""

from collections.abc import Iterator
from dataclasses import replace
from math import gcd

from compiler.ir.expr import Compare, Expr, Index, Select, mentions_size, nonnegative, variables, walk
from compiler.ir.facts import Facts
from compiler.ir.loops import Body, For, If, Load, LoopKind, Stmt, Store, bodies, expressions, rewrite, statements
from compiler.lower.simplify_loops import NO_FACTS, descend, inside, simplify_loops
from compiler.schedule.bounds import separate
from compiler.schedule.state import TILE_KINDS

RARELY = 48  # a border is rare if it is at most one iteration in this many
MAX_VERSIONS = 40  # for each stage at the root; further tiles keep their guards, and are slower but still right


def specialize_tiles(body: Body, varying_too: bool = True) -> Body:
    """Without `varying_too`, guards that depend on sizes are left for `specialize_tails`, unless partitioned."""
    return tuple(new for stmt in body for new in _Specializer(varying_too).body((stmt,), NO_FACTS))


class _Specializer:
    def __init__(self, varying_too: bool) -> None:
        self.versions_left, self.varying_too = MAX_VERSIONS, varying_too

    def body(self, body: Body, facts: Facts) -> Body:
        return tuple(self._statement(stmt, facts) for stmt in body)

    def _statement(self, stmt: Stmt, facts: Facts) -> Stmt:
        if isinstance(stmt, For) and stmt.kind not in TILE_KINDS:
            return replace(stmt, body=self._versions(stmt, stmt.body, inside(stmt, facts), frozenset()))
        return descend(stmt, facts, self.body)

    def _versions(self, loop: For, body: Body, facts: Facts, tried: frozenset[Index]) -> Body:
        if len(body) == 1 and isinstance(body[0], If):
            return (descend(body[0], facts, lambda side, there: self._versions(loop, side, there, tried)),)
        tests = [
            test
            for test in _tests(loop, body, facts, {})
            if self.varying_too or loop.partitioned or not mentions_size(test)
            if test not in tried and facts.bounds(test)[0] < 0 <= facts.bounds(test)[1]
        ]
        if not tests or not self.versions_left:
            return self.body(body, facts)
        self.versions_left -= 1
        # The strictest of its kind comes first, since it settles the others.
        test = min((other for other in tests if other.terms == tests[0].terms), key=lambda other: other.offset)
        passed, failed = facts.given(test), facts.given(-test - 1)
        rest = _rolled_up(body) if loop.partitioned and _rarely_fails(test, facts) else body
        # A varying edge can fall anywhere, so it keeps its guards. A version for each place would be far too much code.
        is_varying = self.varying_too and mentions_size(test)
        tried |= {other for other in tests if other.terms == test.terms} if is_varying else {test}
        versions = (
            self._versions(loop, simplify_loops(side, known), known, tried)
            for side, known in ((body, passed), (rest, failed))
        )
        return (If(nonnegative(test), *versions),)


def _rarely_fails(test: Index, facts: Facts) -> bool:
    (low, high), step = facts.bounds(test), gcd(*(factor for _, factor in test.terms))
    return (step - 1 - low) // step * RARELY <= (high - low) // step + 1


def _rolled_up(body: Body) -> Body:
    """Keep a rare border's code short: partition no further, and unroll only what accumulators are indexed by."""
    places = {name for stmt in statements(body) if isinstance(stmt, Store) for name in variables(stmt.place)}

    def roll(stmt: Stmt) -> Body:
        if not isinstance(stmt, For):
            return (stmt,)
        is_needless = stmt.kind is LoopKind.unrolled and stmt.variable not in places
        return (replace(stmt, kind=LoopKind.serial if is_needless else stmt.kind, partitioned=False),)

    return rewrite(body, roll)


def _tests(loop: For, body: Body, facts: Facts, inner: dict[str, For]) -> Iterator[Index]:
    """For each condition worth removing, a test at `loop` that it holds in every iteration of the `inner` loops."""
    for stmt in body:
        for condition in _conditions(stmt, loop.partitioned):
            names = variables(condition)
            spanned = [inner[name] for name in names if name in inner]
            if loop.variable in names and (
                loop.partitioned or (spanned and all(other.kind in TILE_KINDS for other in spanned))
            ):
                base, low, _ = separate(condition, names - inner.keys(), facts)
                if loop.variable in variables(base):
                    yield base + low
        for nested in bodies(stmt):
            if isinstance(stmt, For):
                yield from _tests(loop, nested, inside(stmt, facts), inner | {stmt.variable: stmt})
            else:
                yield from _tests(loop, nested, facts, inner)


def _conditions(stmt: Stmt, with_selects: bool) -> Iterator[Index]:
    conditions: list[Expr] = [stmt.condition] if isinstance(stmt, If) and not stmt.otherwise else []
    if with_selects:
        conditions += [node.condition for expr in expressions(stmt) for node in walk(expr) if isinstance(node, Select)]
    for node in (node for condition in conditions for node in walk(condition)):
        match node:
            case Compare(">=", Index() as a, Index() as b) if not any(isinstance(part, Load) for part in walk(node)):
                yield a - b
