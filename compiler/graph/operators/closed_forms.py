"""Tensors that depend on sizes but on no input, such as a shape or a range of positions.

They are ordinary stages, so every operator works on them. Where an operator needs their very elements, as a reshape
does, the formulas of the stages are substituted into each other until no read is left.
"""

from collections.abc import Mapping, Sequence
from functools import reduce
from itertools import product
from math import prod

import numpy as np

from compiler.frontend.limits import Meter
from compiler.frontend.operations import Operations, logical
from compiler.frontend.promotion import typed
from compiler.frontend.syntax import Refusal
from compiler.graph.operators.whole_numbers import settled
from compiler.graph.tensors import Tensor, axes_of, constant, stage
from compiler.ir.dtypes import DType
from compiler.ir.expr import Binary, Const, Expr, Index, Pad, Read, Reduce, Select, flattened, substitute
from compiler.ir.facts import Facts
from compiler.ir.folding import value_of
from compiler.ir.sizes import varies
from compiler.network import Array
from compiler.scalars import Scalar, positions, where
from compiler.simplify import simplify

SHAPE_LIKE = 64  # elements: a larger tensor decides no shape

_DEEPEST = 24  # stages that read each other
_MOST_STEPS = 2000  # for one element
_LARGEST_TABLE = 1 << 20  # elements of a constant that is searched for a rule


def closed_form(tensor: Tensor, indices: Sequence[Index] | None = None) -> Expr | None:
    """An element as a formula that reads nothing, if it has a short one. The indices may use the tensor's own axes."""
    try:
        return _Substitution().read(tensor, indices or positions(tensor.axes), Facts().over(tensor.axes), 0)
    except (_NoClosedForm, Refusal):
        return None


def elements(tensor: Tensor) -> list[Expr] | None:
    """Each element as a formula of sizes, in row-major order. `None` if the tensor is large or depends on an input."""
    if varies(*tensor.shape) or tensor.size > SHAPE_LIKE:
        return None
    found = []
    for position in np.ndindex(*tensor.shape):
        if (form := closed_form(tensor, [*map(Index.of, position)])) is None:
            return None
        found.append(settled(form))
    return found


def listed(values: Sequence[Expr], shape: Sequence[int], dtype: DType) -> Tensor:
    """The inverse of `elements`. It gives a constant if no element varies."""
    numbers = [value_of(value) for value in values]
    if None not in numbers:
        return constant(np.array(numbers, object).reshape(shape), dtype)
    flat, chosen = Scalar(flattened(positions(axes_of(shape)), shape)), Scalar(values[-1])
    for position, value in reversed(list(enumerate(values[:-1]))):
        chosen = where(flat.equals(position), Scalar(value), chosen)
    return stage(shape, chosen)


class _NoClosedForm(Exception):
    pass


class _Substitution:
    def __init__(self) -> None:
        self._steps = 0

    def read(self, tensor: Tensor, indices: Sequence[Index], facts: Facts, depth: int) -> Expr:
        if tensor.data is not None:
            return _rule_of(tensor.data, tensor.dtype, indices)
        if tensor.body is None or depth > _DEEPEST:
            raise _NoClosedForm
        return self._formula(tensor.formula_at(indices), tensor.sources, facts, depth + 1)

    def _formula(self, expr: Expr, sources: Mapping[str, Tensor], facts: Facts, depth: int) -> Expr:
        def inner(child: Expr, known: Facts = facts) -> Expr:
            return self._formula(child, sources, known, depth)

        self._steps += 1
        if self._steps > _MOST_STEPS:
            raise _NoClosedForm
        match expr:
            case Read(name, indices):
                return self.read(sources[name], [Index.of(inner(index)) for index in indices], facts, depth)
            case Pad():
                return inner(expr.as_select())
            case Reduce():
                return inner(_unrolled(expr))
            case Select(condition, then, otherwise):
                if isinstance(test := settled(inner(condition)), Const):
                    return inner(then if test.value else otherwise)
                a, b = inner(then, facts.assuming(test)), inner(otherwise, facts.assuming(test, False))
                return a if a == b else Select(test, a, b)
            case Binary("and" | "or" as op, a, b):
                return logical(op, inner(a), inner(b))
            case Binary(op, a, b):  # this makes an `Index` of what has become linear
                return simplify(typed(Operations(facts, Meter()).binary(op, inner(a), inner(b))), facts)
        return simplify(expr.map(inner), facts)


def _unrolled(reduction: Reduce) -> Expr:
    extents, reducer = [axis.extent for axis in reduction.axes], reduction.reducer
    if varies(*extents) or not 0 < prod(extents) <= SHAPE_LIKE or reducer.takes_one_axis:
        raise _NoClosedForm
    names = [axis.name for axis in reduction.axes]
    places = (dict(zip(names, map(Index.of, place), strict=True)) for place in product(*map(range, extents)))
    return reduce(lambda a, b: reducer.merge((a,), (b,))[0], (substitute(reduction.body, at) for at in places))


def _rule_of(data: Array, dtype: DType, indices: Sequence[Index]) -> Expr:
    """A constant has a closed form where its elements are all the same, or are integers that go in even steps."""
    if any(not index.terms and not 0 <= index.offset < n for index, n in zip(indices, data.shape, strict=True)):
        raise _NoClosedForm
    part = np.asarray(data[tuple(slice(None) if index.terms else index.offset for index in indices)])
    if not 0 < part.size <= _LARGEST_TABLE:
        raise _NoClosedForm
    first = part.item(0)
    if part.tobytes() == part.flat[:1].tobytes() * part.size:
        return typed(first, dtype)
    if not dtype.is_integer:
        raise _NoClosedForm
    rule = Index.of(first)
    for axis, index in enumerate(index for index in indices if index.terms):
        if len(steps := np.unique(np.diff(part.astype(np.int64), axis=axis))) > 1:
            raise _NoClosedForm
        rule += index * int(steps.sum())
    return typed(rule, dtype)
