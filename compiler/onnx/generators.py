"""Operators that make a tensor out of a shape or a few numbers, where those vary. Fixed ones are folded instead."""

from onnx import numpy_helper

from compiler.graph.operators.closed_forms import elements, listed
from compiler.graph.operators.views import Positions, progression
from compiler.graph.operators.whole_numbers import as_extent
from compiler.graph.tensors import Tensor, filled
from compiler.ir.dtypes import DType
from compiler.ir.expr import Index
from compiler.ir.sizes import larger
from compiler.onnx import shapes
from compiler.onnx.node import Node, Unsupported, dtype_of
from compiler.onnx.operators import Translator
from compiler.scalars import Scalar, ceil


def _shape(node: Node) -> Tensor:
    extents = node[0].shape[node.attributes.get("start") : node.attributes.get("end")]
    return listed([*map(Index.of, extents)], [len(extents)], DType.i64)


def _constant_of_shape(node: Node) -> Tensor:
    value = numpy_helper.to_array(node.attributes["value"]).item() if "value" in node.attributes else 0
    return filled(shapes.checked(node.shaping(0)), value, dtype_of(node.element_type))


def _range(node: Node) -> Tensor:
    formulas = [formula for operand in node.operands for formula in elements(operand) or ()]
    if len(formulas) != len(node.operands):
        raise Unsupported("the shape of its result depends on data")
    if node[0].dtype.is_float:
        start, limit, delta = map(Scalar, formulas)
        length = larger(as_extent(ceil((limit - start).cast(DType.f64) / delta).cast(DType.i64).expr), 0)
    else:
        first, stop, step = map(as_extent, formulas)
        if step == 0:
            raise ValueError("its step is 0")
        length = Positions.between(first, stop, step).length
    return progression(node[0], node[2], length)


GENERATORS: dict[str, Translator] = {
    "ConstantOfShape": _constant_of_shape,
    "Range": _range,
    "Shape": _shape,
    "Size": lambda node: listed([Index.of(node[0].size)], (), DType.i64),
}
