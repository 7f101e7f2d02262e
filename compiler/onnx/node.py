"""A node as its translator sees it, and the table of translators."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from onnx import TensorProto

from compiler.ir.dtypes import DType
from compiler.onnx.terms import Array, Shape, Tensor

_ELEMENT_TYPES = {"FLOAT16": "f16", "BFLOAT16": "bf16", "FLOAT": "f32", "DOUBLE": "f64", "BOOL": "bool", "UINT8": "u8"}
_ELEMENT_TYPES |= {f"INT{bits}": f"i{bits}" for bits in (8, 16, 32, 64)}


class Unsupported(Exception):
    """Valid ONNX that has no translation. The message says what about the node is the cause."""


@dataclass(frozen=True)
class Node:
    op: str
    opset: int
    inputs: list[Tensor | None]
    attributes: dict[str, Any]  # with their defaults
    wanted: list[bool]  # which outputs are named
    inferred: list[Shape | None]  # their shapes, by ONNX's own inference
    element_type: int  # of the first, likewise

    def __getitem__(self, position: int) -> Tensor:
        tensor = self.inputs[position]
        assert tensor, "ONNX's checker requires it"
        return tensor

    @property
    def shape(self) -> Shape:
        if self.inferred[0] is None:
            raise Unsupported("the shape of its result depends on data")
        return self.inferred[0]

    def optional(self, position: int) -> Tensor | None:
        return self.inputs[position] if position < len(self.inputs) else None

    def known(self, position: int) -> Array | None:
        """An optional input that has to be a constant."""
        tensor = self.optional(position)
        if tensor and tensor.data is None:
            raise Unsupported(f"its input {position + 1} is not a constant")
        return tensor.data if tensor else None

    def integers(self, position: int, attribute: str = "") -> list[int] | None:
        """Later opsets have as an input what earlier ones have as an attribute."""
        values = self.known(position)
        return self.attributes.get(attribute) if values is None else [int(value) for value in values.flat]

    def axis(self, rank: int | None = None) -> int:
        return normalised([self.attributes["axis"]], rank or self[0].rank)[0]

    def require(self, attribute: str, *values: object) -> None:
        if (value := self.attributes.get(attribute, values[0])) not in values:
            raise Unsupported(f"{attribute}={value}")


Translator = Callable[[Node], Tensor | Sequence[Tensor]]
TRANSLATORS: dict[str, Translator] = {}


def translates(*operators: str) -> Callable[[Translator], Translator]:
    def register(translator: Translator) -> Translator:
        TRANSLATORS.update(dict.fromkeys(operators, translator))
        return translator

    return register


def normalised(axes: Sequence[int], rank: int) -> list[int]:
    if any(not -rank <= axis < rank for axis in axes):
        raise ValueError(f"axes {list(axes)} do not fit a tensor of rank {rank}")
    return [axis % rank for axis in axes]


def dtype_of(element_type: int) -> DType:
    name = TensorProto.DataType.Name(element_type) if element_type in TensorProto.DataType.values() else "unknown"
    if name not in _ELEMENT_TYPES:
        raise Unsupported(f"the element type {name.lower()}")
    return DType(_ELEMENT_TYPES[name])
