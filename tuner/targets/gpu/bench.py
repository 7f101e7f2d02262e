"""The bench of this machine's GPU. Only child processes ever talk to its driver."""

import json
import subprocess
import sys
from functools import cached_property
from importlib.util import find_spec
from pathlib import Path

from compiler.codegen import Generated
from compiler.machine import Machine
from tuner.measure import LocalBench
from tuner.records import Device, MissingDevice
from tuner.targets.gpu.harness import GpuHarness

_PACKAGES = {"cuda": "cuda", "rocm": "hip", "opencl": "pyopencl"}
_PROBE_SECONDS = 120


class GpuBench(LocalBench):
    harness = GpuHarness

    def __init__(self, target: str, compiler: str | None = None, folder: Path | None = None) -> None:
        super().__init__(compiler, folder)
        self._target = target

    @cached_property
    def device(self) -> Device:
        if not find_spec(_PACKAGES[self._target]):
            raise MissingDevice(f"Tilewright's `{self._target}` extra is not installed")
        command = [
            sys.executable,
            "-P",
            "-m",
            "tuner.targets.gpu.probe",
            self._target,
            *map(str, filter(None, [self._folder])),
        ]
        try:
            done = subprocess.run(command, capture_output=True, text=True, errors="replace", timeout=_PROBE_SECONDS)
        except subprocess.TimeoutExpired:
            raise MissingDevice(f"its driver did not answer within {_PROBE_SECONDS} seconds") from None
        if done.returncode:
            raise MissingDevice(done.stderr.strip()[-500:] or f"looking for it ended with status {done.returncode}")
        found = json.loads(done.stdout.splitlines()[-1])
        if "missing" in found:
            raise MissingDevice(found["missing"])
        return Device.from_json(found)

    def _build_command(self, machine: Machine, code: Generated, output: Path) -> list[str]:
        (source := output.with_name("source")).write_text(code.source, encoding="utf-8")
        instructions = "".join(machine.features[:1])
        return [
            sys.executable,
            "-P",
            "-m",
            "tuner.targets.gpu.compiling",
            self._target,
            instructions,
            str(source),
            str(output),
        ]
