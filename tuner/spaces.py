"""The space and the analytic model for each target."""

from compiler.ir.program import Program
from tuner.cost.analytic import AnalyticModel
from tuner.gpu.model import OccupancyModel
from tuner.gpu.space import GpuSpace
from tuner.hexagon.model import PacketModel
from tuner.hexagon.rules import HEXAGON_RULES
from tuner.records import Device, Task
from tuner.search.ranking import Designs, Model
from tuner.space.design import Space


def space_and_model(program: Program, task: Task, device: Device) -> tuple[Designs, Model]:
    if device.machine.is_gpu:
        return GpuSpace(program, device, task.rewrites), OccupancyModel(device)
    if device.target == "hexagon-sim":
        return Space(program, device.machine, 1, task.rewrites, HEXAGON_RULES), PacketModel(device.machine)
    return Space(program, device.machine, task.threads, task.rewrites), AnalyticModel(device, task.threads)
