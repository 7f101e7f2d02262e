"""The loader's record of each target. The rest of this package learns about targets from here alone."""

from dataclasses import dataclass
from pkgutil import resolve_name
from typing import Any

from tilewright.bundle import Bundle
from tilewright.errors import BundleError
from tilewright.processor import for_this_machine


@dataclass(frozen=True)
class Target:
    """Classes go by name and are imported on first use, since a GPU's driver needs a package that is optional."""

    kernel: str  # the `Kernel` that runs an operator's bundle
    model: str | None = None  # the one that runs a model's
    driver: str | None = None  # a GPU's `Driver`
    takes_cuda_tensors: bool = False


_GPU = "tilewright.gpu.kernel:GpuKernel", "tilewright.gpu.model:GpuModel"

TARGETS = {
    "cpu": Target("tilewright.cpu:CpuKernel", model="tilewright.model:Model"),
    "cuda": Target(*_GPU, driver="tilewright.gpu.cuda:CudaDriver", takes_cuda_tensors=True),
    "rocm": Target(*_GPU, driver="tilewright.gpu.rocm:RocmDriver"),
    "opencl": Target(*_GPU, driver="tilewright.gpu.opencl:OpenclDriver"),
    "hexagon-sim": Target("tilewright.hexagon:SimulatedKernel"),
}


def open_bundle(bundle: Bundle) -> Any:
    """Load the bundle's code, and give the `Kernel` that calls it."""
    target = TARGETS.get(bundle.manifest.target)
    name = target and (target.model if bundle.manifest.is_model else target.kernel)
    if not name:
        raise BundleError(f"the bundle is for the target {bundle.manifest.target!r}, which this Tilewright cannot run")
    return resolve_name(name).open(for_this_machine(bundle))
