"""The tuner's record of each target. The rest of the tuner and the service learn about targets from here alone."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import compiler.targets
from compiler.ir.program import Program
from tuner.cost.model import CostModel
from tuner.measure import LocalBench
from tuner.records import Device, KernelTask, MissingDevice
from tuner.space.spaces import Space
from tuner.targets.cpu.bench import CpuBench
from tuner.targets.cpu.cost_model import CpuCostModel
from tuner.targets.cpu.rules import CpuSpace
from tuner.targets.gpu.bench import GpuBench
from tuner.targets.gpu.cost_model import GpuCostModel
from tuner.targets.gpu.rules import GpuSpace
from tuner.targets.gpu.toolchain import PLATFORMS
from tuner.targets.hexagon.bench import SimulatorBench
from tuner.targets.hexagon.cost_model import HexagonCostModel
from tuner.targets.hexagon.device import UNIT
from tuner.targets.hexagon.issue_rate import issue_limit
from tuner.targets.hexagon.limits import why_too_large
from tuner.targets.hexagon.rules import HexagonSpace


@dataclass(frozen=True)
class Target:
    bench: Callable[[str | None, Path | None], LocalBench]  # given a C compiler's command and the data folder
    space: type[Space[Any]]
    cost_model: type[CostModel[Any, Any]]
    unit: str = "seconds"
    why_too_large: Callable[[Program], str | None] = lambda program: None
    issue_limit: Callable[[Program], tuple[int, str]] | None = None  # its roofline, if its costs are counts


TARGETS = {
    "cpu": Target(CpuBench, CpuSpace, CpuCostModel),
    **{name: Target(partial(GpuBench, name), GpuSpace, GpuCostModel) for name in PLATFORMS},
    "hexagon-sim": Target(SimulatorBench, HexagonSpace, HexagonCostModel, UNIT, why_too_large, issue_limit),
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


def space_and_model(program: Program, task: KernelTask, device: Device) -> tuple[Space[Any], CostModel[Any, Any]]:
    target = TARGETS[device.target]
    threads = task.threads if compiler.targets.TARGETS[device.target].has_thread_pool else device.cores
    space = target.space(program, device.machine, threads, task.rewrites)
    space.has_cold_weights = task.weights_level > 0
    return space, target.cost_model(device, threads, task.weights_level)
