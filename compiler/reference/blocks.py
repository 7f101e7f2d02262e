"""Cutting an index space into blocks, so that no array made along the way is large."""

import itertools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import reduce
from math import prod

import numpy as np

from compiler.ir.expr import Axis, Binary, Cast, Const, Expr, Index, Reduce, Select, Unary, constant
from compiler.reference.estimate import Array

ELEMENTWISE_BLOCK = 1 << 15  # elements; small enough to stay in cache
PRODUCT_BLOCK = 1 << 18  # large enough for BLAS to reach its speed
_MOST_FACTORS = 8

Span = frozenset[Axis]  # the axes along which an array varies


@dataclass(frozen=True)
class Block:
    """A range for each loop variable in scope. Arrays have an axis for each, in this order, and broadcast."""

    ranges: Mapping[Axis, range] = field(default_factory=dict)

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(map(len, self.ranges.values()))

    def find(self, name: str) -> tuple[int, range]:
        return next((i, steps) for i, (axis, steps) in enumerate(self.ranges.items()) if axis.name == name)

    def variable(self, name: str) -> Array:
        position, steps = self.find(name)
        return np.arange(steps.start, steps.stop).reshape(-1, *[1] * (len(self.ranges) - position - 1))

    def cut(self, axes: Sequence[Axis], spans: Sequence[Span], limit: int) -> Iterator["Block"]:
        """Cover `axes` with blocks in which each span holds at most `limit` elements.

        The new axes come first, so that this block's arrays broadcast against those of the new ones.
        """
        sizes = {axis: axis.extent for span in (*spans, axes) for axis in span}
        sizes |= {axis: len(steps) for axis, steps in self.ranges.items()}
        for span in sorted(spans, key=lambda span: -prod(sizes[axis] for axis in span)):
            free = sorted(span.difference(self.ranges), key=lambda axis: axis.name)
            while prod(sizes[axis] for axis in span) > limit and any(sizes[axis] > 1 for axis in free):
                longest = max(free, key=sizes.__getitem__)
                sizes[longest] = -(-sizes[longest] // 2)
        for starts in itertools.product(*(range(0, axis.extent, max(sizes[axis], 1)) for axis in axes)):
            inner = {a: range(s, min(s + sizes[a], a.extent)) for a, s in zip(axes, starts, strict=True)}
            yield Block({**inner, **self.ranges})


def span_of(expr: Expr, scope: Iterable[Axis]) -> Span:
    names = _free_variables(expr)
    return frozenset(axis for axis in scope if axis.name in names)


def spans_in(expr: Expr, scope: Sequence[Axis]) -> tuple[list[Span], int]:
    """The spans of the largest arrays that evaluating `expr` makes, and the block size that suits it."""
    spans, limit = [span_of(expr, scope)], ELEMENTWISE_BLOCK
    pending = [expr]
    while pending:
        node = pending.pop()
        if not isinstance(node, Reduce):
            pending.extend(node.children())
            continue
        inner = (*node.axes, *scope)
        halves = split_product(node, inner)
        for part in halves or (node.body,):
            more, wanted = spans_in(part, inner)
            spans += more
            limit = max(limit, PRODUCT_BLOCK if halves else wanted)
    return spans, limit


def split_product(node: Reduce, scope: Sequence[Axis]) -> tuple[Expr, Expr] | None:
    """Split a sum's body into two factors that span as few elements as possible, so that BLAS can do the sum."""
    factors = _factors(node.body) if node.reducer.name == "sum" else []
    if not 2 <= len(factors) <= _MOST_FACTORS:
        return None
    spans = [span_of(factor, scope) for factor in factors]

    def size(sides: tuple[bool, ...]) -> int:
        halves = [
            {a for span, s in zip(spans, sides, strict=True) if s == side for a in span} for side in (False, True)
        ]
        return sum(prod(axis.extent for axis in half) for half in halves)

    def product(side: bool) -> Expr:
        return reduce(lambda a, b: Binary("*", a, b), [f for f, s in zip(factors, best, strict=True) if s == side])

    best = min(((False, *s) for s in itertools.product((False, True), repeat=len(factors) - 1) if any(s)), key=size)
    return product(False), product(True)


def _factors(expr: Expr) -> list[Expr]:
    match expr:
        case Binary("*", a, b):
            return _factors(a) + _factors(b)
        case Binary("/", a, b) if len(above := _factors(a)) > 1:
            return [*above, Binary("/", constant(1, expr.dtype), b)]
        case Unary("neg", value) if len(inner := _factors(value)) > 1:
            return [*inner, constant(-1, expr.dtype)]
        case Select(condition, then, Const(0) | Index((), 0)) if len(inner := _factors(then)) > 1:
            return [*inner, Cast(condition, expr.dtype)]
        case Select(condition, Const(0) | Index((), 0), otherwise) if len(inner := _factors(otherwise)) > 1:
            return [*inner, Cast(Unary("not", condition), expr.dtype)]
    return [expr]


def _free_variables(expr: Expr) -> set[str]:
    names = set[str]().union(*map(_free_variables, expr.children()))
    if isinstance(expr, Index):
        names.update(atom for atom, _ in expr.terms if isinstance(atom, str))
    return names - {axis.name for axis in expr.axes} if isinstance(expr, Reduce) else names
