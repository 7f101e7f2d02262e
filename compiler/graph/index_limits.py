"""Finds which elements of a model's inputs are used as indices, and the length of the axis that each one indexes.

A kernel clamps an index into its table, which would turn a wrong token id into a plausible answer. So a bundle checks
such inputs before it runs. To find them, each element of an input gets a number, and the numbers are sent through the
stages that only move data. Any element that does not come straight from an input has the number 0.
Sizes that vary are at their greatest for this.
"""

from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from compiler.graph.folding import folded
from compiler.graph.limits import Budget
from compiler.graph.tensors import Graph, Tensor, constant, reachable, stage
from compiler.ir.dtypes import DType
from compiler.ir.expr import ZERO, Cast, Compare, Expr, Index, Pad, Read, Select, accesses, variables
from compiler.ir.sizes import capacities, capacity, larger, value_at, varies
from compiler.narrowing import with_sizes
from compiler.network import Array
from compiler.printer import unclamped
from compiler.scalars import Scalar

_INDEX_TYPES = (DType.i32, DType.i64)
_UNCHECKED_TYPES = (DType.bool, DType.f16, DType.bf16)
_UNLIMITED = np.iinfo(np.int64).max


def index_limits(graph: Graph) -> tuple[Any, ...]:
    """For each input, `None` or nested lists that broadcast to its shape: each element's limit, or 0 if it has none."""
    stages = reachable(graph.outputs.values())[0]
    lookups = [lookup for each in stages for lookup in _lookups(each)]
    numbers = _numbers(graph, stages, [indices for indices, _ in lookups])
    limits = np.full(1 + sum(t.capacity for t in graph.inputs.values() if t.name in numbers), _UNLIMITED)
    for indices, extent in lookups:
        if indices.name in numbers:
            np.minimum.at(limits, np.ravel(np.asarray(numbers[indices.name].data)), capacity(extent))
    limits[limits == _UNLIMITED] = 0
    extents = {capacity(extent): extent for _, extent in lookups}
    found = {
        t: _compact(limits[numbers[t.name].data], t.shape, extents) for t in graph.inputs.values() if t.name in numbers
    }
    return tuple(map(found.get, graph.inputs.values()))


def _numbers(graph: Graph, stages: list[Tensor], indices: list[Tensor]) -> dict[str, Tensor]:
    """A constant of element numbers for each tensor on the way from an input to the indices, by that tensor's name."""
    traced, moving = set(indices), []
    for each in reversed(stages + indices):
        if each in traced and each.body:
            moved = [each.sources[read.tensor] for read in _moved(each.body, each)]
            traced.update(moved)
            moving.append((each, each.body, moved))

    greatest = {size.name: size.high for size in graph.sizes}
    values, at_greatest = {name: Index.of(n) for name, n in greatest.items()}, partial(value_at, values=greatest)
    numbers, count, budget = dict[str, Tensor](), 1, Budget()
    for tensor in graph.inputs.values():
        if tensor in traced and tensor.dtype not in _UNCHECKED_TYPES and not tensor.is_const:
            budget.spend(2 * tensor.capacity * DType.i64.bytes)  # the numbers, and their limits
            numbers[tensor.name] = constant(
                count + np.arange(tensor.capacity).reshape(capacities(tensor.shape)), DType.i64
            )
            count += tensor.capacity
    for each, body, moved in reversed(moving):
        if numbered := [numbers[source.name] for source in moved if source.name in numbers]:
            formula = with_sizes(_numbered(body, each, numbers), values, at_greatest)
            value = Scalar(formula, {**each.sources, **{t.name: t for t in numbered}})
            [numbers[each.name]] = folded([stage([*map(at_greatest, each.shape)], value)], budget)
    return numbers


def _lookups(reader: Tensor) -> Iterator[tuple[Tensor, int]]:
    """For each gather in the stage: a tensor of its indices, and the length of the axis that they index."""
    for read, _ in reader.reads():
        for index, extent in zip(read.indices, reader.sources[read.tensor].shape, strict=True):
            match unclamped(index, 0, larger(extent - 1, 0)):
                # `position if position >= 0 else position + extent`, which `operators.gathers` writes.
                case Select(Compare("<", position)) | Cast(Select(Compare("<", position))):
                    used = variables(position)
                    shape = [axis.extent if axis.name in used else 1 for axis in reader.axes]
                    yield stage(shape, Scalar(position, reader.sources)), extent


def _parts(expr: Expr, owner: Tensor) -> tuple[Expr, ...] | None:
    """The operands that the node passes on unchanged, if it chooses among them without looking at an input."""

    def is_fixed(*choosers: Expr) -> bool:
        return all(owner.sources[read.tensor].data is not None for part in choosers for read in accesses(part))

    match expr:
        case Read(_, indices) | Pad(_, indices) if is_fixed(*indices):
            return ()
        case Cast(value, dtype) if dtype in _INDEX_TYPES:
            return (value,)
        case Select(condition, then, otherwise) if is_fixed(condition):
            return then, otherwise
    return None


def _moved(expr: Expr, owner: Tensor) -> list[Read | Pad]:
    """The reads whose values reach the result unchanged."""
    parts = _parts(expr, owner)
    if parts is not None and isinstance(expr, Read | Pad):
        return [expr]
    return [read for part in parts or () for read in _moved(part, owner)]


def _numbered(expr: Expr, owner: Tensor, numbers: Mapping[str, Tensor]) -> Expr:
    """The formula that moves the elements' numbers as `expr` moves their values."""
    if (parts := _parts(expr, owner)) is not None:
        inner = [_numbered(part, owner, numbers) for part in parts]
        match expr:
            case Read(name, indices) if name in numbers:
                return Read(numbers[name].name, indices, DType.i64)
            case Pad(name, indices, _, shape) if name in numbers:
                return Pad(numbers[name].name, indices, DType.i64, shape, ZERO)
            case Cast():
                return inner[0]
            case Select(condition):
                return Select(condition, *inner)
    return ZERO


def _compact(limits: Array, shape: Sequence[int], extents: Mapping[int, int]) -> Any:
    """Keeps one element of each axis along which the limits are all alike. `extents` has each limit by its capacity.

    Along an axis whose length varies, there is a limit only if every element has one.
    """
    for axis in (axis for axis, extent in enumerate(shape) if varies(extent)):
        limits = limits.max(axis, keepdims=True) * limits.all(axis, keepdims=True)
    if not limits.any():
        return None
    for axis in range(limits.ndim):
        if (limits == (first := limits.take([0], axis))).all():
            limits = first

    def written(part: Any) -> Any:
        return list(map(written, part)) if isinstance(part, list) else extents.get(part, 0)

    return written(limits.item() if limits.size == 1 else limits.tolist())
