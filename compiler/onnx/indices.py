"""Which elements of a model's inputs are used as indices, and into how many rows.

A kernel clamps an index into its table, which would turn a wrong token id into a plausible answer. So the bundle
checks such inputs before it runs. They are found by numbering the inputs' elements, and sending the numbers through
the nodes that only move data.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from math import prod
from typing import Any

import numpy as np
from onnx import NodeProto, TensorProto

from compiler.onnx.terms import Array
from compiler.onnx.values import Step, Value

MOVING = {"Concat", "Expand", "Flatten", "Gather", "Identity", "Reshape", "Slice", "Split", "Squeeze", "Tile"}
MOVING |= {"GatherElements", "GatherND", "Transpose", "Unsqueeze"}
_INDEX_TYPES = (TensorProto.INT32, TensorProto.INT64)
_UNCHECKED_TYPES = (TensorProto.BOOL, TensorProto.FLOAT16, TensorProto.BFLOAT16)
_UNLIMITED = np.iinfo(np.int64).max

Fold = Callable[[NodeProto, dict[str, Value]], None]  # adds the node's outputs to the values


def index_limits(inputs: Mapping[str, Value], steps: Sequence[Step], fold: Fold) -> tuple[Any, ...]:
    """For each input `None`, or nested lists that broadcast to its shape: each element's limit, or 0 if it has none."""
    lookups = list(_lookups(steps))
    traced = {indices for indices, _ in lookups}
    for step in reversed(steps):
        if not traced.isdisjoint(step.results):
            traced.update(_moved(step))

    numbers: dict[Value, Array] = {}
    count = 1  # 0 stands for an element that comes from elsewhere
    for value in inputs.values():
        if value in traced and value.element_type not in _UNCHECKED_TYPES:
            numbers[value] = np.arange(count, count := count + prod(_shape(value))).reshape(_shape(value))
    for step in steps:
        if not traced.isdisjoint(step.results) and any(value in numbers for value in _moved(step)):
            numbers |= _after(step, numbers, fold)

    limits = np.full(count, _UNLIMITED)
    for indices, sizes in lookups:
        if indices in numbers:
            np.minimum.at(limits, numbers[indices].reshape(-1), np.resize(sizes, numbers[indices].size))
    limits[limits == _UNLIMITED] = 0
    return tuple(_compact(limits[numbers[value]]) if value in numbers else None for value in inputs.values())


def _lookups(steps: Sequence[Step]) -> Iterator[tuple[Value, Array]]:
    """Each tensor of indices, with the lengths of the axes that it indexes."""
    for step in steps:
        if step.node.op_type.startswith("Gather"):
            table, indices = step.operands
            assert table and indices
            axis = next((a.i for a in step.node.attribute if a.name in ("axis", "batch_dims")), 0)
            is_tuples = step.node.op_type == "GatherND"
            yield indices, np.array(_shape(table)[axis:][: _shape(indices)[-1]] if is_tuples else _shape(table)[axis])


def _moved(step: Step) -> list[Value]:
    """The operands whose elements reach the results unchanged."""
    op, operands = step.node.op_type, [operand for operand in step.operands if operand]
    if op == "Concat":
        return operands
    if op in ("Cast", "CastLike"):
        return operands[:1] if step.results[0].element_type in _INDEX_TYPES else []
    return operands[:1] if op in MOVING and all(other.data is not None for other in operands[1:]) else []


def _after(step: Step, numbers: dict[Value, Array], fold: Fold) -> dict[Value, Array]:
    moved = [numbers.get(value, np.zeros(_shape(value), np.int64)) for value in _moved(step)]
    if step.node.op_type.startswith("Cast"):
        return {step.results[0]: moved[0]}
    values = {name: value for name, value in zip(step.node.input, step.operands, strict=True) if value}
    values |= zip(step.node.input, map(Value.of, moved), strict=False)
    fold(step.node, values)
    return {old: values[name].declared_data() for name, old in zip(step.node.output, step.results, strict=True) if name}


def _shape(value: Value) -> tuple[int, ...]:
    return value.shape or ()


def _compact(limits: Array) -> Any:
    if not limits.any():
        return None
    for axis in range(limits.ndim):
        if (limits == (first := limits.take([0], axis))).all():
            limits = first
    return limits.item() if limits.size == 1 else limits.tolist()
