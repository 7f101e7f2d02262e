"""Finds values that are evaluated or read more than once, and marks their products as `unfused`.

A C compiler may fuse a product with an add in one copy of a formula and not in another, so the copies round
differently. In a softmax, `x * s - max(x * s)` is then not 0 at the maximum. The marks are made here, while it is still
known which copies are one value, and `lower/pin_roundings.py` acts on them.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import combinations
from typing import TypeGuard

from compiler.frontend.limits import Meter
from compiler.frontend.one_to_one import is_invertible
from compiler.frontend.syntax import Refusal
from compiler.ir.expr import (
    Axis,
    Binary,
    Cast,
    Change,
    Compare,
    Const,
    Expr,
    Index,
    Pad,
    Read,
    Select,
    Unary,
    accesses,
    walk,
)
from compiler.ir.facts import Facts
from compiler.ir.program import Layout
from compiler.ir.reducers import SUM
from compiler.schedule.state import Stage, State, Total

_PRODUCTS = frozenset(["*", "/", "**", "exp", "log", "rsqrt", "tanh", "erf", "sigmoid", "sin", "cos"])
_PRODUCTS |= {"expm1", "log1p", "atan2"}

Box = tuple[tuple[int, int], ...]  # the least and greatest value of some indices


def is_product(node: Expr) -> TypeGuard[Binary | Unary]:
    """Whether computing it may end in a float multiplication. Division, `exp` and the like may."""
    return isinstance(node, Binary | Unary) and node.op in _PRODUCTS and node.dtype.is_float


def unfused(node: Expr) -> Expr:
    return replace(node, unfused=True) if is_product(node) else node


def at_ends(expr: Expr, change: Change) -> Expr:
    """Apply `change` to the nodes that produce the value of `expr`, looking through selects, casts, signs and `+ 0`."""
    match expr:
        case Select(condition, then, otherwise):
            return Select(condition, at_ends(then, change), at_ends(otherwise, change))
        case Pad(fill=fill):
            return change(replace(expr, fill=at_ends(fill, change)))
        case Cast() | Unary("neg" | "abs") | Binary("max" | "min") if expr.dtype.is_float:
            return expr.map(lambda child: at_ends(child, change))
        case Binary("+" | "-", Const(0), _) | Binary("+" | "-", _, Const(0)):
            return expr.map(lambda child: at_ends(child, change))
    return change(expr)


def marked_as_shared(stage: Stage) -> Stage:
    """For a stage that is computed once and read several times: mark only the product that gives its value."""
    return replace(stage, results=tuple(at_ends(result, unfused) for result in stage.results))


def marked_as_recomputed(stage: Stage) -> Stage:
    """For a stage whose elements are computed several times: mark all its products."""
    return _marked(stage, unfused, unfused)


def mark_repeated_formulas(state: State) -> State:
    """Mark the products that the definition spells out more than once."""
    alike: dict[object, list[_Occurrence]] = defaultdict(list)
    for stage in state.scheduled.values():
        for in_term, exprs in enumerate(() if _is_from_a_rewrite(state, stage) else (stage.results, stage.terms)):
            for node in (node for expr in exprs for node in walk(expr) if is_product(node)):
                form, reads = _form(node, stage)
                steps, box = tuple(map(_without_names, reads)), _box(reads, stage.domain)
                alike[form].append(_Occurrence(stage.name, bool(in_term), node, steps, box))
    repeated: dict[tuple[str, bool], set[Expr]] = defaultdict(set)
    for occurrences in alike.values():
        for one in occurrences:
            if any(other is not one and one.may_equal(other) for other in occurrences):
                repeated[one.stage, one.in_term].add(one.node)

    def among(nodes: set[Expr]) -> Change:
        return lambda node: unfused(node) if node in nodes else node

    for name in {name for name, _ in repeated}:
        stage = state.stage(name)
        state = state.replacing(stage, _marked(stage, among(repeated[name, False]), among(repeated[name, True])))
    return state


def is_shared(state: State, stage: Stage) -> bool:
    """Whether some element is read more than once. Returning it counts as a read."""
    reads = [(read, axes) for expr, axes in _formulas_reading(state, stage) for read in accesses(expr)]
    return (bool(state.readers(stage)) and stage.name in state.program.outputs) or _overlap(stage, reads)


def is_copied_by_inlining(state: State, stage: Stage) -> bool:
    """Whether inlining the stage would evaluate some element more than once."""
    return _overlap(
        stage, [(read, axes) for expr, axes in _formulas_reading(state, stage) for read in _distinct_reads(expr)]
    )


def is_one_to_one(indices: Sequence[Index], facts: Facts) -> bool:
    """Whether it is proven that no two iterations of the loops in `facts` give the same indices."""
    try:
        return is_invertible(Layout(tuple(map(str, facts.ranges)), tuple(indices)), facts, Meter())
    except Refusal:
        return False


@dataclass(frozen=True)
class _Occurrence:
    stage: str
    in_term: bool
    node: Expr
    steps: tuple[tuple[int, ...], ...]  # the coefficients and the offset of each of its indices
    box: Box

    def may_equal(self, other: "_Occurrence") -> bool:
        """Whether two products of one form may have the same operands. `X[i] * s + X[i + 1] * s` does not count."""
        side_by_side = self.stage == other.stage and self.in_term == other.in_term
        return (self.steps == other.steps or not side_by_side) and _intersect(self.box, other.box)


def _form(node: Expr, stage: Stage) -> tuple[str, tuple[Index, ...]]:
    """The formula without its indices, and those indices. Operands that commute are put in order."""
    match node:
        case Index(terms, offset):
            return ("index", (node,)) if terms else (str(offset), ())
        case Read(tensor, indices) | Pad(tensor, indices):
            return f"{tensor}[]", indices
        case Total(position):
            return f"{stage.name}'{position}", ()
        case Const(value):
            return repr(value), ()
    op = node.op if isinstance(node, Unary | Binary | Compare) else node.dtype.name
    parts = [_form(child, stage) for child in node.children()]
    if op in ("+", "*", "max", "min"):
        parts.sort(key=lambda part: part[0])
    return f"{op}({', '.join(form for form, _ in parts)})", tuple(index for _, found in parts for index in found)


def _without_names(index: Index) -> tuple[int, ...]:
    return (*sorted(factor for _, factor in index.terms), index.offset)


def _marked(stage: Stage, in_results: Change, in_terms: Change) -> Stage:
    """Mark the stage's formulas. A product that is itself a sum's term may still fuse, since only the sum sees it."""

    def everywhere(expr: Expr, mark: Change) -> Expr:
        return mark(expr).map(lambda child: everywhere(child, mark))

    def term(expr: Expr) -> Expr:
        if isinstance(expr, Select):
            return Select(everywhere(expr.condition, in_terms), term(expr.then), term(expr.otherwise))
        return expr.map(lambda child: everywhere(child, in_terms))

    reduction = stage.reduction
    if reduction:
        is_sum = reduction.reducer == SUM
        terms = tuple(term(expr) if is_sum else everywhere(expr, in_terms) for expr in reduction.terms)
        reduction = replace(reduction, terms=terms)
    return replace(stage, results=tuple(everywhere(expr, in_results) for expr in stage.results), reduction=reduction)


def _is_from_a_rewrite(state: State, stage: Stage) -> bool:
    """Whether a rewrite made this stage, or the one that it derives from. Users' own names have no dots."""
    return any("." in name and stage.name.startswith(name) for name in state.program.tensors)


