"""The graph's nodes. A tensor is an input, a constant, or a stage with a formula for one of its elements.

A stage that only moves data is a *view*. A formula that reads a view reads the view's source instead, so transposes,
reshapes and slices cost nothing. Indices always follow a tensor's logical shape; `order` says how it lies in memory.

Any extent may be a `Varying`, except those of a constant. Rules that weigh costs judge it by its capacity.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from enum import Enum, auto
from functools import cached_property
from itertools import count
from math import prod
from typing import Any

import numpy as np

from compiler.frontend import operations
from compiler.frontend.promotion import typed
from compiler.ir import program
from compiler.ir.dtypes import DType
from compiler.ir.expr import (
    Axis,
    Binary,
    Const,
    Expr,
    Index,
    Pad,
    Read,
    Reduce,
    Select,
    Size,
    Unary,
    accesses,
    factors_of,
    is_of_sizes,
    mentions_size,
    substitute,
    transform,
    variables,
    walk,
)
from compiler.ir.facts import Facts
from compiler.ir.folding import fold
from compiler.ir.sizes import capacities, capacity, larger, varies
from compiler.narrowing import sizes_used
from compiler.network import Array
from compiler.scalars import Scalar, literal, positions
from compiler.simplify import simplify_index

Shape = tuple[int, ...]
Position = Index | Scalar  # along one axis; a `Scalar` is computed from data, as in a gather

_serials = count()
_MOST_DIVISIONS = 24  # in a view's indices. Each reshape can double them, so a view with more is stored.
_LARGEST_PATTERN = 40  # nodes


class Kind(Enum):
    """How a tensor reads others. `Tensor.kind` works it out from the formula."""

    given = auto()  # an input or a constant
    view = auto()  # one read, at indices that do not depend on data
    pointwise = auto()  # any other formula without a reduction
    reduction = auto()  # a reduction that reads each element once, as a mean does
    product = auto()  # a reduction that reads elements many times, as a matrix product or a convolution does
    routine = auto()  # a whole program, such as a recurrence or a call of an extern function
    joined = auto()  # its two sources lie one after the other in its memory, so nothing has to compute it


@dataclass(eq=False, repr=False)
class Tensor:
    dtype: DType
    shape: Shape
    order: Shape  # its axes in memory, outermost first
    body: Expr | None = None  # one element, in terms of `axes`
    sources: Mapping[str, Tensor] = field(default_factory=dict)  # the tensors that it reads, by name
    data: Array | None = None  # a constant's elements, which may be a view of a mapped file
    is_const: bool = False  # an input that stays the same from call to call, and so may be packed as a constant is
    routine: program.Program | None = None  # makes it from its sources, in place of a body; all are row-major
    quantised: Any = None  # the `operators.quantisation.Quantised` that it stands for, which a product may use instead
    is_stored: bool = False  # it is a copy, even if its formula would allow a view
    is_joined: bool = False
    origins: list[str] = field(default_factory=list)  # the model's operators that it stands for; they name its kernel
    serial: float = field(default_factory=_serials.__next__)  # greater than that of every tensor that it reads

    @property
    def name(self) -> str:
        return f"t{self.serial}"

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return prod(self.shape)

    @property
    def capacity(self) -> int:
        """Its size with every extent at its greatest."""
        return prod(capacities(self.shape))

    @property
    def axes(self) -> list[Axis]:
        return axes_of(self.shape)

    @property
    def is_weight(self) -> bool:
        return self.is_const or self.data is not None

    @property
    def number(self) -> float | None:
        """The value of a constant that has only one element, unless it is to be read from memory."""
        return self.data.item() if self.data is not None and self.size == 1 and not self.is_stored else None

    @cached_property
    def loops(self) -> list[Axis]:
        """Its own axes, and then those of its reductions."""
        return _loops(self.shape, self.body)

    @cached_property
    def kind(self) -> Kind:
        if self.body is None:
            return Kind.routine if self.routine else Kind.joined if self.is_joined else Kind.given
        if len(self.loops) > self.rank:
            return Kind.product if any(self._rereads(*read) for read in self.reads()) else Kind.reduction
        if not isinstance(self.body, Read | Pad) or self.is_stored or len(accesses(self.body)) > 1:
            return Kind.pointwise
        return Kind.view if sum(map(divisions, self.body.indices)) <= _MOST_DIVISIONS else Kind.pointwise

    @cached_property
    def depends_on_sizes(self) -> bool:
        """Whether its own shape, loops or formula change from one call to another, whatever its sources do."""
        if self.routine:
            return bool(sizes_used(self.routine))
        return varies(*(axis.extent for axis in self.loops)) or bool(self.body and mentions_size(self.body))

    @cached_property
    def is_pattern(self) -> bool:
        """Whether it is a short formula of positions and sizes, as a range or a causal mask is.

        Its readers take its formula, as for a view.
        """
        if self.body is None or self.sources or self.is_stored or self.kind is not Kind.pointwise:
            return False
        return sum(1 for _ in walk(self.body)) <= _LARGEST_PATTERN

    @cached_property
    def is_unpacking(self) -> bool:
        """Whether it only widens narrow or packed weights. Its readers take its formula, so the weights stay small."""
        if self.body is None or self.is_stored or self.kind is not Kind.pointwise:
            return False
        if any(source.data is None for source in self.sources.values()):
            return False
        types = [source.dtype for source in self.sources.values()]
        is_narrow = any(t.bytes < self.dtype.bytes or (t is DType.i32 and self.dtype.is_float) for t in types)
        return is_narrow and sum(bool(node.children()) for node in walk(self.body)) <= _LARGEST_PATTERN

    @property
    def view(self) -> Read | Pad | None:
        """The read that a view consists of."""
        return self.body if self.kind is Kind.view and isinstance(self.body, Read | Pad) else None

    def declared(self, name: str) -> program.Tensor:
        """Its type and logical shape, as a program declares them."""
        return program.Tensor(name, self.dtype, self.shape, const=self.is_const)

    def reads(self) -> Iterator[tuple[Read | Pad, tuple[Axis, ...]]]:
        """Each read in the formula, with the axes of the reductions around it."""
        pending: list[tuple[Expr, tuple[Axis, ...]]] = [(self.body, ())] if self.body else []
        while pending:
            node, reduced = pending.pop()
            if isinstance(node, Read | Pad):
                yield node, reduced
            inner = reduced + node.axes if isinstance(node, Reduce) else reduced
            pending += [(child, inner) for child in node.children()]

    def _rereads(self, read: Read | Pad, reduced: tuple[Axis, ...]) -> bool:
        """Whether a read that moves along a reduction meets an element twice: it ignores a loop, or windows overlap."""
        used, loops = variables(read), [axis for axis in (*self.axes, *reduced) if is_long(axis.extent)]
        if used.isdisjoint(axis.name for axis in reduced):
            return False
        evaluations = prod(capacity(axis.extent) for axis in loops)
        return any(axis.name not in used for axis in loops) or evaluations > self.sources[read.tensor].capacity

    def at(self, indices: Sequence[Position], fill: float = 0, padded: Collection[int] = ()) -> Scalar:
        """One element. Indices broadcast as in NumPy. Along the `padded` axes they may fall outside, to give `fill`."""
        indices = indices[len(indices) - self.rank :]
        gathered = {n: index for n, index in enumerate(indices) if isinstance(index, Scalar)}
        special = [*padded, *gathered]
        if self.number is not None and not special:
            return literal(self.number, self.dtype)
        exact = [
            _as_index(index, extent) if n in special or extent != 1 else Index()
            for n, (index, extent) in enumerate(zip(indices, self.shape, strict=True))
        ]
        if (self.view or self.is_pattern) and not special:
            return Scalar(self.formula_at(exact), self.sources)
        indexing = {name: t for x in gathered.values() for name, t in x.sources.items()}
        if isinstance(self.body, Unary) and self.body.op == "tf32" and not self.is_stored:
            # A matrix instruction rounds its operands itself, so the rounding belongs in the product's own formula.
            whole = stage(self.shape, Scalar(self.body.children()[0], self.sources)).at(indices, fill, padded)
            return Scalar(Unary("tf32", whole.expr), whole.sources)
        if self.is_unpacking and not padded:
            return Scalar(self.formula_at(exact), {**self.sources, **indexing})
        source = self
        if self.view and (shown := self.whole_axes(special)) is not None:
            source, inner = self.sources[self.view.tensor], accesses(self.formula_at(exact))[0].indices
            exact = [exact[shown[n]] if n in shown else index for n, index in enumerate(inner)]
        read: Expr = Read(source.name, tuple(exact), source.dtype)
        if padded:
            read = operations.padded(source.declared(source.name), exact, typed(fill, source.dtype))
        return Scalar(read, {source.name: source} | indexing)

    def formula_at(self, indices: Sequence[Index]) -> Expr:
        assert self.body
        return substitute(self.body, {axis.name: index for axis, index in zip(self.axes, indices, strict=True)})

    def whole_axes(self, axes: Iterable[int]) -> dict[int, int] | None:
        """Maps axes of a view's source to the given axes of the view, if each of these shows one of those whole.

        For `x.transpose(1, 0)` and the axes `[0, 1]` that is `{1: 0, 0: 1}`. For an axis that is sliced it is `None`.
        """
        if not isinstance(read := self.view, Read):
            return None
        own, found = positions(self.axes), dict[int, int]()
        pairs = list(zip(read.indices, self.sources[read.tensor].shape, strict=True))
        for axis in axes:
            alike = [n for n, pair in enumerate(pairs) if pair == (own[axis], self.shape[axis]) and n not in found]
            if not alike or sum(self.axes[axis].name in variables(index) for index in read.indices) > 1:
                return None
            found[alike[-1]] = axis
        return found


@dataclass(frozen=True)
class Graph:
    """A model's inputs and outputs by the user's names, which may be any text. It holds all that the outputs read."""

    inputs: dict[str, Tensor]
    outputs: dict[str, Tensor]
    sizes: tuple[Size, ...] = ()  # the dimensions that vary, in the order in which a call gives them
    state: dict[str, str] = field(default_factory=dict)  # the input that each of some outputs feeds in the next call
    has_whole_operands: bool = False  # no kernel may be given an address inside a tensor, as on a GPU


Readers = dict[Tensor, dict[Tensor, None]]  # each tensor's readers, as an ordered set


def axes_of(shape: Sequence[int]) -> list[Axis]:
    return [Axis(f"i{position:02}", extent) for position, extent in enumerate(shape)]


def is_long(extent: int) -> bool:
    """Whether an axis needs a loop. One that varies does, even if it is never longer than 1."""
    return varies(extent) or extent > 1


def divisions(index: Index) -> int:
    """How many parts of the index are not linear in the loops. A stride that depends on sizes is linear."""
    count = 0
    for factor in (factor for atom, _ in index.terms for factor in factors_of(atom)):
        if not isinstance(factor, str) and not is_of_sizes(Index.of(factor)):
            count += max(sum(isinstance(node, Index) and not is_of_sizes(node) for node in walk(factor.value)), 1)
    return count


def row_major(rank: int) -> Shape:
    return tuple(range(rank))


def given(dtype: DType, shape: Sequence[int], data: Array | None = None, is_const: bool = False) -> Tensor:
    """An input, or with `data` a constant, which keeps that array without copying it."""
    return Tensor(dtype, tuple(shape), row_major(len(shape)), data=data, is_const=is_const)


def constant(values: Any, dtype: DType) -> Tensor:
    data = np.asarray(values, dtype.numpy_name)
    return given(dtype, data.shape, data)


def filled(shape: Sequence[int], value: float, dtype: DType) -> Tensor:
    """A constant whose elements are all the same. It holds only one of them. If its shape varies, it is a pattern."""
    if varies(*shape):
        return stage(shape, literal(value, dtype))
    return given(dtype, shape, np.broadcast_to(np.array(value, dtype.numpy_name), shape))


def define(
    dtype: DType,
    shape: Sequence[int],
    element: Callable[[list[Index]], Scalar],
    order: Shape | None = None,
) -> Tensor:
    """A stage: `define(x.dtype, x.shape[::-1], lambda i: x.at(i[::-1]))` is a transpose.

    A result that is computed, and not just read, is cast to `held_as(dtype)`. So narrow integers wrap at every stage,
    although the language does their arithmetic in 32 bits.
    """
    if not prod(shape):
        return filled(shape, 0, dtype) if varies(*shape) else constant(np.zeros(shape), dtype)
    value = element(positions(axes_of(shape)))
    if not (isinstance(value.expr, Read | Pad | Const) and value.expr.dtype is dtype):
        value = value.cast(held_as(dtype))
    return stage(shape, value, order)


def stage(shape: Sequence[int], value: Scalar, order: Shape | None = None, is_stored: bool = False) -> Tensor:
    """A stage of just the type that its formula has. The formula is in terms of `axes_of(shape)`."""
    facts = Facts().over(_loops(shape, value.expr))
    body = transform(value.expr, lambda node: _simplified(node, facts))
    sources = sources_in(body, value.sources)
    return Tensor(body.dtype, tuple(shape), order or row_major(len(shape)), body, sources, is_stored=is_stored)


def sources_in(body: Expr, known: Mapping[str, Any]) -> dict[str, Tensor]:
    return {read.tensor: known[read.tensor] for read in accesses(body)}


def held_as(dtype: DType) -> DType:
    """A 16-bit float that is computed stays in `f32` up to the model's outputs, so that `x * x` cannot overflow."""
    return DType.f32 if dtype.is_float and dtype.bits < 32 else dtype


