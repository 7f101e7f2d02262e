"""Goes through a description's nodes, and calls the translator of each."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from compiler.aten.table import TRANSLATORS, Result, Unsupported
from compiler.errors import ModelError
from compiler.frontend import numbers, varying_numbers
from compiler.frontend.limits import RANK
from compiler.frontend.syntax import Refusal
from compiler.frontend.varying_numbers import Number
from compiler.graph import Graph, Tensor, given
from compiler.graph.layouts import order_of
from compiler.graph.operators.elementwise import as_output
from compiler.graph.operators.views import transpose
from compiler.graph.tensors import Shape, held_as, row_major
from compiler.ir.dtypes import DType
from compiler.ir.sizes import Formula, NeedsFixedSize
from compiler.network import extent_from, sizes_from

Description = Mapping[str, Any]

_WORDY = re.compile(r"^_?(native_|prims\.|scaled_dot_product_flash_)?|_for_cpu|_with_indices|\..*")  # in a stage's name
# Operators raise these for arguments that they cannot take.
_REFUSALS = Unsupported, NeedsFixedSize, ModelError, Refusal, ValueError


def untranslatable(description: Description) -> dict[str, str]:
    """The reason for each node that cannot be translated, by its name."""
    translation, reasons = _Translation(description), {}
    for node in description["nodes"]:
        try:
            translation.add(node)
        except _REFUSALS as cause:
            reasons[node["name"]] = str(cause)
            translation.values[node["name"]] = [each and given(*translation.result(each)) for each in node["results"]]
    return reasons


def translate(description: Description) -> tuple[Graph, list[Shape]]:
    """Also gives the order in which each output's axes lie in memory. Raises `ModelError`."""
    translation, outputs, orders = _Translation(description), {}, []
    for node in description["nodes"]:
        try:
            translation.add(node)
        except _REFUSALS as cause:
            raise ModelError(f"{node['op']}: {cause}") from None
    for position, output in enumerate(description["outputs"]):
        tensor = translation.argument(output["value"])
        orders.append(order_of(tensor) if output["order"] is None else tuple(output["order"]))
        outputs[f"output{position}"] = as_output(_permuted(tensor, orders[-1]), DType(output["dtype"]))
    return Graph(translation.inputs, outputs, translation.sizes), orders


class _Translation:
    def __init__(self, description: Description) -> None:
        self.sizes = sizes_from(description["sizes"])
        self.inputs: dict[str, Tensor] = {}
        self.values: dict[str, Sequence[Tensor | None]] = {}
        for position, entry in enumerate(description["inputs"]):
            (dtype, shape), order = self.result(entry), entry["order"]
            memory = given(dtype, [shape[axis] for axis in order], is_const=entry["const"])
            self.inputs[f"input{position}"] = memory
            self.values[entry["name"]] = [_permuted(memory, np.argsort(order).tolist())]

    def result(self, entry: Mapping[str, Any]) -> Result:
        return Result(DType(entry["dtype"]), tuple(extent_from(each, self.sizes) for each in entry["shape"]))

    def argument(self, written: Any) -> Any:
        match written:
            case {"tensor": name, "result": position}:
                return self.values[name][position]
            case {"size": formula}:
                return self._number(formula)
            case list():
                return list(map(self.argument, written))
        return written

    def _number(self, formula: Formula) -> Number:
        match formula:
            case [str(op), a, b]:
                x, y = self._number(a), self._number(b)
                return (varying_numbers if varying_numbers.is_varying(x, y) else numbers).binary(op, x, y)  # type: ignore[no-any-return]
        return formula if isinstance(formula, float) else extent_from(formula, self.sizes)

    def add(self, node: Mapping[str, Any]) -> None:
        if node["op"] not in TRANSLATORS:
            raise Unsupported("there is no translation for it")
        declared = [each and self.result(each) for each in node["results"]]
        if any(each and len(each.shape) > RANK for each in declared):
            raise Unsupported(f"its result has more than {RANK} axes")
        newest = given(DType.bool, ()).serial
        made = TRANSLATORS[node["op"]](next(filter(None, declared)), *map(self.argument, node["arguments"]))
        tensors = [made] if isinstance(made, Tensor) else list(made)
        for tensor, wanted in zip(tensors, declared, strict=True):
            if wanted and not (
                tensor and (held_as(tensor.dtype), tensor.shape) == (held_as(wanted.dtype), wanted.shape)
            ):
                raise Unsupported(f"its result would not be {wanted.dtype.value}{list(wanted.shape)}")
        _name_after(_WORDY.sub("", node["op"]), [*filter(None, tensors)], newest)
        self.values[node["name"]] = tensors


def _permuted(x: Tensor, axes: Sequence[int]) -> Tensor:
    return x if tuple(axes) == row_major(x.rank) else transpose(x, axes)


def _name_after(operator: str, pending: list[Tensor], newest: float) -> None:
    """The stages that a node made, which are those after `newest`, give their kernel its name."""
    while pending:
        if (tensor := pending.pop()).serial > newest and operator not in tensor.origins:
            tensor.origins.append(operator)
            pending += tensor.sources.values()
