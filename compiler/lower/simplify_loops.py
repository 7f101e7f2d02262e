"""Simplify every expression by the loops and conditions around it, and drop what never runs."""

from collections.abc import Callable
from dataclasses import replace

from compiler.ir.expr import FALSE, TRUE, ZERO, Const, Unary, mentions_size
from compiler.ir.facts import Facts
from compiler.ir.loops import Allocate, Body, For, If, LoopKind, Stmt, map_bodies, map_expressions
from compiler.simplify import simplify

NO_FACTS = Facts()


def simplify_loops(body: Body, facts: Facts = NO_FACTS, expand: LoopKind | None = None) -> Body:
    """Loops of the kind `expand`, and any with one iteration, are replaced by their iterations."""
    if facts.impossible:
        return ()
    return tuple(new for stmt in body for new in _simplify(stmt, facts, expand))


def inside(loop: For, facts: Facts) -> Facts:
    if mentions_size(loop.stop):
        facts = (facts.entered(loop.stop) if loop.start == ZERO else facts).below(loop.variable, loop.stop)
    return facts.within(loop.variable, facts.bounds(loop.start)[0], facts.bounds(loop.stop)[1] - 1)


def descend(stmt: Stmt, facts: Facts, change: Callable[[Body, Facts], Body]) -> Stmt:
    """Change each of the statement's bodies, given what is known inside it."""
    if isinstance(stmt, If):
        sides = (stmt.then, True), (stmt.otherwise, False)
        return If(
            stmt.condition, *(side and change(side, facts.assuming(stmt.condition, truth)) for side, truth in sides)
        )
    within = inside(stmt, facts) if isinstance(stmt, For) else facts
    return map_bodies(stmt, lambda body: change(body, within))


def _simplify(stmt: Stmt, facts: Facts, expand: LoopKind | None) -> Body:
    stmt = map_expressions(stmt, lambda expr: simplify(expr, facts))
    match stmt:
        case If(Const(value), then, otherwise):
            return simplify_loops(then if value else otherwise, facts, expand)
        case For(name, start, stop, body, kind) if not (start.terms or stop.terms) and (
            kind is expand or stop.offset - start.offset == 1
        ):
            places = (facts.within(name, n, n) for n in range(start.offset, stop.offset))
            return tuple(new for there in places for new in simplify_loops(body, there, expand))
    if isinstance(stmt, For) and stmt.kind is LoopKind.vectorized:
        stmt = replace(stmt, body=_simplify_lanes(stmt.body, inside(stmt, facts)))
    else:
        stmt = descend(stmt, facts, lambda body, there: simplify_loops(body, there, expand))
    match stmt:
        case If(_, then, otherwise) if then == otherwise:
            return then
        case If(condition, (), otherwise):
            return (If(Unary("not", condition), otherwise),)
        case For(body=()) | Allocate(body=()):
            return ()
    return (stmt,)


def _simplify_lanes(body: Body, facts: Facts) -> Body:
    """Learn nothing from guards here: a tail of one lane would lose its variable, and stop looking like a vector."""
    result: Body = ()
    for stmt in body:
        match map_expressions(stmt, lambda expr: simplify(expr, facts)):
            case If(condition, then, ()):
                then = () if condition == FALSE else _simplify_lanes(then, facts)
                result += (If(condition, then),) if then and condition != TRUE else then
            case simple:
                result += (simple,)
    return result
