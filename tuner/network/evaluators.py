"""Operators that ONNX's evaluator gets wrong, or works out element by element in Python. It finds them by name."""

from typing import Any

import numpy as np
from onnx.reference.op_run import OpRun
from scipy.special import erf

from tuner.reference.estimate import Array


class BatchNormalization(OpRun):
    """Before opset 14, its own mixes in the statistics of the batch."""

    def _run(self, x: Array, *statistics: Array, epsilon: float = 1e-5, **_: Any) -> tuple[Array]:
        gain, bias, mean, variance = (vector.reshape(-1, *[1] * (x.ndim - 2)) for vector in statistics)
        return (((x - mean) / np.sqrt(variance + epsilon) * gain + bias).astype(x.dtype),)


class Erf(OpRun):
    def _run(self, x: Array) -> tuple[Array]:
        return (np.asarray(erf(x.astype(np.float64)), x.dtype),)


REPLACEMENTS: list[type[OpRun]] = [BatchNormalization, Erf]
