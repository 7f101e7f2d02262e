"""`V, I = extern.topk(A)`: the largest values along the last axis, and their indices. `V`'s last size is k."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from compiler.externs import Operand
from compiler.ir.dtypes import DType


def check(inputs: Sequence[Operand], outputs: Sequence[Operand]) -> None:
    if len(inputs) != 1 or len(outputs) != 2 or not all(operand.shape for operand in (*inputs, *outputs)):
        raise ValueError("it takes one tensor and gives two, the values and their indices, each with at least one axis")
    [source], [values, indices] = inputs, outputs
    if values.shape != indices.shape or values.shape[:-1] != source.shape[:-1] or values.shape[-1] > source.shape[-1]:
        raise ValueError("both outputs have the input's shape, but for a last axis that is no longer than the input's")
    if values.dtype != source.dtype:
        raise ValueError("the values have the input's type")
    if indices.dtype not in ("i32", "i64") or source.shape[-1] - 1 > DType(indices.dtype).limits[1]:
        raise ValueError("the indices are i64, or i32 if they fit")


def reference(arrays: Sequence[Any], outputs: Sequence[Operand]) -> Any:
    [array] = arrays
    keys = array.astype(np.float64) if DType(outputs[0].dtype).is_float else array
    # A stable ascending sort of the reversed row, read backwards, puts the first of equals first.
    order = array.shape[-1] - 1 - np.argsort(keys[..., ::-1], kind="stable")[..., ::-1]
    indices = order[..., : outputs[0].shape[-1]]
    return np.take_along_axis(array, indices, -1), indices
