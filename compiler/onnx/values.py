"""What the translation knows about each of a model's named values."""

from dataclasses import dataclass

import numpy as np
from onnx import TypeProto, helper

from compiler.graph.folding import folded
from compiler.graph.limits import Budget
from compiler.graph.operators.closed_forms import SHAPE_LIKE
from compiler.graph.operators.elementwise import as_output
from compiler.graph.tensors import Shape, Tensor, given
from compiler.ir.dtypes import DType
from compiler.ir.sizes import varies
from compiler.network import Array
from compiler.onnx.node import dtype_of
from compiler.onnx.small_types import FLOAT_BITS, as_passed, decoded, encoded


@dataclass(eq=False)
class Value:
    """`type` is as ONNX declares it, although the content of a 16-bit float may be an `f32`.

    The result of an unsupported node has no content. If it has a type, the nodes after it can still be judged.
    """

    type: TypeProto | None = None
    content: Tensor | Array | None = None
    varying_shape: Shape | None = None  # if it has an extent that varies, which `type` can only name
    is_of_sizes: bool = False  # it depends on sizes, and on no input's elements

    @staticmethod
    def of(content: Tensor | Array, element_type: int = 0) -> "Value":
        own = np.dtype(content.dtype.numpy_name) if isinstance(content, Tensor) else content.dtype
        element_type = element_type or helper.np_dtype_to_tensor_dtype(own)
        named = [repr(extent) if varies(extent) else extent for extent in content.shape]
        varying_shape = content.shape if varies(*content.shape) else None
        return Value(helper.make_tensor_type_proto(element_type, named), content, varying_shape)

    @staticmethod
    def passed(tensor: Tensor, element_type: int) -> "Value":
        """The value for a tensor in the form in which a bundle takes it."""
        return Value.of(decoded(tensor, element_type) if element_type in FLOAT_BITS else tensor, element_type)

    @property
    def element_type(self) -> int:
        return int(self.type.tensor_type.elem_type) if self.type else 0

    @property
    def shape(self) -> Shape | None:
        if self.varying_shape:
            return self.varying_shape
        if self.type is None or not self.type.tensor_type.HasField("shape"):
            return None
        dimensions = self.type.tensor_type.shape.dim
        if not all(dimension.HasField("dim_value") for dimension in dimensions):
            return None
        if any(dimension.dim_value < 0 for dimension in dimensions):
            raise ValueError("its result would have a negative size")
        return tuple(dimension.dim_value for dimension in dimensions)

    @property
    def data(self) -> Array | None:
        """Its elements, if it is a constant."""
        if self.varying_shape:
            return None
        return self.content.data if isinstance(self.content, Tensor) else self.content

    def declared_data(self) -> Array:
        assert self.data is not None
        with np.errstate(all="ignore"):
            return self.data.astype(helper.tensor_dtype_to_np_dtype(self.element_type), copy=False)

    def narrowed(self) -> "Value":
        """A constant in its declared type, if that loses nothing. So 16-bit weights that were only moved stay small."""
        if self.data is None:
            return self
        narrow = self.declared_data()
        return Value.of(narrow) if narrow is not self.data and np.array_equal(narrow, self.data) else self

    def tensor(self) -> Tensor:
        """The graph's tensor for it. Every call gives the same one, so that shared weights are stored once."""
        if self.content is None:
            return given(
                DType.f32 if self.element_type in FLOAT_BITS else dtype_of(self.element_type), self.shape or ()
            )
        if not isinstance(self.content, Tensor):
            passed = given(dtype_of(self.element_type), self.content.shape, as_passed(self.content))
            self.content = Value.passed(passed, self.element_type).tensor()
            if self.content.size <= SHAPE_LIKE:  # a zero point, for example
                [self.content] = folded([self.content], Budget())
        return self.content

    def output(self) -> Tensor:
        if self.element_type in FLOAT_BITS:
            return encoded(self.tensor(), self.element_type, saturates=False)
        return as_output(self.tensor(), dtype_of(self.element_type))
