"""An ONNX node as its translator sees it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

from onnx import TensorProto

from compiler.graph.operators.closed_forms import closed_form, elements
from compiler.graph.operators.whole_numbers import as_extent
from compiler.graph.tensors import Tensor
from compiler.ir.dtypes import DType
from compiler.ir.expr import Index, Size
from compiler.ir.sizes import sizes_in
from compiler.network import Array
from compiler.onnx.small_types import FLOAT_BITS

Meaning = TypeVar("Meaning")

_WIDTHS = 2, 4, 8, 16, 32, 64
_ELEMENT_TYPES = {"FLOAT16": "f16", "BFLOAT16": "bf16", "FLOAT": "f32", "DOUBLE": "f64", "BOOL": "bool"}
_ELEMENT_TYPES |= {f"{kind}{bits}": f"{kind[0].lower()}{max(bits, 8)}" for kind in ("INT", "UINT") for bits in _WIDTHS}


class Unsupported(Exception):
    """Valid ONNX that has no translation. The message says what about the node is the cause."""


@dataclass(frozen=True)
class Node:
    op: str
    opset: int
    inputs: list[Tensor | None]
    attributes: dict[str, Any]  # with their defaults
    wanted: list[bool]  # which outputs are named
    element_type: int  # of the first output, by ONNX's own inference
    input_types: list[int]

    def __getitem__(self, position: int) -> Tensor:
        tensor = self.inputs[position]
        assert tensor, "ONNX's checker requires it"
        return tensor

    @property
    def operands(self) -> list[Tensor]:
        """The inputs that are given."""
        return [tensor for tensor in self.inputs if tensor]

    @property
    def epsilon(self) -> float:
        return float(self.attributes["epsilon"])

    def optional(self, position: int) -> Tensor | None:
        return self.inputs[position] if position < len(self.inputs) else None

    def known(self, position: int) -> Array | None:
        """The elements of an input that has to be a constant, or `None` if it is left out."""
        tensor = self.optional(position)
        if tensor and tensor.data is None:
            names = ", ".join(size.name for size in _sizes_behind(tensor))
            cause = f"must be a constant, but varies with {names}" if names else "is not a constant"
            raise Unsupported(f"its input {position + 1} {cause}")
        return tensor.data if tensor else None

    def integers(self, position: int, attribute: str = "") -> list[int] | None:
        """A constant input, or the attribute that earlier opsets have in its place."""
        values = self.known(position)
        return self.attributes.get(attribute) if values is None else [int(value) for value in values.flat]

    def extents(self, position: int, attribute: str = "") -> list[int] | None:
        """As `integers`, but they may depend on sizes."""
        tensor = self.optional(position)
        if tensor and tensor.data is None and (formulas := elements(tensor)) is not None:
            return [as_extent(formula) for formula in formulas]
        return self.integers(position, attribute)

    def shaping(self, position: int, attribute: str = "") -> list[int]:
        """As `extents`, for an input that does nothing but decide the shape of the result."""
        tensor = self.optional(position)
        if tensor and tensor.data is None and elements(tensor) is None:
            raise Unsupported("the shape of its result depends on data")
        return self.extents(position, attribute) or []

    def axis(self) -> int:
        return normalised([self.attributes["axis"]], self[0].rank)[0]

    def trailing_axes(self) -> range:
        return range(self.axis(), self[0].rank)

    def require(self, attribute: str, *supported: Any) -> Any:
        """The attribute's value. If this opset has no such attribute, that is the first of the supported values."""
        if (value := self.attributes.get(attribute, supported[0])) not in supported:
            raise Unsupported(f"{attribute}={value}")
        return value

    def choice(self, attribute: str, meanings: Mapping[str, Meaning]) -> Meaning:
        return meanings[self.require(attribute, *meanings)]


def _sizes_behind(tensor: Tensor) -> list[Size]:
    """The sizes that a tensor is made from, if it is made from nothing else."""
    form = closed_form(tensor)
    parts = [] if form is None else [form, *map(Index.of, tensor.shape)]
    return list(dict.fromkeys(size for part in parts for size in sizes_in(part)))


def normalised(axes: Sequence[int], rank: int) -> list[int]:
    """ONNX counts a negative axis from the end."""
    if any(not -rank <= axis < rank for axis in axes):
        raise ValueError(f"axes {list(axes)} do not fit a tensor of rank {rank}")
    return [axis % rank for axis in axes]


def dtype_of(element_type: int) -> DType:
    """The type in which a bundle takes or gives such elements."""
    if element_type in FLOAT_BITS:
        return DType.u8
    name = TensorProto.DataType.Name(element_type) if element_type in TensorProto.DataType.values() else "unknown"
    if name not in _ELEMENT_TYPES:
        raise Unsupported(f"the element type {name.lower()}")
    return DType(_ELEMENT_TYPES[name])
