"""PyTorch's CUDA tensors as arguments, under the rules for its CPU ones. Whoever has one has imported PyTorch."""

import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from tilewright.arguments import checked_input
from tilewright.tensors import TensorSpec

_ALIGNMENT = 16


class TensorRules:
    """For one argument at one set of sizes. One with a layout must have its physical shape."""

    def __init__(self, spec: TensorSpec) -> None:
        self._torch = torch = sys.modules["torch"]
        self._spec, self._shape, self._dtype = spec, spec.physical_shape, getattr(torch, spec.dtype.name)

    def new(self, like: Any) -> Any:
        return like.new_empty(self._shape, dtype=self._dtype)

    def input(self, value: Any, like: Any) -> Any:
        """The value itself, or a copy on the device if a kernel cannot read it as it is."""
        if not self._shape and not getattr(value, "is_cuda", False):
            return like.new_full((), checked_input(value, self._spec).item(), dtype=self._dtype)
        if self._is_usable(value, "input"):
            return value
        return self.new(value).copy_(value.detach())

    def output(self, value: Any) -> Any:
        """The value itself, or a new tensor that the caller must copy into it."""
        is_usable = self._is_usable(value, "output")
        if value.requires_grad:
            raise ValueError(f"output {self._spec.name} requires grad, and a kernel records no gradients")
        if not is_usable and any(n > 1 and not stride for n, stride in zip(value.shape, value.stride(), strict=True)):
            raise ValueError(f"output {self._spec.name} overlaps itself: its strides are {value.stride()}")
        return value if is_usable else self.new(value)

    def _is_usable(self, value: Any, role: str) -> bool:
        torch, name = self._torch, self._spec.name
        if not isinstance(value, torch.Tensor) or not value.is_cuda:
            raise TypeError(f"{name} is not on the GPU as a PyTorch tensor, but another argument is")
        if value.layout is not torch.strided or type(value).__torch_dispatch__ is not torch.Tensor.__torch_dispatch__:
            raise TypeError(f"{role} {name} must be a dense tensor that holds its own elements")
        if value.dtype is not self._dtype:
            raise TypeError(f"{role} {name} must have dtype {self._spec.dtype}, got {value.dtype}")
        if value.shape != self._shape:
            raise ValueError(f"{role} {name} must have shape {self._shape}, got {tuple(value.shape)}")
        if value.get_device():
            raise ValueError(f"{name} is on GPU {value.get_device()}, and kernels run on GPU 0")
        return bool(value.is_contiguous() and not value.is_neg() and not value.data_ptr() % _ALIGNMENT)


def current_stream() -> int:
    """`torch.cuda.current_stream` would take longer than all the rest of a call."""
    return int(sys.modules["torch"]._C._cuda_getCurrentRawStream(0))


@contextmanager
def on_stream(handle: int, values: Sequence[Any]) -> Iterator[None]:
    """Makes it the current stream, after the work so far. PyTorch must not reuse the tensors' memory while it runs."""
    torch = sys.modules["torch"]
    stream = torch.cuda.ExternalStream(handle) if handle else torch.cuda.default_stream()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        yield
    for tensor in (value for value in values if getattr(value, "is_cuda", False)):
        tensor.record_stream(stream)
