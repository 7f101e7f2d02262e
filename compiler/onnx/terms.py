"""The graph that nodes are translated into: tensors, each with a formula for one of its elements.

A tensor that only moves data is a *view*. Reading one reads its source instead, so transposes, reshapes and slices cost
nothing. Indices are always logical; a tensor's `order` alone says how it lies in memory.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from enum import Enum, auto
from itertools import count
from math import isfinite, prod
from typing import Any

import numpy as np
from numpy.typing import NDArray

from compiler.ir.dtypes import DType
from compiler.ir.expr import Axis, Index, substitute, variables
from compiler.ir.facts import Facts
from compiler.simplify import simplify_index

Array = NDArray[Any]
Shape = tuple[int, ...]

_serials = count()
_MOST_DIVISIONS = 24  # in a view's indices, which can double with each reshape. One with more is stored.


class Kind(Enum):
    given = auto()  # an input or a constant
    view = auto()
    pointwise = auto()
    reduction = auto()  # that reads each element once
    product = auto()  # a reduction that reads elements many times: a matrix product, or a sliding window
    extern = auto()  # an extern function of one tensor, which is whole and row-major


@dataclass(frozen=True)
class Formula:
    """Text in the definition language, with `{0}`, `{1}`… for its parts."""

    template: str
    parts: tuple[Term, ...] = ()


@dataclass(frozen=True)
class Load:
    tensor: Tensor
    indices: tuple[Term, ...]
    fill: Term | None = None


@dataclass(frozen=True)
class Fold:
    reducer: str
    axes: tuple[Axis, ...]
    body: Term


Term = Index | Formula | Load | Fold


@dataclass(eq=False, repr=False)
class Tensor:
    dtype: DType
    shape: Shape
    order: Shape  # its axes in memory, outermost first
    kind: Kind = Kind.given
    body: Term | None = None
    data: Array | None = None
    origins: list[str] = field(default_factory=list)  # the operators that it stands for
    serial: int = field(default_factory=_serials.__next__)  # greater than that of all that it reads

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return prod(self.shape)

    @property
    def axes(self) -> list[Axis]:
        return [Axis(axis_name(n), extent) for n, extent in enumerate(self.shape)]

    @property
    def facts(self) -> Facts:
        folded = [axis for term in walk(self.body) if isinstance(term, Fold) for axis in term.axes]
        return Facts().over([*self.axes, *folded])

    def at(self, indices: Sequence[Term], fill: Term | None = None, padded: Collection[int] = ()) -> Term:
        """One element. Indices broadcast as in NumPy, but along the `padded` axes they may fall outside, to `fill`."""
        indices, fill = indices[len(indices) - self.rank :], fill if padded else None
        if self.data is not None and self.size == 1 and not fill:
            return literal(self.data.item(), self.dtype)
        indices = [Index() if self.shape[n] == 1 and n not in padded else index for n, index in enumerate(indices)]
        if self.kind is Kind.view:
            special = [n for n, index in enumerate(indices) if n in padded or not isinstance(index, Index)]
            source = self.formula_at(indices)
            if not special:
                return source
            if isinstance(source, Load) and (passed := self.shown_axes(special)) is not None:
                return Load(
                    source.tensor,
                    tuple(indices[passed[n]] if n in passed else i for n, i in enumerate(source.indices)),
                    fill,
                )
        return Load(self, tuple(indices), fill)

    def formula_at(self, indices: Sequence[Term]) -> Term:
        assert self.body
        values = {axis_name(n): index for n, index in enumerate(indices) if isinstance(index, Index)}
        return rewrite(self.body, lambda term: _substituted(term, values))

    def shown_axes(self, axes: Sequence[int]) -> dict[int, int] | None:
        """If this is a view in which each of the axes is a whole axis of the source: its own, by the source's."""
        source, own, found = self.body, points(self.axes), dict[int, int]()
        if self.kind is not Kind.view or not isinstance(source, Load) or source.fill:
            return None
        mentions = [name for term in walk(source) if isinstance(term, Index) for name in variables(term)]
        for axis in axes:
            pairs = enumerate(zip(source.indices, source.tensor.shape, strict=True))
            alike = [n for n, pair in pairs if pair == (own[axis], self.shape[axis]) and n not in found]
            if not alike or mentions.count(axis_name(axis)) > 1:
                return None
            found[alike[-1]] = axis
        return found


Readers = dict[Tensor, list[Tensor]]


def axis_name(position: int) -> str:
    return f"axis {position:02}"


def points(axes: Sequence[Axis]) -> list[Index]:
    return [Index() if axis.extent == 1 else Index.of(axis.name) for axis in axes]


