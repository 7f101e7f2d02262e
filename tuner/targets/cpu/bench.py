"""The bench of this machine's processor."""

import os
from functools import cached_property
from pathlib import Path

from compiler.codegen import Generated
from tuner.building.packaging import machine_of
from tuner.building.toolchain import build_command
from tuner.measure import LocalBench
from tuner.records import Device
from tuner.targets.cpu.device import local_device
from tuner.targets.cpu.harness import CpuHarness

_MOST_OBJECTS = 2000


class CpuBench(LocalBench):
    harness = CpuHarness

    @cached_property
    def device(self) -> Device:
        return local_device(self._folder)

    def _build_command(self, code: Generated, output: Path) -> list[str]:
        (objects := self._nursery.folder / "objects").mkdir(exist_ok=True)
        machine, own = machine_of(code.manifest), self.device.machine
        is_native = (machine.architecture, machine.system) == (own.architecture, own.system)
        compiler = self._compiler if is_native else None  # only the bundled one is sure to cross-compile
        return build_command(code.units_as_tuned, output, machine, output.parent, compiler, (), objects)

    def _sweep(self) -> None:
        """A model's link needs the objects of its kernels, but a search makes many more."""
        if len(objects := list(self._nursery.folder.glob("objects/*"))) > _MOST_OBJECTS:
            for path in sorted(objects, key=os.path.getmtime)[: _MOST_OBJECTS // 2]:
                path.unlink()
