"""A kernel's arguments as its manifest describes them, and conversion between logical shapes and memory."""

import ctypes
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from importlib import import_module
from math import prod
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from tilewright.sizes import Formula, Size, bounds, evaluate, text, whole_range

Array = NDArray[Any]

ALIGNMENT = 64

_DTYPE_NAMES = {"f16": "float16", "f32": "float32", "f64": "float64", "bool": "bool"} | {
    f"{kind[0]}{bits}": f"{kind}{bits}" for kind in ("int", "uint") for bits in (8, 16, 32, 64)
}
_OPERATORS: dict[str, Callable[[Any, Any], Any]] = {
    "+": operator.add,
    "*": operator.mul,
    "//": operator.floordiv,
    "%": operator.mod,
}


def address(array: Array) -> int:
    return array.ctypes.data


def aligned_empty(shape: int | tuple[int, ...], dtype: DTypeLike = np.uint8) -> Array:
    """Like `np.empty`, huge pages included, but starting on a cache line."""
    size = (shape if isinstance(shape, int) else prod(shape)) * np.dtype(dtype).itemsize
    memory = np.empty(size + ALIGNMENT, np.uint8)
    start = ctypes.addressof(ctypes.c_char.from_buffer(memory))  # type: ignore[arg-type]  # quicker than `address`
    return np.ndarray(shape, dtype, memory, -start % ALIGNMENT)


def dlpack_dtype(dtype: np.dtype[Any]) -> int:
    """Code, bits and lanes, as a DLDataType holds them."""
    code = {"i": 0, "u": 1, "f": 2, "b": 6}[dtype.kind] if dtype.isbuiltin == 1 else 4  # bf16 is not NumPy's own
    return code | dtype.itemsize * 8 << 8 | 1 << 16


@dataclass(frozen=True)
class TensorSpec:
    """One input or output.

    Its *physical* form is a dense array of shape `table_shape + block_shape`. Without a layout that is the logical
    array itself. If it `varies`, its shapes hold formulas of the `sizes`, and `at` gives the spec for one call.
    """

    name: str
    dtype: np.dtype[Any]
    shape: tuple[Formula, ...]
    const: bool
    layout: dict[str, Any] | None
    sizes: tuple[Size, ...] = field(default=(), compare=False)

    @staticmethod
    def of(entry: dict[str, Any], sizes: tuple[Size, ...] = ()) -> "TensorSpec":
        dtype = import_module("ml_dtypes").bfloat16 if entry["dtype"] == "bf16" else _DTYPE_NAMES[entry["dtype"]]
        return TensorSpec(entry["name"], np.dtype(dtype), tuple(entry["shape"]), entry["const"], entry["layout"], sizes)

    @cached_property
    def varies(self) -> bool:
        return not all(isinstance(extent, int) for extent in self.shape + self.physical_shape)

    def at(self, values: Sequence[int]) -> "TensorSpec":
        """The spec at these values of the sizes."""
        return self._fixed(lambda extent: evaluate(extent, values))

    def at_capacity(self, sizes: Sequence[Size]) -> "TensorSpec":
        """A fixed spec that is at least as long on every axis as this one ever is."""
        return self._fixed(lambda extent: bounds(extent, whole_range(sizes))[1])

    @property
    def shape_text(self) -> str:
        """Such as `M, 768`."""
        return ", ".join(text(extent, self.sizes) for extent in self.shape)

    def check_shape(self, shape: Sequence[int], what: str) -> None:
        """An axis that varies may have any length here."""
        if len(shape) != len(self.shape) or any(
            isinstance(wanted, int) and wanted != given for wanted, given in zip(self.shape, shape, strict=True)
        ):
            comma = "," * (len(self.shape) == 1)
            raise ValueError(f"{what} must have shape ({self.shape_text}{comma}), got {tuple(shape)}")

    @property
    def table_shape(self) -> tuple[int, ...]:
        """Empty unless the kernel takes this tensor as a table of pointers to blocks."""
        return tuple(self.layout["table_shape"]) if self.layout else ()

    @property
    def block_shape(self) -> tuple[int, ...]:
        return tuple(self.layout["block_shape"]) if self.layout else self.shape

    @property
    def physical_shape(self) -> tuple[int, ...]:
        return self.table_shape + self.block_shape

    @property
    def block_bytes(self) -> int:
        return prod(self.block_shape) * self.dtype.itemsize

    def filled_with(self, byte: int) -> Array:
        """A physical form in which every byte is the given one."""
        size = prod(self.table_shape) * self.block_bytes
        return np.full(size, byte, np.uint8).view(self.dtype).reshape(self.physical_shape)

    def to_physical(self, logical: Array, into: Array | None = None) -> Array:
        """Copy `logical` into its physical form. Padding is zero in a new array, and is left as it is in `into`."""
        if into is None:
            into = aligned_empty(self.physical_shape, self.dtype)
            if into.size > logical.size:
                into.fill(0)
        if not self.layout:
            into[...] = logical
        elif logical.size:
            into[self._coordinates] = logical
        return into

    def to_logical(self, physical: Array) -> Array:
        """The elements of `physical` in their logical shape. Without a layout that is no copy."""
        if not self.layout:
            return physical
        return np.asarray(physical[self._coordinates]) if prod(self.shape) else np.empty(self.shape, self.dtype)

    def argument(self, physical: Array) -> Array:
        """The array whose address the kernel takes: `physical`, or a table of pointers into it. Keep both alive.

        Blocks need not be adjacent in `physical`, but each must be dense.
        """
        if not self.table_shape:
            return physical
        table = np.full(physical.shape[: len(self.table_shape)], address(physical), np.intp)
        for index, stride in zip(np.indices(list(table.shape), sparse=True), physical.strides, strict=False):
            table += index * stride
        return table

    def _fixed(self, value: Callable[[Formula], int]) -> "TensorSpec":
        if not self.varies:
            return self
        shapes = ("table_shape", "block_shape")
        layout = self.layout and self.layout | {key: list(map(value, self.layout[key])) for key in shapes}
        return TensorSpec(self.name, self.dtype, tuple(map(value, self.shape)), self.const, layout)

    @cached_property
    def _coordinates(self) -> tuple[Array, ...]:
        assert self.layout
        axes = np.indices(self.shape, sparse=True)

        def place(index: Any) -> Any:
            if isinstance(index, int):
                return index
            return axes[index[1]] if index[0] == "axis" else _OPERATORS[index[0]](*map(place, index[1:]))

        indices = (*self.layout["table"], *self.layout["block"])
        return tuple(np.broadcast_to(place(index), self.shape) for index in indices)