def given(dtype: DType, shape: Shape, data: Array | None = None) -> Tensor:
    return Tensor(dtype, shape, tuple(range(len(shape))), data=data)


def constant(values: Any, dtype: DType) -> Tensor:
    data = np.asarray(values, dtype.numpy_name)
    return given(dtype, data.shape, data)


def define(
    kind: Kind, dtype: DType, shape: Sequence[int], element: Callable[[list[Index]], Term], order: Shape | None = None
) -> Tensor:
    if not prod(shape):
        return constant(np.zeros(shape), dtype)
    tensor = Tensor(dtype, tuple(shape), order or tuple(range(len(shape))), kind)
    body = element(points(tensor.axes))
    if isinstance(body, Load):
        tensor.dtype = body.tensor.dtype
    elif dtype.bits < 32 and dtype is not DType.bool:
        tensor.dtype = held_as(dtype)
        if kind is not Kind.extern:
            body = cast(body, tensor.dtype)  # the language widens narrow integers, and ONNX does not
    tensor.body, tensor.serial = body, next(_serials)
    facts = tensor.facts
    tensor.body = rewrite(body, lambda term: simplify_index(term, facts) if isinstance(term, Index) else term)
    if kind is Kind.view and not (isinstance(tensor.body, Load) and _divisions(tensor.body) <= _MOST_DIVISIONS):
        tensor.kind = Kind.pointwise
    return tensor


def held_as(dtype: DType) -> DType:
    """A 16-bit float that is computed stays in `f32` up to the model's outputs, so that `x * x` cannot overflow."""
    return DType.f32 if dtype.is_float and dtype.bits < 32 else dtype


def formula(template: str, *parts: Term | float) -> Formula:
    """Numbers are literals that take the type of what they meet."""
    return Formula(template, tuple(part if isinstance(part, Term) else Formula(_number(part)) for part in parts))


def cast(term: Term, dtype: DType) -> Formula:
    return formula(f"{dtype.name}({{0}})", term)


def literal(value: float, dtype: DType) -> Term:
    if dtype is DType.bool:
        return Formula(str(bool(value)))
    if dtype is DType.f32:
        return Formula(_number(float(str(np.float32(value)))))  # the shortest spelling that rounds to it
    return cast(Formula(_number(value)), dtype)


def fold(reducer: str, extents: Sequence[int], term: Callable[[list[Index]], Term]) -> Term:
    axes = [Axis(f"fold {next(_serials):012}", extent) for extent in extents]
    body, looped = term(points(axes)), tuple(axis for axis in axes if axis.extent != 1)
    if looped:
        return Fold(reducer, looped, body)
    return literal(0, DType.i64) if reducer.startswith("arg") else body


def children(term: Term) -> tuple[Term, ...]:
    match term:
        case Formula(_, parts) | Load(_, parts):
            return parts
        case Fold(_, _, body):
            return (body,)
    return ()


def walk(term: Term | None) -> Iterator[Term]:
    if term is not None:
        yield term
        for child in children(term):
            yield from walk(child)


def loads(term: Term | None) -> list[Load]:
    return [part for part in walk(term) if isinstance(part, Load)]


def sources(stage: Tensor) -> list[Tensor]:
    return list(dict.fromkeys(load.tensor for load in loads(stage.body)))


def reachable(outputs: list[Tensor]) -> tuple[list[Tensor], Readers]:
    """The stages that the outputs need, each after those that it reads, and the readers of every tensor."""
    readers: Readers = defaultdict(list)
    pending, seen = list(outputs), set(outputs)
    while pending:
        stage = pending.pop()
        for source in sources(stage):
            readers[source].append(stage)
            pending += [source] * (source not in seen)
            seen.add(source)
    return sorted((tensor for tensor in seen if tensor.body is not None), key=lambda tensor: tensor.serial), readers


def rewrite(term: Term, change: Callable[[Term], Term]) -> Term:
    """From the leaves up."""
    parts = tuple(rewrite(child, change) for child in children(term))
    match term:
        case Formula():
            term = replace(term, parts=parts)
        case Load():
            term = replace(term, indices=parts)
        case Fold():
            term = replace(term, body=parts[0])
    return change(term)


def _divisions(load: Load) -> int:
    return sum(index.key.count(")") for index in load.indices if isinstance(index, Index))


def _substituted(term: Term, values: Mapping[str, Index]) -> Term:
    return Index.of(substitute(term, values)) if isinstance(term, Index) else term


def _number(value: float) -> str:
    return repr(value) if isfinite(value) else "inf" if value > 0 else "-inf" if value < 0 else "inf - inf"
