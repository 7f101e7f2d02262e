"""Scatters at indices that come from data. Each is a guarded reduction, which the compiler runs as indexed updates."""

from collections.abc import Callable, Sequence
from functools import reduce
from math import prod
from operator import and_

from compiler.graph.operators.views import replaced
from compiler.graph.tensors import Position, Tensor, define
from compiler.ir.dtypes import DType
from compiler.ir.expr import Index, Reducer, flattened
from compiler.ir.facts import Facts
from compiler.ir.reducers import MAX
from compiler.scalars import Scalar, identity, literal, merged, reduction, where

# Given an element of the result and the number of an update: whether that update is for it, and where its value is.
Lookup = Callable[[list[Index], list[Index]], tuple[Scalar, Sequence[Position]]]


def scatter_along(x: Tensor, indices: Tensor, values: Tensor, axis: int, reducer: Reducer | None) -> Tensor:
    """The inverse of `gather_elements`."""

    def lookup(i: list[Index], n: list[Index]) -> tuple[Scalar, Sequence[Position]]:
        at, pairs = replaced(i, axis, n[0]), enumerate(zip(i, indices.shape, strict=True))
        short = [Scalar(k) < own for other, (k, own) in pairs if other != axis and own != x.shape[other]]
        return reduce(and_, [*short, is_at(indices.at(at), i[axis], x.shape[axis])]), at

    return scattered(x, values, indices.shape[axis : axis + 1], lookup, reducer) if indices.size else x


def scatter_rows(x: Tensor, indices: Tensor, values: Tensor, reducer: Reducer | None) -> Tensor:
    """The inverse of `gather_slices`."""
    *updates, depth = indices.shape

    def lookup(i: list[Index], n: list[Index]) -> tuple[Scalar, Sequence[Position]]:
        tests = (is_at(indices.at([*n, Index.of(axis)]), i[axis], x.shape[axis]) for axis in range(depth))
        return reduce(and_, tests, literal(True, DType.bool)), [*n, *i[depth:]]

    return scattered(x, values, updates, lookup, reducer)


def is_at(index: Scalar, position: Index, extent: int) -> Scalar:
    return where(index < 0, index + extent, index).equals(Scalar(position))


def scattered(x: Tensor, values: Tensor, updates: Sequence[int], lookup: Lookup, reducer: Reducer | None) -> Tensor:
    """`updates` is the shape over which they are numbered. Without a reducer, the last update of an element stands."""

    def chosen(i: list[Index], n: list[Index], otherwise: Scalar | float) -> Scalar:
        is_own, at = lookup(i, n)
        return where(is_own, values.at(at), otherwise)

    if not prod(updates):
        return x
    if reducer:

        def total(i: list[Index]) -> Scalar:
            return reduction(reducer, updates, lambda n: chosen(i, n, identity(reducer, values.dtype)))

        return define(x.dtype, x.shape, lambda i: merged(reducer, x.at(i), total(i)))
    if prod(updates) == 1:
        return define(x.dtype, x.shape, lambda i: chosen(i, [Index()] * len(updates), x.at(i)))

    def last(i: list[Index]) -> Scalar:
        return reduction(MAX, updates, lambda n: where(lookup(i, n)[0], Scalar(flattened(n, updates)), -1))

    numbers = define(DType.i64, x.shape, last)

    def element(i: list[Index]) -> Scalar:
        markers, number = [Index.of(f"update{n}") for n in range(len(updates))], numbers.at(i)
        digits = {marker: number // prod(updates[n + 1 :]) % updates[n] for n, marker in enumerate(markers)}
        at = [digits.get(k, k) if isinstance(k, Index) else k for k in lookup(i, markers)[1]]
        short = [n for n, pair in enumerate(zip(at[::-1], values.shape[::-1], strict=False), 1) if _may_pass(*pair, x)]
        return where(number >= 0, values.at(at, 0, [values.rank - n for n in short]), x.at(i))

    return define(x.dtype, x.shape, element)


def _may_pass(position: Position, extent: int, x: Tensor) -> bool:
    """Whether a position along one of the axes of `x` can lie past the end of a shorter axis of the updates."""
    return isinstance(position, Index) and extent != 1 and not Facts().over(x.axes).is_inside(position, extent)
