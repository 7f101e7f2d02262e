"""The translators of the quantised operators, both the standard's and ONNX Runtime's."""

from collections.abc import Callable
from operator import add, mul

import numpy as np
from onnx import TensorProto

from compiler.graph import Tensor, constant
from compiler.graph.operators import quantised_products as products
from compiler.graph.operators import reductions
from compiler.graph.operators.elementwise import cast, pointwise
from compiler.graph.operators.quantisation import Grid, along, dequantise, dynamic_grid, quantise
from compiler.graph.operators.views import reshape
from compiler.graph.tensors import define
from compiler.ir.dtypes import DType
from compiler.onnx.node import Node, Unsupported, dtype_of, normalised
from compiler.onnx.operators import as_small_float, gemm, translates, translates_fused, window_of
from compiler.onnx.small_types import FLOAT_BITS, INTEGER_BITS, limits
from compiler.scalars import Scalar

_NO_ZERO = constant(0, DType.i8)


def _grid(node: Node, scale: int, axis: int = 0, block: int = 0) -> Grid:
    """From the input at this position, and the zero point that follows it."""
    return Grid(node[scale], node.optional(scale + 1) or _NO_ZERO, axis, block)


def _stated_grid(node: Node) -> Grid:
    if node[1].size == 1:
        return _grid(node, 1)
    [axis] = normalised([node.attributes["axis"]], node[0].rank)
    return _grid(node, 1, axis, node.attributes.get("block_size", 0))


@translates("QuantizeLinear")
def _quantise(node: Node) -> Tensor:
    x, grid, wanted = node[0], _stated_grid(node), node.element_type
    node.require("precision", 0, TensorProto.FLOAT)
    if wanted in FLOAT_BITS:
        grid.require_fit(x.shape)
        return as_small_float(define(DType.f32, x.shape, lambda i: x.at(i) / grid.at(i)[0]), node)
    return quantise(x, grid, dtype_of(wanted), limits(wanted) if wanted in INTEGER_BITS else None)


@translates_fused("QuantizeLinear", 3, axis=1)
def _quantise_to_zero_point(node: Node) -> Tensor:
    wanted = node.input_types[2] if node.optional(2) else TensorProto.UINT8
    return quantise(node[0], _stated_grid(node), dtype_of(wanted), limits(wanted) if wanted in INTEGER_BITS else None)


@translates("DequantizeLinear")
@translates_fused("DequantizeLinear", 3, axis=1)
def _dequantise(node: Node) -> Tensor:
    return dequantise(node[0], _stated_grid(node), INTEGER_BITS.get(node.input_types[0], 8))


@translates("DynamicQuantizeLinear")
def _quantise_by_range(node: Node) -> list[Tensor]:
    grid = dynamic_grid(node[0])
    return [quantise(node[0], grid, DType.u8), grid.scale, grid.zero]


@translates("MatMulInteger")
def _integer_product(node: Node) -> Tensor:
    return products.integer_matmul(node[0], _by_row(node.optional(2)), node[1], node.optional(3) or _NO_ZERO)


def _by_row(x: Tensor | None) -> Tensor:
    return _NO_ZERO if x is None else along(x, 0, 2) if x.rank < 2 else x


@translates("ConvInteger")
def _integer_convolution(node: Node) -> Tensor:
    zeros = [node.optional(position) or _NO_ZERO for position in (2, 3)]
    return products.integer_conv(node[0], zeros[0], node[1], zeros[1], node.attributes["group"], **window_of(node))


def _scaled_product(a: Tensor, left: Grid, b: Tensor, right: Grid, bias: Tensor | None = None) -> Tensor:
    totals = cast(products.integer_matmul(a, _by_row(left.zero), b, right.zero), DType.f32)
    values = pointwise(mul, totals, products.multiplied(_by_row(left.scale), right.scale))
    return pointwise(add, values, bias) if bias else values


@translates("QLinearMatMul")
def _requantised_product(node: Node) -> Tensor:
    if any(each in FLOAT_BITS for each in node.input_types):
        raise Unsupported("its operands are 8-bit floats")
    return quantise(_scaled_product(node[0], _grid(node, 1), node[3], _grid(node, 4)), _grid(node, 6), node[7].dtype)


