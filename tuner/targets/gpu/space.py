"""The space of schedules for a GPU."""

from collections.abc import Mapping
from dataclasses import dataclass
from random import Random

from compiler.ir.program import Program
from compiler.rewrites import searched_rewrites
from compiler.schedule import Step
from compiler.schedule.script import Script
from tuner.records import Device
from tuner.space.choices import Answer, Chooser, Point
from tuner.space.structure import Structure, choose_structure
from tuner.targets.gpu.plans import Plan
from tuner.targets.gpu.rules import choose_plans
from tuner.targets.gpu.steps import write_plan


@dataclass(frozen=True, eq=False)
class GpuDesign(Point):
    structure: Structure
    plans: tuple[Plan, ...]  # readers first


class GpuSpace:
    def __init__(self, program: Program, device: Device, rewrites: bool) -> None:
        self._root, self._multiprocessors = Structure.of(program, device.machine), device.cores
        self._rewrites = searched_rewrites(device.target, rewrites)
        self.effort = 0

    def design(self, given: Mapping[str, Answer], rng: Random | None = None) -> GpuDesign:
        chooser = Chooser(given, rng)
        structure = choose_structure(self._root, chooser, self._multiprocessors, self._rewrites)
        plans = tuple(choose_plans(structure, chooser))
        self.effort += 1 + len(structure.profiles)
        return GpuDesign(chooser.choices, chooser.options, structure, plans)

    def schedule(self, design: GpuDesign) -> list[Step]:
        script = Script(design.structure.state, list(design.structure.steps))
        for plan in design.plans:
            write_plan(script, plan)
        return script.steps
