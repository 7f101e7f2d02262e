"""`S = extern.sort(A)`: ascending along the last axis, with NaN last."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from compiler.externs import Operand
from compiler.ir.dtypes import DType


def check(inputs: Sequence[Operand], outputs: Sequence[Operand]) -> None:
    if len(inputs) != 1 or not inputs[0].shape or list(outputs) != list(inputs):
        raise ValueError("it takes one tensor with at least one axis, and gives one of the same type and shape")


def scratch_bytes(inputs: Sequence[Operand], outputs: Sequence[Operand]) -> int:
    return (inputs[0].shape[-1] // 2 + 1) * DType(inputs[0].dtype).bytes


def reference(arrays: Sequence[Any], outputs: Sequence[Operand]) -> Any:
    [array] = arrays
    keys = array.astype(np.float64) if DType(outputs[0].dtype).is_float else array
    return np.take_along_axis(array, np.argsort(keys, kind="stable"), -1)
