"""Calling a kernel on a GPU: with host arrays, which are copied, or on CUDA with tensors that are there already."""

import sys
import threading
from collections.abc import Callable, Sequence
from copy import copy
from functools import cached_property, lru_cache, partial
from typing import Any, Self

from tilewright.arguments import warn_of_lost_gradients
from tilewright.bundle import Bundle
from tilewright.gpu import torch_tensors
from tilewright.gpu.dlpack import device_memory, is_on_cuda
from tilewright.gpu.driver import DeviceObject
from tilewright.gpu.launcher import Launcher
from tilewright.kernel import Kernel, Shape, as_sequence
from tilewright.sizes import Values
from tilewright.targets import TARGETS
from tilewright.tensors import Array, TensorSpec

_PER_THREAD_STREAM = 2
_MOST_PLANS = 1024  # for one kernel whose sizes vary
_LOCK = threading.Lock()  # one call's launches stay together, and OpenCL's kernels hold their arguments as state


class _Plan:
    """How to make calls at one set of sizes. `specs` are those of the unbound inputs and the outputs."""

    def __init__(self, launcher: Launcher, specs: Sequence[TensorSpec], sizes: Values) -> None:
        self.launcher, self.specs = launcher.at(sizes), [spec.at(sizes) for spec in specs]
        self.lengths = [spec.block_bytes for spec in self.specs]

    @cached_property
    def rules(self) -> list[torch_tensors.TensorRules]:
        return list(map(torch_tensors.TensorRules, self.specs))


