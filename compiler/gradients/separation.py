"""Rewrites a stage so that any reduction is the whole of its formula, and gives the other parts stages of their own.

A derivative then reads a sum instead of working it out again, and the gradient of a product is again a plain product.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace

from compiler.gradients.stages import Stages
from compiler.ir.expr import (
    Axis,
    Binary,
    Cast,
    Const,
    Expr,
    Index,
    Pad,
    Read,
    Reduce,
    Select,
    Unary,
    all_of,
    constant,
    substitute,
    variables,
)
from compiler.ir.facts import Facts
from compiler.ir.guards import sparsity
from compiler.ir.program import Compute
from compiler.ir.reducers import SUM
from compiler.simplify import reads_stay_inside


def add_separated(stage: Compute, stages: Stages) -> None:
    axes, body = _renamed(stage.axes, stage.body, (), stages)
    place = _Place(stages, stage.tensor.name, axes)
    stages.recurrence = stage.recurrence and replace(stage.recurrence, axis=axes[stage.step_position].name)
    body = place.whole(body) if isinstance(body, Reduce) else place.part(body)
    stages.add(Compute(stage.tensor, axes, body, stages.recurrence))
    stages.recurrence = None


def factors(expr: Expr) -> Iterator[Expr]:
    match expr:
        case Binary("*", a, b):
            yield from (*factors(a), *factors(b))
        case Cast(value, dtype) if dtype.is_float:
            yield from factors(value)
        case _:
            yield expr


def is_plain_product(expr: Expr) -> bool:
    """Whether it only multiplies elements and constants, and so is finite wherever the tensors are."""
    return all(isinstance(factor, Read | Pad | Const) for factor in factors(expr))


@dataclass(frozen=True)
class _Place:
    """A place in a stage's formula, with the loops and the conditions around it."""

    stages: Stages
    name: str
    loops: tuple[Axis, ...]
    conditions: tuple[Expr, ...] = ()

    def whole(self, reduction: Reduce) -> Reduce:
        axes, body = _renamed(reduction.axes, reduction.body, self.loops, self.stages)
        inner = replace(self, loops=self.loops + axes)
        body = inner.part(body)
        if body.dtype.is_float and reduction.reducer != SUM:
            # Its derivative compares the terms with the result, and a term that was worked out twice might differ.
            sparse = sparsity(reduction.reducer, body, inner.loops)
            if sparse and inner._is_safe_everywhere(sparse.term.value):
                body = replace(sparse.term, value=inner._stored(sparse.term.value)).under(sparse.term.guards)
            else:
                body = inner._stored(body)
        return Reduce(reduction.reducer, axes, body)

    def part(self, expr: Expr) -> Expr:
        match expr:
            case Reduce():
                return self._stage_for(expr)
            case Select(condition, then, otherwise):
                test = self.part(condition)
                return Select(test, self._given(test).part(then), self._given(Unary("not", test)).part(otherwise))
            case Binary("and" | "or" as op, a, b):
                first = self.part(a)
                return Binary(op, first, self._given(first if op == "and" else Unary("not", first)).part(b))
            case Pad(_, indices, _, _, fill):
                return replace(expr, indices=tuple(Index.of(self.part(i)) for i in indices), fill=self.part(fill))
        return expr.map(self.part)

    def _given(self, condition: Expr) -> "_Place":
        return replace(self, conditions=(*self.conditions, condition))

    def _used_by(self, expr: Expr) -> tuple[Axis, ...]:
        steps = self.stages.recurrence and self.stages.recurrence.axis
        return tuple(axis for axis in self.loops if axis.name in variables(expr) or axis.name == steps)

    def _stored(self, terms: Expr) -> Expr:
        if isinstance(terms, Read | Pad):
            return terms
        return self.stages.define(self.stages.name(f"{self.name}_terms"), self._used_by(terms), terms)

    def _is_safe_everywhere(self, expr: Expr, axes: tuple[Axis, ...] = ()) -> bool:
        """In a recurrence, a condition may be what keeps a read to the steps that are computed."""
        facts = Facts().over(self.loops + axes)
        return not self.stages.recurrence and reads_stay_inside(expr, facts, self.stages.tensors)

    def _stage_for(self, reduction: Reduce) -> Read:
        """The conditions move inside, unless the terms are safe to work out everywhere."""
        body = reduction.body
        if self.conditions and not (is_plain_product(body) and self._is_safe_everywhere(body, reduction.axes)):
            reduction = replace(reduction, body=Select(all_of([*self.conditions]), body, constant(0, body.dtype)))
        own = _Place(self.stages, self.name, self._used_by(reduction))
        whole = own.whole(reduction)
        return self.stages.define(self.stages.name(f"{self.name}_{reduction.reducer.name}"), own.loops, whole)


def _renamed(
    axes: tuple[Axis, ...], body: Expr, outer: tuple[Axis, ...], stages: Stages
) -> tuple[tuple[Axis, ...], Expr]:
    """Only a loop that has the name of a size gets a new one."""
    taken, names = {*variables(body), *(axis.name for axis in outer + axes)}, {}
    for axis in axes:
        names[axis.name] = stages.loop_name(axis.name, taken - {axis.name})
        taken.add(names[axis.name])
    renamed = tuple(Axis(names[axis.name], axis.extent) for axis in axes)
    return renamed, substitute(body, {old: Index.of(new) for old, new in names.items()})