def _formulas_reading(state: State, stage: Stage) -> Iterator[tuple[Expr, tuple[Axis, ...]]]:
    """The formulas of the stage's readers, with their loops. Reads among a rewrite's own stages do not count."""
    is_internal = _is_from_a_rewrite(state, stage)
    for reader in state.readers(stage):
        if isinstance(reader, Stage) and not (is_internal and _is_from_a_rewrite(state, reader)):
            yield from ((expr, reader.axes) for expr in reader.results)
            yield from ((expr, reader.all_axes) for expr in reader.terms)


def _distinct_reads(expr: Expr) -> list[Read | Pad]:
    """The reads that remain once a C compiler has merged equal ones, which it does only outside branches."""
    always: set[Read | Pad] = set()
    sometimes: list[Read | Pad] = []
    pending = [expr]
    while pending:
        node = pending.pop()
        children = node.children()
        if isinstance(node, Select) or (isinstance(node, Binary) and node.op in ("and", "or")):
            sometimes += [read for branch in children[1:] for read in accesses(branch)]
            children = children[:1]
        elif isinstance(node, Read | Pad):
            always.add(node)
        pending += children
    return [*always, *sometimes]


def _overlap(stage: Stage, reads: Iterable[tuple[Read | Pad, tuple[Axis, ...]]]) -> bool:
    made = {tensor.name for tensor in stage.outputs}
    own = [(read, Facts().over(axes)) for read, axes in reads if read.tensor in made]
    boxes = [_box(read.indices, facts) for read, facts in own]
    return any(_intersect(*pair) for pair in combinations(boxes, 2)) or not all(
        is_one_to_one(read.indices, facts) for read, facts in own
    )


def _box(indices: Sequence[Index], facts: Facts) -> Box:
    return tuple(map(facts.bounds, indices))


def _intersect(a: Box, b: Box) -> bool:
    return all(one[0] <= other[1] and other[0] <= one[1] for one, other in zip(a, b, strict=True))
