"""The bench of this machine's processor."""

from functools import cached_property
from pathlib import Path

from compiler.codegen import Generated
from tuner.building.toolchain import build_command
from tuner.measure import LocalBench
from tuner.records import Device
from tuner.targets.cpu.device import local_device
from tuner.targets.cpu.harness import CpuHarness


class CpuBench(LocalBench):
    harness = CpuHarness

    @cached_property
    def device(self) -> Device:
        return local_device(self._folder)

    def _build_command(self, code: Generated, output: Path) -> list[str]:
        return build_command(code.units, output, self.device.machine, output.parent, self._compiler)
