"""Calling a kernel on a GPU: with host arrays, which are copied, or on CUDA with tensors that are there already."""

import sys
import threading
from collections.abc import Sequence
from copy import copy
from typing import Any

from tilewright.arguments import warn_of_lost_gradients
from tilewright.bundle import Bundle
from tilewright.gpu.dlpack import device_memory, is_on_cuda
from tilewright.gpu.driver import DeviceObject
from tilewright.gpu.launcher import Launcher
from tilewright.kernel import Kernel, Shape
from tilewright.sizes import Values
from tilewright.targets import TARGETS
from tilewright.tensors import Array, TensorSpec

_PER_THREAD_STREAM = 2
_LOCK = threading.Lock()  # one call's launches stay together, and OpenCL's kernels hold their arguments as state


class GpuKernel(Kernel):
    def __init__(self, bundle: Bundle, launcher: Launcher, bound: dict[int, Array]) -> None:
        super().__init__(bundle, bound)
        self._launcher, self._driver = launcher, launcher.driver
        self._stream: int | None = None
        self._scratch: dict[int, list[DeviceObject]] = {}  # `packed` and the workspace, by stream
        self._staging: list[DeviceObject] = []
        self._consts = {position: self._driver.allocate(array.nbytes) for position, array in bound.items()}
        for position, array in bound.items():
            self._driver.upload(self._consts[position], 0, array)

    @classmethod
    def open(cls, bundle: Bundle) -> Kernel:
        return cls(bundle, Launcher(bundle), {})

    def __call__(self, /, *inputs: Any, out: Any = None, **named: Any) -> Any:
        inputs, given = self._in_order_with_sizes(inputs, named)
        warn_of_lost_gradients(self.name, inputs)
        outputs = out if isinstance(out, tuple | list) else () if out is None else (out,)
        tensor = next(filter(is_on_cuda, (*inputs, *outputs)), None)
        if tensor is None or not TARGETS[self._bundle.manifest.target].takes_cuda_tensors:
            return self._call_converted(inputs, out, given)
        self._check_counts(inputs, None if out is None else outputs)
        sizes = self._sizes_for(_shapes(inputs, self._unbound), _shapes(outputs, self._outputs), given)
        torch = sys.modules.get("torch")
        torch = torch if torch and isinstance(tensor, torch.Tensor) else None
        if out is None:
            if not torch:
                raise TypeError(f"{self.name} can make outputs on the GPU only for PyTorch, so it needs `out`")
            specs = [spec.at(sizes) for spec in self._outputs]
            outputs = [tensor.new_empty(spec.physical_shape, dtype=getattr(torch, spec.dtype.name)) for spec in specs]
            out = outputs[0] if len(outputs) == 1 else tuple(outputs)
        stream = (
            torch.cuda.current_stream(tensor.device).cuda_stream if torch and self._stream is None else self._stream
        )
        self._call_on_device(inputs, outputs, sizes, stream or 0)
        if torch and self._stream is not None:  # or its allocator would reuse their memory while the kernel runs
            elsewhere = torch.cuda.ExternalStream(self._stream) if self._stream else torch.cuda.default_stream()
            for each in (each for each in (*inputs, *outputs) if isinstance(each, torch.Tensor)):
                each.record_stream(elsewhere)
        return out

    def on_stream(self, stream: int) -> "GpuKernel":
        """The same kernel, whose calls with device tensors go onto the CUDA stream that has this handle."""
        if stream == _PER_THREAD_STREAM:
            raise ValueError("the handle 2 names a stream for each thread, and those would share one workspace")
        other = copy(self)
        other._stream = stream
        return other

    def __copy__(self) -> "GpuKernel":
        other = object.__new__(GpuKernel)
        vars(other).update(vars(self))
        return other

    def _with(self, bundle: Bundle, bound: dict[int, Array]) -> Kernel:
        other = GpuKernel(bundle, self._launcher, bound)
        other._stream = self._stream
        return other

    def _run(self, inputs: list[Array], outputs: list[Array], sizes: Values = ()) -> None:
        with _LOCK:
            most = (spec.at_capacity(self._sizes).block_bytes for spec in self._unbound + self._outputs)
            self._staging = self._staging or list(map(self._driver.allocate, most))
            for memory, array in zip(self._staging, inputs, strict=False):
                self._driver.upload(memory, 0, array)
            self._start(self._staging, sizes, 0)
            for memory, array in zip(self._staging[len(inputs) :], outputs, strict=True):
                self._driver.download(memory, 0, array)

    def _call_on_device(self, inputs: Sequence[Any], outputs: Sequence[Any], sizes: Values, stream: int) -> None:
        specs = [spec.at(sizes) for spec in self._unbound + self._outputs]
        memories = [device_memory(value, spec, stream) for value, spec in zip((*inputs, *outputs), specs, strict=True)]
        spans = [range(m.handle, m.handle + spec.block_bytes) for m, spec in zip(memories, specs, strict=True)]
        for position in range(len(inputs), len(specs)):
            for spec, other in zip(specs, spans[:position], strict=False):
                if max(other.start, spans[position].start) < min(other.stop, spans[position].stop):
                    raise ValueError(f"output {specs[position].name} overlaps {spec.name} in memory")
        with _LOCK:
            self._start(memories, sizes, stream)

    def _start(self, given: Sequence[DeviceObject], sizes: Values, stream: int) -> None:
        """`given` are the unbound inputs and the outputs. Each stream packs the bound inputs once."""
        rest, scratch = iter(given), self._scratch.get(stream)
        memories = [self._consts.get(n) or next(rest) for n in range(len(self._inputs) + len(self._outputs))]
        memories += scratch or [self._driver.allocate(size) for size in self._launcher.sizes[-2:]]
        if not (scratch and self._is_fully_bound):
            self._launcher.start("prepare", memories, stream)
            self._scratch[stream] = memories[-2:]  # only now, in case that was interrupted
        (self._launcher.at(sizes) if sizes else self._launcher).start("run", memories, stream)


def _shapes(tensors: Sequence[Any], specs: Sequence[TensorSpec]) -> list[Shape | None]:
    """A device tensor with a layout has its physical shape, which may not tell the sizes. Other arguments must."""
    return [
        None if spec.layout else getattr(tensor, "shape", None) for tensor, spec in zip(tensors, specs, strict=False)
    ]
