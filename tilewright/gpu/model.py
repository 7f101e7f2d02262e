"""A model on a GPU. Its weights, and all that passes between its kernels, stay on the device."""

from typing import Any

from tilewright.bundle import Bundle
from tilewright.gpu.dlpack import is_on_cuda
from tilewright.gpu.driver import DeviceObject
from tilewright.gpu.kernel import GpuKernel
from tilewright.gpu.launcher import Launcher
from tilewright.kernel import Kernel
from tilewright.model import ModelCalls, weights_of
from tilewright.tensors import Array, TensorSpec, aligned_empty


class GpuModel(ModelCalls, GpuKernel):
    """Made by `load`. Any number of threads may call it at once."""

    def __init__(
        self, bundle: Bundle, launcher: Launcher, bound: dict[int, Array], weights: dict[int, DeviceObject]
    ) -> None:
        super().__init__(bundle, launcher, bound | {len(launcher.inputs) - 1: aligned_empty(0)}, weights)
        self._note_interface()

    @classmethod
    def open(cls, bundle: Bundle) -> Kernel:
        launcher, weights = Launcher(bundle), weights_of(bundle)
        on_device = launcher.buffers("weights", weights.array)
        weights.release_pages()
        return cls(bundle, launcher, {}, on_device)

    def _check_indices(self, value: Any, spec: TensorSpec, limits: Array) -> None:
        """To read indices that are on the device, a call would have to wait for it. The kernels clamp those."""
        if not is_on_cuda(value):
            super()._check_indices(value, spec, limits)
