"""What a contender is given, and what it offers. Contenders import this, so it needs NumPy alone."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]

# Of an element's size plus the output's root mean square. It admits any order of summation, but not a tanh for an erf.
TOLERANCE = 2e-4


@dataclass(frozen=True)
class Case:
    """A library operator or a named formula, with its inputs and its right answer."""

    operator: str
    params: dict[str, int | float]
    inputs: list[Array]
    expected: Array
    tolerance: float = TOLERANCE
    most_error: float | None = None  # for a quantised model, whose `expected` is the float model's: see `error`

    def error(self, result: Array) -> float:
        return float(np.linalg.norm(result - self.expected) / np.linalg.norm(self.expected))

    def is_right(self, result: Array) -> bool:
        if result.shape != self.expected.shape:
            return False
        if self.most_error is not None:
            return self.error(result) <= self.most_error
        if self.expected.dtype.kind in "iub" and self.tolerance == TOLERANCE:
            return bool(np.array_equal(result, self.expected))
        found, expected = result.astype(np.float64), self.expected.astype(np.float64)
        typical = float(np.sqrt(np.mean(np.square(expected))))
        return bool(np.all(np.abs(found - expected) <= self.tolerance * (np.abs(expected) + typical)))


@dataclass(frozen=True)
class Way:
    """One way to compute a case. Only `run` is timed; `read` turns what it returns into the logical output."""

    name: str
    run: Callable[[], Any]
    read: Callable[[Any], Any] = np.asarray


def aligned(array: Array) -> Array:
    """A dense copy that starts on a cache line, so that no contender is lucky or unlucky in its allocator."""
    memory = np.empty(array.nbytes + 64, np.uint8)
    copy: Array = np.ndarray(array.shape, array.dtype, memory, -memory.ctypes.data % 64)
    copy[...] = array
    return copy


def blank(like: Array) -> Array:
    return aligned(np.zeros_like(like))
