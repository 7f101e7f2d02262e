"""Describes this machine's GPU, in a process that may crash: `python -m tuner.targets.gpu.probe TARGET [FOLDER]`."""

import json
import sys
from dataclasses import asdict
from pathlib import Path

import compiler
from compiler.frontend import parse
from compiler.machine import Machine, gpu
from compiler.schedule import initial_state
from compiler.schedule.script import Script
from compiler.schedule.spread import spread
from tilewright.bundle import Bundle
from tilewright.gpu.driver import DeviceError, open_driver
from tilewright.gpu.launcher import Launcher
from tuner.building.packaging import make_bundle
from tuner.records import Device, KernelTask
from tuner.targets.cpu.device import device_kind, stored_roofline
from tuner.targets.gpu.compiling import compiled

_COPY = "def copy(X: f32[N]):\n    Y[i:N] = X[i]\n    return Y"
_MULTIPLY_ADD = "def multiply_add(X: f32[N], W: f32[K]):\n    Y[i:N] = sum[k:K](X[i] * W[k])\n    return Y"
_TERMS = 1024


def probe(target: str, folder: Path | None) -> Device:
    found = open_driver(target).description
    features = (found.instructions, "shuffle") if found.instructions else ()
    has_mma = target == "cuda" and int(found.instructions.removeprefix("sm_")) >= 80
    machine, cores = gpu(target, features + ("mma",) * has_mma, **found.limits), found.multiprocessors
    kind = f"{target}-{device_kind(found.name, machine, cores)}"

    def roofline() -> tuple[float, float]:
        copied, summed = max(machine.l2_bytes, 8 << 20), cores << 16
        flops = 2 * summed * _TERMS / _seconds(_MULTIPLY_ADD, {"N": summed, "K": _TERMS}, 16, machine)
        return flops / cores, 8 * copied / _seconds(_COPY, {"N": copied}, 4, machine)

    return Device(target, kind, found.name, cores, machine, *stored_roofline(folder, kind, roofline))


def _seconds(source: str, params: dict[str, int | float], vector: int, machine: Machine) -> float:
    program = parse(source, params)
    spread(script := Script(initial_state(program), []), "Y", min(machine.block_threads, 256), vector)
    code = compiler.generate(program, script.steps, machine, 1)
    binary = compiled(machine.target, "".join(machine.features[:1]), code.source)
    launcher = Launcher(Bundle.read(make_bundle(code, script.steps, KernelTask(source, params), binary)))
    memories = [launcher.driver.allocate(size) for size in launcher.sizes]
    for spec, memory in zip(launcher.inputs, memories, strict=False):
        launcher.driver.upload(memory, 0, spec.filled_with(0))
    return min(launcher.driver.seconds(lambda: launcher.start("run", memories)) for _ in range(4))


if __name__ == "__main__":
    try:
        print(json.dumps(asdict(probe(sys.argv[1], Path(sys.argv[2]) if sys.argv[2:] else None))))
    except (DeviceError, ImportError, RuntimeError, ValueError) as error:
        print(json.dumps({"missing": str(error)}))  # not on stderr, where a platform's compiler also writes
