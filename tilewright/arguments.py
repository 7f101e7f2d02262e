"""Checking what a caller passes. PyTorch is never imported: whoever has a tensor has imported it already."""

import sys
import warnings
from collections.abc import Iterable, Sequence
from importlib import import_module
from types import SimpleNamespace
from typing import Any

import numpy as np

from tilewright.errors import LostGradientWarning
from tilewright.tensors import Array, TensorSpec

_OVERLAP_EFFORT = 100_000  # deciding whether strided arrays overlap is NP-hard


def checked_input(value: Any, spec: TensorSpec) -> Array:
    """`value` as an array of the right shape and type, with no copy if it is an array or tensor."""
    if not spec.shape and _is_number_for(value, spec.dtype):
        try:
            return np.array(value, spec.dtype)
        except OverflowError:
            raise ValueError(f"input {spec.name} must fit in {spec.dtype}, got {value}") from None
    if isinstance(value, np.ma.MaskedArray):
        raise TypeError(f"input {spec.name} is a masked array, and a kernel would ignore its mask")
    array = _tensor_view(value.resolve_neg(), f"input {spec.name}") if _is_tensor(value) else np.asarray(value)
    return _checked(array, spec, f"input {spec.name}")


def checked_output(value: Any, spec: TensorSpec) -> Array:
    """An array through which to write to `value`."""
    what = f"output {spec.name}"
    if _is_tensor(value):
        if value.requires_grad:
            raise ValueError(f"{what} requires grad, and a kernel records no gradients")
        value = _tensor_view(value, what, is_written=True)
    if not isinstance(value, np.ndarray):
        raise TypeError(f"{what} must be a NumPy array or a PyTorch tensor, got {type(value).__name__}")
    array = _checked(np.asarray(value), spec, what)
    if array.size and _overlaps_itself(array):
        raise ValueError(f"{what} overlaps itself: its strides are {array.strides}")
    if not array.flags.writeable:
        raise ValueError(f"{what} is read-only")
    return array


def warn_of_lost_gradients(name: str, values: Iterable[Any]) -> None:
    for value in values:
        if getattr(value, "requires_grad", False) and sys.modules["torch"].is_grad_enabled():
            advice = "use `tilewright.jit`, or else detach the tensor or call under `torch.no_grad()`"
            text = f"{name} was given a tensor that requires grad, and its gradient will be lost: {advice}"
            return warnings.warn(text, LostGradientWarning, stacklevel=3)
    return None


def check_apart(output: Array, name: str, others: Sequence[tuple[TensorSpec, Array]]) -> None:
    for spec, other in others:
        try:
            overlaps = np.shares_memory(output, other, max_work=_OVERLAP_EFFORT)  # type: ignore[arg-type]
        except np.exceptions.TooHardError:
            overlaps = True
        if overlaps:
            raise ValueError(f"output {name} overlaps {spec.name} in memory; give it an array of its own")


def _is_tensor(value: Any) -> bool:
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(value, torch.Tensor)


def _tensor_view(tensor: Any, what: str, is_written: bool = False) -> Array:
    """Unlike `Tensor.numpy`, this leaves no mark on the tensor, and reading does not count as a write to it."""
    torch = sys.modules["torch"]
    if not tensor.is_cpu or tensor.layout is not torch.strided:
        raise TypeError(f"{what} must be a dense tensor on the CPU, got {tensor.layout} on {tensor.device}")
    dtype = np.dtype(import_module("ml_dtypes").bfloat16 if tensor.dtype is torch.bfloat16 else str(tensor.dtype)[6:])
    if not tensor.numel():
        return np.empty(tensor.shape, dtype)
    is_plain = type(tensor).__torch_dispatch__ is torch.Tensor.__torch_dispatch__ and not tensor.is_neg()
    locate = tensor.data_ptr if is_written else getattr(tensor, "const_data_ptr", tensor.data_ptr)
    if not (start := is_plain and locate()):
        raise TypeError(f"{what} must be a tensor that holds its own elements, got {type(tensor).__name__}")
    strides = tuple(stride * dtype.itemsize for stride in tensor.stride())
    memory = {"shape": tuple(tensor.shape), "strides": strides, "typestr": f"V{dtype.itemsize}", "version": 3}
    exposed = SimpleNamespace(owner=tensor.detach(), __array_interface__=memory | {"data": (start, not is_written)})
    return np.asarray(exposed).view(dtype)


def _is_number_for(value: Any, dtype: np.dtype[Any]) -> bool:
    """Python's own numbers have no width, so they take that of a scalar input."""
    return type(value) in {"b": (bool,), "i": (int,), "u": (int,)}.get(dtype.kind, (int, float))


def _checked(array: Array, spec: TensorSpec, what: str) -> Array:
    if array.dtype != spec.dtype and (array.dtype.isnative or array.dtype.newbyteorder("=") != spec.dtype):
        raise TypeError(f"{what} must have dtype {spec.dtype}, got {array.dtype}")
    if array.shape != spec.shape:
        spec.check_shape(array.shape, what)
    return array


def _overlaps_itself(array: Array) -> bool:
    span = array.itemsize
    for stride, size in sorted(zip(map(abs, array.strides), array.shape, strict=True)):
        if size > 1 and stride < span:
            return True
        span += stride * (size - 1)
    return False
