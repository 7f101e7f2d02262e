"""Simplifying an expression by the facts that hold where it stands."""

from collections.abc import Mapping

from compiler.ir.expr import (
    FALSE,
    TRUE,
    ZERO,
    Atom,
    Binary,
    Cast,
    Compare,
    Const,
    Expr,
    Index,
    Opaque,
    Quotient,
    Read,
    Remainder,
    Select,
    Size,
    Unary,
    accesses,
    is_of_sizes,
    mentions_size,
)
from compiler.ir.facts import Facts
from compiler.ir.folding import fold
from compiler.ir.program import Tensor


def simplify(expr: Expr, facts: Facts) -> Expr:
    """The result equals `expr` wherever `facts` hold. A variable with one possible value becomes that value."""
    match expr:
        case Index():
            return simplify_index(expr, facts)
        case Select(condition, then, otherwise):
            condition = simplify(condition, facts)
            if isinstance(condition, Const):
                return simplify(then if condition.value else otherwise, facts)
            then = simplify(then, facts.assuming(condition))
            otherwise = simplify(otherwise, facts.assuming(condition, False))
            return then if then == otherwise else Select(condition, then, otherwise)
        case Binary(op, a, b) if op in ("and", "or"):
            decisive, neutral = (FALSE, TRUE) if op == "and" else (TRUE, FALSE)
            a = simplify(a, facts)
            if a == decisive:
                return a
            b = simplify(b, facts.assuming(a, op == "and"))
            return b if a == neutral or b == decisive else a if b == neutral else Binary(op, a, b)
    expr = expr.map(lambda child: simplify(child, facts))
    match expr:
        case Compare(op, Index() as a, Index() as b) if facts.is_exact(a - b):
            return _compare_with_zero(op, facts.without_equalities(a - b), facts)
        case Binary(op, Index() as a, Index() as b) if op in ("min", "max"):
            low, high = facts.bounds(a - b)
            if low >= 0 or high <= 0:
                return a if (low >= 0) == (op == "max") else b
        case Binary("//" | "%" as op, Index() as a, Index() as b) if is_of_sizes(b) and not accesses(a):
            return facts.divide(op, a, b)
        case Binary(_, a, b) | Compare(_, a, b) if _is_constant(a) and _is_constant(b):
            return fold(expr)
        case Unary("rounded" | "hidden" as op, a):
            return a if op == "rounded" and _is_constant(a) else expr
        case Cast(a) | Unary(_, a) if _is_constant(a):
            return fold(expr)
    return expr


def simplify_index(index: Index, facts: Facts) -> Index:
    terms: dict[Atom, int] = {}
    offset, changed = index.offset, False
    for atom, factor in index.terms:
        known = facts.ranges.get(atom)
        if known and known[0] == known[1]:
            offset, changed = offset + factor * known[0], True
        elif isinstance(atom, str):
            terms[atom] = terms.get(atom, 0) + factor
        else:
            simpler, changed = _simplify_atom(atom, facts), True
            offset += factor * simpler.offset
            for part, inner in simpler.terms:
                terms[part] = terms.get(part, 0) + factor * inner
    return facts.rejoin(Index.sum(terms, offset)) if changed else index


def reads_stay_inside(expr: Expr, facts: Facts, tensors: Mapping[str, Tensor]) -> bool:
    """Whether `facts` and the conditions within `expr` prove that it is safe to evaluate."""
    if facts.impossible:
        return True
    if isinstance(expr, Read):
        for index, size in zip(expr.indices, tensors[expr.tensor].shape, strict=True):
            if not facts.is_inside(index, size):
                return False
    places = [facts] * len(expr.children())
    if isinstance(expr, Select):
        places[1:] = facts.assuming(expr.condition), facts.assuming(expr.condition, False)
    return all(reads_stay_inside(child, there, tensors) for child, there in zip(expr.children(), places, strict=True))


def _simplify_atom(atom: Quotient | Remainder | Opaque, facts: Facts) -> Index:
    term = Index(((atom, 1),))
    if type(atom.value) is Size and atom.value.low < atom.value.high:
        return term
    return facts.recalled(_simplify_term, term) if mentions_size(term) else _simplify_term(facts, term)


def _simplify_term(facts: Facts, term: Index) -> Index:
    atom = term.terms[0][0]
    assert not isinstance(atom, str)
    if isinstance(atom, Opaque):
        return Index.of(simplify(atom.value, facts))
    divide = facts.floordiv if isinstance(atom, Quotient) else facts.mod
    return divide(simplify_index(atom.value, facts), atom.divisor)


def _compare_with_zero(op: str, gap: Index, facts: Facts) -> Expr:
    if op in ("==", "!="):
        low, high = facts.bounds(gap)
        if low == high or low > 0 or high < 0:
            return TRUE if (low == high == 0) == (op == "==") else FALSE
        return Compare(op, gap, ZERO)
    gap = {">=": gap, ">": gap - 1, "<=": -gap, "<": -gap - 1}[op]
    low, high = facts.bounds(gap)
    return TRUE if low >= 0 else FALSE if high < 0 else Compare(">=", gap, ZERO)


def _is_constant(expr: Expr) -> bool:
    return isinstance(expr, Const) or (isinstance(expr, Index) and not expr.terms)