class GpuKernel(Kernel):
    def __init__(
        self,
        bundle: Bundle,
        launcher: Launcher,
        bound: dict[int, Array],
        weights: dict[int, DeviceObject] | None = None,
    ) -> None:
        """`weights` are a model's, by their positions among the memories."""
        super().__init__(bundle, bound)
        self._launcher, self._driver, self._device_weights = launcher, launcher.driver, weights or {}
        self._takes_tensors = TARGETS[bundle.manifest.target].takes_cuda_tensors
        self._plan: Callable[[Values], _Plan] = lru_cache(_MOST_PLANS)(
            partial(_Plan, launcher, self._unbound + self._outputs)
        )
        self._passed = [n for n in range(len(self._inputs) + len(self._outputs)) if n not in bound]
        self._stream: int | None = None
        self._memories: dict[int, list[DeviceObject]] = {}  # by stream, since each needs its own workspace
        self._staging: list[DeviceObject] = []
        self._constants = self._device_weights | {n: self._driver.allocate(x.nbytes) for n, x in bound.items()}
        for position, array in bound.items():
            self._driver.upload(self._constants[position], 0, array)
        self._constants |= launcher.buffers("packed") if self._is_fully_bound else {}
        if self._is_fully_bound and bundle.manifest.launches["prepare"]:
            with _LOCK:  # timing waits for the end, after which every stream may read what was packed
                self._driver.seconds(partial(launcher.start, "prepare", self._memories_for(0)))

    @classmethod
    def open(cls, bundle: Bundle) -> Kernel:
        return cls(bundle, Launcher(bundle), {})

    def __call__(self, /, *inputs: Any, out: Any = None, **named: Any) -> Any:
        inputs, given = self._in_order_with_sizes(inputs, named)
        warn_of_lost_gradients(self.name, inputs)
        outputs = as_sequence(out)
        tensor = next(filter(is_on_cuda, (*inputs, *(outputs or ()))), None) if self._takes_tensors else None
        if tensor is None:
            return self._call_converted(inputs, out, given)
        self._check_counts(inputs, outputs)
        sizes: Values = ()
        if self._sizes:
            sizes = self._sizes_for(_shapes(inputs, self._unbound), _shapes(outputs or (), self._outputs), given)
        plan = self._plan(sizes)
        if "torch" in sys.modules and isinstance(tensor, sys.modules["torch"].Tensor):
            if self._stream is None:
                results = self._call_with_torch(plan, tensor, inputs, outputs)
            else:
                with torch_tensors.on_stream(self._stream, [*inputs, *(outputs or ())]):
                    results = self._call_with_torch(plan, tensor, inputs, outputs)
            return out if out is not None else results[0] if len(results) == 1 else tuple(results)
        if outputs is None:
            raise TypeError(f"{self.name} can make outputs on the GPU only for PyTorch, so it needs `out`")
        pairs = zip((*inputs, *outputs), plan.specs, strict=True)
        self._call_on_device(plan, [device_memory(x, spec, self._stream or 0) for x, spec in pairs], self._stream or 0)
        return out

    def on_stream(self, stream: int) -> Self:
        """The same kernel, whose calls with device tensors go onto the CUDA stream that has this handle."""
        if stream == _PER_THREAD_STREAM:
            raise ValueError("the handle 2 names a stream for each thread, and those would share one workspace")
        other = copy(self)
        other._stream = stream
        return other

    def __copy__(self) -> Self:
        other = object.__new__(type(self))
        vars(other).update(vars(self))
        return other

    def _bound_to(self, consts: dict[str, Any], shares: bool) -> Kernel:
        on_host = {name: x.detach().cpu() if getattr(x, "is_cuda", False) else x for name, x in consts.items()}
        return super()._bound_to(on_host, shares)

    def _with(self, bundle: Bundle, bound: dict[int, Array]) -> Kernel:
        other = type(self)(bundle, self._launcher, bound, self._device_weights)
        other._stream = self._stream
        return other

    def _run(self, inputs: list[Array], outputs: list[Array], sizes: Values = ()) -> None:
        with _LOCK:
            most = (spec.at_capacity(self._sizes).block_bytes for spec in self._unbound + self._outputs)
            self._staging = self._staging or list(map(self._driver.allocate, most))
            for memory, array in zip(self._staging, inputs, strict=False):
                self._driver.upload(memory, 0, array)
            self._start(self._plan(sizes), self._staging, 0)
            for memory, array in zip(self._staging[len(inputs) :], outputs, strict=True):
                self._driver.download(memory, 0, array)

    def _call_with_torch(
        self, plan: _Plan, like: Any, inputs: Sequence[Any], outputs: Sequence[Any] | None
    ) -> list[Any]:
        """Gives the tensors that the kernel wrote to."""
        read, rules = (
            [rule.input(x, like) for rule, x in zip(plan.rules, inputs, strict=False)],
            plan.rules[len(inputs) :],
        )
        written = (
            [r.output(y) for r, y in zip(rules, outputs, strict=True)] if outputs else [r.new(like) for r in rules]
        )
        self._call_on_device(plan, [DeviceObject(x.data_ptr()) for x in read + written], torch_tensors.current_stream())
        for given, used in zip(outputs or (), written, strict=False):
            if given is not used:
                given.copy_(used)
        return written

    def _call_on_device(self, plan: _Plan, memories: Sequence[DeviceObject], stream: int) -> None:
        for position in range(len(self._unbound), len(memories)):
            start, length = memories[position].handle, plan.lengths[position]
            for other in range(position if length else 0):
                if plan.lengths[other] and -plan.lengths[other] < memories[other].handle - start < length:
                    raise ValueError(f"output {plan.specs[position].name} overlaps {plan.specs[other].name} in memory")
        with _LOCK:
            self._start(plan, memories, stream)

    def _memories_for(self, stream: int) -> list[DeviceObject]:
        """The places of the unbound inputs and the outputs are left for each call to fill."""
        if stream not in self._memories:
            own = self._constants | self._launcher.buffers("workspace")
            own |= {} if self._is_fully_bound else self._launcher.buffers("packed")
            self._memories[stream] = [own.get(n, DeviceObject(0)) for n in range(len(self._launcher.sizes))]
        return self._memories[stream].copy()

    def _start(self, plan: _Plan, given: Sequence[DeviceObject], stream: int) -> None:
        memories = self._memories_for(stream)
        for position, memory in zip(self._passed, given, strict=True):
            memories[position] = memory
        if not self._is_fully_bound:
            plan.launcher.start("prepare", memories, stream)
        plan.launcher.start("run", memories, stream)


def _shapes(tensors: Sequence[Any], specs: Sequence[TensorSpec]) -> list[Shape | None]:
    """A device tensor with a layout has its physical shape, which may not tell the sizes. Other arguments must."""
    return [
        None if spec.layout else getattr(tensor, "shape", None) for tensor, spec in zip(tensors, specs, strict=False)
    ]
