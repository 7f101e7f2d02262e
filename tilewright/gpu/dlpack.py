"""Reading another library's CUDA tensor through DLPack, without taking it over."""

import ctypes
from math import prod
from typing import Any

from tilewright.gpu.driver import DeviceObject
from tilewright.tensors import TensorSpec, dlpack_dtype

_CUDA = 2
_LEGACY_DEFAULT_STREAM = 1  # DLPack does not allow 0 for it
_ALIGNMENT = 16

_pointer_in = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


class DLTensor(ctypes.Structure):
    _fields_ = (
        ("data", ctypes.c_uint64),
        ("device_type", ctypes.c_int32),
        ("device_id", ctypes.c_int32),
        ("ndim", ctypes.c_int32),
        ("dtype", ctypes.c_uint32),
        ("shape", ctypes.POINTER(ctypes.c_int64)),
        ("strides", ctypes.POINTER(ctypes.c_int64)),
        ("byte_offset", ctypes.c_uint64),
    )


def is_on_cuda(value: Any) -> bool:
    """PyTorch's own attribute is much the quicker."""
    if isinstance(is_cuda := getattr(value, "is_cuda", None), bool):
        return is_cuda
    return hasattr(value, "__dlpack_device__") and value.__dlpack_device__()[0] == _CUDA


def tensor_in(capsule: object) -> DLTensor:
    return DLTensor.from_address(_pointer_in(capsule, b"dltensor"))


def device_memory(value: Any, spec: TensorSpec, stream: int) -> DeviceObject:
    """The tensor's library makes `stream` wait until it is ready. One with a layout must have its physical shape."""
    if not is_on_cuda(value):
        raise TypeError(f"{spec.name} is not on the GPU, but another argument is")
    capsule = value.__dlpack__(stream=stream or _LEGACY_DEFAULT_STREAM)
    tensor = tensor_in(capsule)
    shape, start = tuple(tensor.shape[: tensor.ndim]), tensor.data + tensor.byte_offset
    if tensor.dtype != dlpack_dtype(spec.dtype):
        raise TypeError(f"{spec.name} must have dtype {spec.dtype}, got {value.dtype}")
    if shape != spec.physical_shape:
        raise ValueError(f"{spec.name} must have shape {spec.physical_shape}, got {shape}")
    if tensor.device_id:
        raise ValueError(f"{spec.name} is on GPU {tensor.device_id}, and kernels run on GPU 0")
    is_dense = not tensor.strides or all(
        n < 2 or tensor.strides[at] == prod(shape[at + 1 :]) for at, n in enumerate(shape)
    )
    if prod(shape) and (not is_dense or start % _ALIGNMENT):
        raise ValueError(f"{spec.name} must be dense, row-major and aligned to {_ALIGNMENT} bytes; pass a copy")
    return DeviceObject(start, capsule)
