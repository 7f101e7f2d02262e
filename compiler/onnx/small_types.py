"""ONNX's element types that the language lacks: integers of 2 and 4 bits, and floats of 4 to 8.

Inside a model they are held as `i8`, `u8` and `f32`. Among its inputs and outputs such a float is its bits, in a `u8`.
"""

from functools import cache

import numpy as np
from onnx import TensorProto, helper

from compiler.graph.operators.elementwise import cast, pointwise
from compiler.graph.tensors import Tensor, constant, define, held_as
from compiler.ir.dtypes import DType
from compiler.ir.expr import Index
from compiler.ir.reducers import SUM
from compiler.network import Array
from compiler.scalars import Scalar, minimum, reduction, where

_NAMES = TensorProto.DataType.items()
INTEGER_BITS = {number: int(name[-1]) for name, number in _NAMES if name.lstrip("U") in ("INT2", "INT4")}
FLOAT_BITS = {number: int(name[5]) for name, number in _NAMES if name[:6] in ("FLOAT4", "FLOAT6", "FLOAT8")}


def limits(element_type: int) -> tuple[int, int]:
    count = 1 << INTEGER_BITS[element_type]
    return (0, count - 1) if TensorProto.DataType.Name(element_type)[0] == "U" else (-count // 2, count // 2 - 1)


def wrapped(x: Tensor, element_type: int) -> Tensor:
    """A float that does not fit gives 0, as in ONNX's evaluator."""
    low, high = limits(element_type)
    if x.dtype.is_float:
        x = pointwise(lambda value: where((value > low - 1) & (value < high + 1), value, 0), x)
    return pointwise(
        lambda n: (n - low) % (high + 1 - low) + low, cast(x, DType.i32), dtype=DType.i8 if low else DType.u8
    )


def as_passed(array: Array) -> Array:
    """The array as a bundle takes or gives it."""
    element_type = helper.np_dtype_to_tensor_dtype(array.dtype)
    if element_type in INTEGER_BITS:
        return array.astype(np.int8 if limits(element_type)[0] else np.uint8)
    return array.view(np.uint8) if element_type in FLOAT_BITS else array


def as_declared(array: Array, element_type: int) -> Array:
    """The inverse of `as_passed`."""
    dtype = helper.tensor_dtype_to_np_dtype(element_type)
    return array.view(dtype) if element_type in FLOAT_BITS else array.astype(dtype, copy=False)


def decoded(bits: Tensor, element_type: int) -> Tensor:
    table = constant(_values(element_type), DType.f32)
    return define(DType.f32, bits.shape, lambda i: table.at([bits.at(i)]))


def encoded(x: Tensor, element_type: int, saturates: bool = True, round_mode: str = "up") -> Tensor:
    """Counts the thresholds that a number has passed. `round_mode` is only for the type that has no mantissa."""
    values, x = _values(element_type), x if x.dtype.is_float else cast(x, DType.f32)
    sizes = np.unique(np.abs(values[np.isfinite(values)])).astype(np.float64)
    steps = np.append(sizes, 2 * sizes[-1] - (sizes[-2] if sizes[0] == 0 else 0))  # the last one overflows
    dtype, mode = held_as(x.dtype), round_mode if sizes[0] else "even"
    with np.errstate(all="ignore"):
        edges = {"up": steps[:-1], "down": steps[1:]}.get(mode, (steps[:-1] + steps[1:]) / 2).astype(dtype.numpy_name)
        is_inclusive = np.arange(len(edges)) % 2 == 1 if mode == "even" else mode != "up"
        thresholds = constant(np.where(is_inclusive, np.nextafter(edges, -np.inf), edges), dtype)
        results = np.outer([1, -1 if sizes[0] == 0 else 1], [*sizes, sizes[-1] if saturates else np.inf, np.nan])
        results[1, -1] = -np.nan
        codes = constant(results.astype(helper.tensor_dtype_to_np_dtype(element_type)).view(np.uint8), DType.u8)

    def passed(i: list[Index]) -> Scalar:
        return reduction(SUM, [len(edges)], lambda r: (abs(x.at(i)) > thresholds.at(r)).cast(DType.i32))

    def code(value: Scalar, count: Scalar) -> Scalar:
        is_negative = (minimum(value, 1 / value) < 0).cast(DType.i32)
        return codes.at([is_negative, where(value.equals(value), count, len(edges) + 1)])

    return pointwise(code, x, define(DType.i32, x.shape, passed), dtype=DType.u8)


@cache
def _values(element_type: int) -> Array:
    every = np.arange(1 << FLOAT_BITS[element_type], dtype=np.uint8)
    return every.view(helper.tensor_dtype_to_np_dtype(element_type)).astype(np.float32)
