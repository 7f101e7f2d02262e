"""The bench for each target on this machine."""

from collections.abc import Iterable
from pathlib import Path

from compiler.machine import GPU_TARGETS
from tuner.gpu.bench import GpuBench
from tuner.hexagon.bench import SimulatorBench
from tuner.measure import LocalBench
from tuner.records import Device, MissingDevice

TARGETS = ("cpu", *GPU_TARGETS, "hexagon-sim")


def open_bench(target: str, compiler: str | None = None, folder: Path | None = None) -> LocalBench:
    """It starts nothing until it is used. Its `device` raises `MissingDevice` if this machine has none."""
    match target:
        case "cpu":
            return LocalBench(compiler, folder)
        case "hexagon-sim":
            return SimulatorBench(compiler, folder)
        case _ if target in GPU_TARGETS:
            return GpuBench(target, folder)
    raise MissingDevice(f"there is no target {target!r}")


def find_devices(targets: Iterable[str], folder: Path | None) -> tuple[list[Device], dict[str, str]]:
    """Those that this machine has, and for each other target what it lacks."""
    devices, missing = [], {}
    for target in dict.fromkeys(targets):
        try:
            devices.append(open_bench(target, folder=folder).device)
        except MissingDevice as error:
            missing[target] = str(error)
    return devices, missing
