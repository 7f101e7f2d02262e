"""The tuner's record of each target. The rest of the tuner and the service learn about targets from here alone."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from compiler.ir.program import Program
from tuner.cost.analytic import AnalyticModel
from tuner.measure import LocalBench
from tuner.records import Device, KernelTask, MissingDevice
from tuner.space.design import Space
from tuner.space.protocols import CostModel, Designs
from tuner.targets.cpu.bench import CpuBench
from tuner.targets.gpu.bench import GpuBench
from tuner.targets.gpu.cost_model import OccupancyModel
from tuner.targets.gpu.space import GpuSpace
from tuner.targets.hexagon.bench import SimulatorBench
from tuner.targets.hexagon.cost_model import PacketModel
from tuner.targets.hexagon.limits import why_too_large
from tuner.targets.hexagon.rules import HEXAGON_RULES


@dataclass(frozen=True)
class Target:
    bench: Callable[[str | None, Path | None], LocalBench]  # from a C compiler's command and the data folder
    space: Callable[[Program, KernelTask, Device], Designs]
    cost_model: Callable[[KernelTask, Device], CostModel]
    unit: str = "seconds"
    counts_exactly: bool = False  # then no cost is measured twice
    why_too_large: Callable[[Program], str | None] = lambda program: None


def _gpu(name: str) -> Target:
    return Target(
        partial(GpuBench, name),
        lambda program, task, device: GpuSpace(program, device, task.rewrites),
        lambda task, device: OccupancyModel(device),
    )


TARGETS = {
    "cpu": Target(
        CpuBench,
        lambda program, task, device: Space(program, device.machine, task.threads, task.rewrites),
        lambda task, device: AnalyticModel(device, task.threads),
    ),
    **{name: _gpu(name) for name in ("cuda", "rocm", "opencl")},
    "hexagon-sim": Target(
        SimulatorBench,
        lambda program, task, device: Space(program, device.machine, 1, task.rewrites, HEXAGON_RULES),
        lambda task, device: PacketModel(device.machine),
        unit="packets",
        counts_exactly=True,
        why_too_large=why_too_large,
    ),
}


def open_bench(target: str, compiler: str | None = None, folder: Path | None = None) -> LocalBench:
    """It starts nothing until it is used. Its `device` raises `MissingDevice` if this machine has none."""
    if target not in TARGETS:
        raise MissingDevice(f"there is no target {target!r}")
    return TARGETS[target].bench(compiler, folder)


def find_devices(targets: Iterable[str], folder: Path | None) -> tuple[list[Device], dict[str, str]]:
    """The devices that this machine has, and for each other target the reason why it has none."""
    devices, missing = [], {}
    for target in dict.fromkeys(targets):
        try:
            devices.append(open_bench(target, folder=folder).device)
        except MissingDevice as error:
            missing[target] = str(error)
    return devices, missing


def space_and_model(program: Program, task: KernelTask, device: Device) -> tuple[Designs, CostModel]:
    target = TARGETS[device.target]
    return target.space(program, task, device), target.cost_model(task, device)