def reachable(outputs: Iterable[Tensor]) -> tuple[list[Tensor], Readers]:
    """The stages that the outputs need, each after those that it reads, and the readers of every tensor."""
    readers: Readers = defaultdict(dict)
    seen = dict.fromkeys(outputs)
    pending = list(seen)
    while pending:
        reader = pending.pop()
        for source in reader.sources.values():
            readers[source][reader] = None
            if source not in seen:
                seen[source] = None
                pending.append(source)
    return sorted((t for t in seen if t.kind is not Kind.given), key=lambda tensor: tensor.serial), readers


def _loops(shape: Sequence[int], body: Expr | None) -> list[Axis]:
    reductions = [node for node in walk(body) if isinstance(node, Reduce)] if body else []
    return [*axes_of(shape), *(axis for node in reductions for axis in node.axes)]


def _simplified(node: Expr, facts: Facts) -> Expr:
    """Simplifies an index by the loops' ranges. That may decide a condition, and then the other branch goes."""
    match node:
        case Index():
            return simplify_index(node, facts)
        case Select(Const(truth), then, otherwise):
            return then if truth else otherwise
        case Binary("and" | "or" as op, a, b):
            return operations.logical(op, a, b)
    return fold(node)


def _as_index(position: Position, extent: int) -> Index:
    """A position that comes from data is clamped into the axis, as in a definition."""
    return (
        position
        if isinstance(position, Index)
        else operations.clamped(typed(position.expr, DType.i64), 0, larger(extent - 1, 0))
    )
