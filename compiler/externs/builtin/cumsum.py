"""`S = extern.cumsum(A)`: running sums along the last axis, in the input's type or a wider one of its kind."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from compiler.externs import Operand
from compiler.ir.dtypes import DType


def check(inputs: Sequence[Operand], outputs: Sequence[Operand]) -> None:
    if len(inputs) != 1 or len(outputs) != 1 or not inputs[0].shape or outputs[0].shape != inputs[0].shape:
        raise ValueError("it takes one tensor with at least one axis, and gives one of the same shape")
    given, declared = DType(inputs[0].dtype), DType(outputs[0].dtype)
    is_wider = declared.is_float == given.is_float and declared.bits > given.bits
    if declared is DType.bool or not (declared is given or is_wider):
        raise ValueError("its output has the input's type or a wider one of the same kind, and is not bool")


def reference(arrays: Sequence[Any], outputs: Sequence[Operand]) -> Any:
    return np.cumsum(arrays[0].astype(np.float64 if DType(outputs[0].dtype).is_float else np.int64), axis=-1)
