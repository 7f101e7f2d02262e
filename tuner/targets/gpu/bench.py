"""The bench of this machine's GPU. Only child processes ever talk to its driver."""

from functools import cached_property
from pathlib import Path

from compiler.codegen import Generated
from tuner.building.packaging import build_bundle
from tuner.measure import LocalBench
from tuner.processes.stopping import Stop
from tuner.records import Candidate, Device, Measurement, ModelTask, Task
from tuner.targets.gpu.device import instructions_of, local_device
from tuner.targets.gpu.harness import GpuHarness
from tuner.targets.gpu.toolchain import build_command


class GpuBench(LocalBench):
    harness = GpuHarness

    def __init__(self, target: str, compiler: str | None = None, folder: Path | None = None) -> None:
        super().__init__(compiler, folder)
        self._target = target

    @cached_property
    def device(self) -> Device:
        return local_device(self._target, self._folder)

    def _build(self, task: Task, candidate: Candidate, stop: Stop) -> bytes | Measurement:
        if isinstance(task, ModelTask):
            return build_bundle(candidate.code, candidate.schedule, task, self.device.machine)
        return super()._build(task, candidate, stop)

    def _build_command(self, code: Generated, output: Path) -> list[str]:
        return build_command(self._target, instructions_of(self.device.machine), code.source, output)
