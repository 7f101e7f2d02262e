"""Exact products of 8-bit codes. On a processor that lacks VNNI, ONNX Runtime's saturate if an operand is signed."""

from collections.abc import Sequence

import numpy as np
from onnx import NodeProto

from compiler.reference.estimate import Array
from tuner.model_check.runtime import Runtime

# Among each operator's inputs: the positions of each operand and its zero point, and that of the result's zero point.
INTEGER_PRODUCTS: dict[str, tuple[dict[int, int], int | None]] = {
    "ConvInteger": ({0: 2, 1: 3}, None),
    "DynamicQuantizeMatMul": ({1: 3}, None),
    "MatMulInteger": ({0: 2, 1: 3}, None),
    "MatMulIntegerToFloat": ({0: 4, 1: 5}, None),
    "QGemm": ({0: 2, 3: 5}, 8),
    "QLinearConv": ({0: 2, 3: 5}, 7),
    "QLinearMatMul": ({0: 2, 3: 5}, 7),
}


def integer_product(runtime: Runtime, node: NodeProto, inputs: Sequence[Array | None]) -> Array:
    """Signed codes are made unsigned, along with their zero points."""
    (zeros, result_zero), given = INTEGER_PRODUCTS[node.op_type], {n: x for n, x in enumerate(inputs) if x is not None}
    given = {zero: np.zeros((), given[codes].dtype) for codes, zero in zeros.items()} | given
    if node.op_type == "MatMulInteger":  # ONNX Runtime lacks a zero point for each row
        a, b, a_zero, b_zero = (given[n].astype(np.float64) for n in range(4))
        a_zero = a_zero[:, None] if a_zero.ndim == 1 and a.ndim > 1 else a_zero
        return np.asarray((a - a_zero) @ (b - b_zero)).astype(np.int64).astype(np.int32)
    signed = {n for n in (*zeros, *zeros.values(), result_zero) if n in given and given[n].dtype == np.int8}
    arrays = [_flipped(given[n], np.uint8) if n in signed else given.get(n) for n in range(max(given) + 1)]
    names = ["" if array is None else "x" for array in arrays]
    plain = NodeProto(op_type=node.op_type, domain=node.domain, input=names, output=["y"], attribute=node.attribute)
    result = np.asarray(runtime.run(plain, arrays)[0])
    return _flipped(result, np.int8) if result_zero in signed else result


def _flipped(codes: Array, dtype: type[np.int8 | np.uint8]) -> Array:
    return np.asarray(codes.view(np.uint8) ^ 0x80, np.uint8).view(dtype)
