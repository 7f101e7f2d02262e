"""Scatters at known indices, which is how exporters write `y[..., 1:3] = …`. Each element looks up its updates."""

from collections.abc import Callable
from functools import reduce
from math import prod
from operator import and_

import numpy as np

from compiler.graph.layouts import inherited_order
from compiler.graph.limits import require_table
from compiler.graph.operators.extents import agreed
from compiler.graph.operators.gathers import linear_indices, require_inside
from compiler.graph.operators.views import quotient, remainder, reshape
from compiler.graph.tensors import Shape, Tensor, constant, define
from compiler.ir.dtypes import DType
from compiler.ir.expr import Index, Reducer, variables
from compiler.ir.sizes import NeedsFixedSize, extent_of, varies
from compiler.network import Array
from compiler.scalars import Scalar, identity, merged, positions, reduction, where

Lookup = Callable[[list[Index]], tuple[Scalar, Scalar]]  # whether an element is updated, and with what


def scatter_slices(x: Tensor, indices: Array, updates: Tensor, reducer: Reducer | None = None) -> Tensor:
    """The inverse of `gather_slices`. A reducer merges updates into `x`; without one, the last update replaces it."""
    if not updates.size:
        return x
    return _scattered(x, indices.reshape(-1, indices.shape[-1]).T.astype(np.int64), updates, reducer)


def scatter_block(x: Tensor, indices: Tensor, updates: Tensor, reducer: Reducer | None = None) -> Tensor | None:
    """As `scatter_slices`, for indices or axes that vary. It gives `None` unless the indices stand for a slice."""
    outer, depth = indices.axes[:-1], indices.shape[-1]
    for pair in zip(updates.shape, (*indices.shape[:-1], *x.shape[depth:]), strict=True):
        agreed(*pair, "the axes of its updates and of their places")
    forms = [linear_indices(indices, x.shape[n], [*positions(outer), Index.of(n)]) for n in range(depth)]
    targets = [form for form in forms if form is not None]
    moving = sorted(name for form in targets for name in variables(form))
    if len(targets) < depth or moving != [axis.name for axis in outer if axis.extent != 1]:
        return None
    if any(len(variables(form)) > 1 or form.coefficient(name) < 0 for form in targets for name in moving):
        return None

    def lookup(i: list[Index]) -> tuple[Scalar, Scalar]:
        tests, at = [], dict.fromkeys(outer, Index())
        for form, k in zip(targets, i, strict=False):
            axis = next((axis for axis in outer if form.coefficient(axis.name)), None)
            step, length = (form.coefficient(axis.name), axis.extent) if axis else (1, 1)
            offset = k - extent_of(form.without(axis.name) if axis else form)
            tests += [Scalar(offset) >= 0, Scalar(offset) < length * step, Scalar(remainder(offset, step)).equals(0)]
            at |= {axis: quotient(offset, step)} if axis else {}
        return reduce(and_, tests), updates.at([*at.values(), *i[depth:]])

    return _updated(x, lookup, reducer)


def scatter_elements(x: Tensor, indices: Array, updates: Tensor, axis: int, reducer: Reducer | None = None) -> Tensor:
    """The inverse of `gather_elements`."""
    if not updates.size:
        return x
    require_table(indices.size * x.rank)
    targets = np.indices(indices.shape).reshape(x.rank, -1)
    targets[axis] = indices.reshape(-1)
    return _scattered(x, targets, updates, reducer)


def _scattered(x: Tensor, targets: Array, updates: Tensor, reducer: Reducer | None) -> Tensor:
    """`targets[axis, n]` is where update `n` goes along each of the first axes."""
    for along, extent in zip(targets, x.shape, strict=False):
        require_inside(along, extent)
        if not varies(extent):
            along %= extent
        elif (along < 0).any():
            raise NeedsFixedSize(f"its indices count from the end of an axis of {extent}, and are not a slice")
    updates = reshape(updates, (targets.shape[1], *x.shape[len(targets) :]))
    lookup = _by_arithmetic(targets, updates) or _by_table(targets, updates, x.shape[: len(targets)], reducer)
    return _updated(x, lookup, reducer)


def _updated(x: Tensor, lookup: Lookup, reducer: Reducer | None) -> Tensor:
    def element(i: list[Index]) -> Scalar:
        is_updated, update = lookup(i)
        return where(is_updated, merged(reducer, x.at(i), update) if reducer else update, x.at(i))

    return define(x.dtype, x.shape, element, inherited_order([x], x.shape))


def _by_arithmetic(targets: Array, updates: Tensor) -> Lookup | None:
    """If the targets are a slice, evenly spaced along each axis and in order, finding an update needs no table."""
    used = [np.unique(along).tolist() for along in targets]
    slices = [range(places[0], places[-1] + 1, (places[:2][-1] - places[0]) or 1) for places in used]
    lengths = [len(each) for each in slices]
    if prod(lengths) != targets.shape[1]:
        return None
    if not np.array_equal(targets, np.reshape(np.meshgrid(*slices, indexing="ij"), targets.shape)):
        return None
    block = reshape(updates, (*lengths, *updates.shape[1:]))

    def lookup(i: list[Index]) -> tuple[Scalar, Scalar]:
        pairs = list(zip(slices, i, strict=False))
        tests = [(Scalar(k) >= each.start) & (Scalar(k) < each.stop) for each, k in pairs]
        tests += [Scalar(remainder(k - each.start, each.step)).equals(0) for each, k in pairs if each.step > 1]
        update = block.at([*(quotient(k - each.start, each.step) for each, k in pairs), *i[len(slices) :]])
        return reduce(and_, tests), update

    return lookup


def _by_table(targets: Array, updates: Tensor, shape: Shape, reducer: Reducer | None) -> Lookup:
    """A constant table has a row for each element, which lists its updates and is filled up with -1."""
    if varies(*shape):
        raise NeedsFixedSize(f"its indices are not a slice, and the axes that they index, {shape}, vary")
    flat = np.ravel_multi_index(tuple(targets), shape)
    order = np.argsort(flat, kind="stable")
    repeats = np.arange(len(flat)) - np.searchsorted(flat[order], flat[order]) if reducer else np.zeros_like(flat)
    width = int(repeats.max()) + 1
    require_table(prod(shape) * width)
    rows = np.full((prod(shape), width), -1, np.int32)
    rows[flat[order], repeats] = order
    table = constant(rows.reshape(*shape, width), DType.i32)

    def lookup(i: list[Index]) -> tuple[Scalar, Scalar]:
        outer, inner = i[: len(shape)], i[len(shape) :]
        first = table.at([*outer, Index()])
        if not reducer or width == 1:
            return first >= 0, updates.at([first, *inner])

        def term(r: list[Index]) -> Scalar:
            row = table.at([*outer, *r])
            return where(row >= 0, updates.at([row, *inner]), identity(reducer, updates.dtype))

        return first >= 0, reduction(reducer, [width], term)

    return lookup
