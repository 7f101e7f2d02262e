"""From a bundle to a kernel for its target."""

import os

from tilewright.bundle import Bundle, BundleError
from tilewright.cpu import CpuKernel
from tilewright.entry import Entry
from tilewright.gpu.driver import TARGETS as GPU_TARGETS
from tilewright.gpu.kernel import GpuKernel
from tilewright.gpu.launcher import Launcher
from tilewright.hexagon import SimulatedKernel, Simulator
from tilewright.kernel import Kernel
from tilewright.model import Model


def load(source: str | os.PathLike[str] | bytes) -> Kernel:
    """Load a bundle from its path or its bytes. This runs the bundle's code, so load only what you trust."""
    bundle = Bundle.read(source)
    match bundle.manifest["target"]:
        case "cpu" if bundle.manifest["kind"] == "model":
            return Model(bundle, Entry(bundle))
        case "cpu":
            return CpuKernel(bundle, Entry(bundle), {})
        case "hexagon-sim":
            return SimulatedKernel(bundle, Simulator(bundle), {})
        case target if target in GPU_TARGETS:
            return GpuKernel(bundle, Launcher(bundle), {})
        case other:
            raise BundleError(f"the bundle is for the target {other!r}, which this Tilewright cannot run")