@translates_fused("MatMulIntegerToFloat", 7)
def _product_to_float(node: Node) -> Tensor:
    left, right = (Grid(node[n], node.optional(n + 2) or _NO_ZERO) for n in (2, 3))
    return _scaled_product(node[0], left, node[1], right, node.optional(6))


@translates_fused("DynamicQuantizeMatMul", 5)
def _product_by_range(node: Node) -> Tensor:
    grid = dynamic_grid(node[0])
    return _scaled_product(quantise(node[0], grid, DType.u8), grid, node[1], _grid(node, 2), node.optional(4))


def _bias(codes: Tensor | None, a: Tensor, b: Tensor) -> Tensor | None:
    """Its scale is the product of the operands' scales."""
    return codes and products.multiplied(products.multiplied(along(a, 0, 1), along(b, 0, 1)), codes)


@translates("QLinearConv")
def _requantised_convolution(node: Node) -> Tensor:
    x, w = dequantise(node[0], _grid(node, 1)), dequantise(node[3], _grid(node, 4))
    values = products.conv(x, w, _bias(node.optional(8), node[1], node[4]), node.attributes["group"], **window_of(node))
    return quantise(values, _grid(node, 6), node[7].dtype)


@translates_fused("QGemm", 9, alpha=1.0, transA=0, transB=0)
def _requantised_general_product(node: Node) -> Tensor:
    a, b = dequantise(node[0], _grid(node, 1)), dequantise(node[3], _grid(node, 4, 1 - node.attributes["transB"]))
    values = gemm(
        a, b, _bias(node.optional(6), node[1], node[4]), {**node.attributes, "beta": node.attributes["alpha"]}
    )
    return quantise(values, _grid(node, 7), node[8].dtype) if node.optional(7) else values


def _requantised(formula: Callable[[Scalar, Scalar], Scalar]) -> Callable[[Node], Tensor]:
    def translate(node: Node) -> Tensor:
        a, b = dequantise(node[0], _grid(node, 1)), dequantise(node[3], _grid(node, 4))
        return quantise(pointwise(formula, a, b), _grid(node, 6), node[0].dtype)

    return translate


translates_fused("QLinearAdd", 8)(_requantised(add))
translates_fused("QLinearMul", 8)(_requantised(mul))


@translates_fused("QLinearGlobalAveragePool", 5, channels_last=0)
def _requantised_mean(node: Node) -> Tensor:
    x = dequantise(node[0], _grid(node, 1))
    axes = range(1, x.rank - 1) if node.attributes["channels_last"] else range(2, x.rank)
    return quantise(reductions.reduce(x, reductions.MEAN, axes), _grid(node, 3), node[0].dtype)


@translates_fused("MatMulNBits", 6, K=0, N=0, bits=4, block_size=0, accuracy_level=0)
def _product_of_packed_weights(node: Node) -> Tensor:
    """`accuracy_level` only permits rounding the other operand, which is not done."""
    terms, columns, block = (node.attributes[name] for name in ("K", "N", "block_size"))
    bits, blocks, zero = node.require("bits", 4, 2, 8), -(-terms // block), node.optional(3)
    if node.optional(4):
        raise Unsupported("its rows are reordered by `g_idx`")

    def unpacked(position: int, count: int) -> Tensor:
        fields = np.asarray(node.known(position)).reshape(columns, -1, 1) >> np.arange(0, 8, bits, dtype=np.uint8)
        return constant((fields & (1 << bits) - 1).reshape(columns, -1)[:, :count].T, DType.u8)

    def by_block(x: Tensor) -> Tensor:
        return products.transpose(reshape(x, (columns, blocks)), (1, 0))

    zeros = (
        constant(1 << bits - 1, DType.u8)
        if not zero
        else by_block(zero)
        if zero.dtype.is_float
        else unpacked(3, blocks)
    )
    values = products.matmul(node[0], dequantise(unpacked(1, terms), Grid(by_block(node[2]), zeros, 0, block), bits))
    return pointwise(add, values, node[5]) if node.optional(5) else values
