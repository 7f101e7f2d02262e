"""This machine's GPU as a `Device`."""

import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from importlib.util import find_spec
from pathlib import Path

import compiler
from compiler.frontend import parse
from compiler.machine import Machine, gpu
from compiler.schedule import initial_state
from compiler.schedule.script import Script
from compiler.schedule.spread import spread
from tilewright.bundle import Bundle
from tilewright.gpu.driver import open_driver
from tilewright.gpu.launcher import Launcher
from tuner.building.packaging import make_bundle
from tuner.building.toolchain import run_build
from tuner.processes.nursery import Nursery
from tuner.processes.rpc import Child, ChildDied
from tuner.processes.stopping import Stopped
from tuner.records import Device, KernelTask, MissingDevice
from tuner.targets.devices import Measurements, device_kind, measured_device
from tuner.targets.gpu.toolchain import PLATFORMS, build_command

_COPY = "def copy(X: f32[N]):\n    Y[i:N] = X[i]\n    return Y"
_MULTIPLY_ADD = "def multiply_add(X: f32[N], W: f32[K]):\n    Y[i:N] = sum[k:K](X[i] * W[k])\n    return Y"
_TERMS = 1024
_PROBE_SECONDS = 120


def local_device(target: str, folder: Path | None) -> Device:
    """A driver may crash or hang, so a child process asks it. Raises `MissingDevice` with the reason."""
    if not find_spec(PLATFORMS[target].package):
        raise MissingDevice(f"Tilewright's `{target}` extra is not installed")
    with tempfile.TemporaryFile() as log:
        child, deadline = Child(f"{__name__}:prober", folder, log=log), time.monotonic() + _PROBE_SECONDS
        try:
            device: Device = child.call(target, lambda: time.monotonic() > deadline)
            return device
        except Stopped:
            raise MissingDevice(f"its driver did not answer within {_PROBE_SECONDS} seconds") from None
        except ChildDied as death:
            log.seek(0)
            printed = log.read().decode(errors="replace").strip()[-500:]
            raise MissingDevice(printed or f"the process that looked for it {death}") from None
        finally:
            child.end()


def instructions_of(machine: Machine) -> str:
    """The name of the GPU's instruction set, such as "sm_90". OpenCL has none."""
    return machine.features[0] if machine.features else ""


@contextmanager
def prober(folder: Path | None) -> Iterator[Callable[[str], Device]]:
    """The entry of the child process."""

    def answer(target: str) -> Device:
        try:
            return _probe(target, folder)
        except Exception as error:  # each driver has exceptions of its own
            raise MissingDevice(str(error) or repr(error)) from None

    yield answer


def _probe(target: str, folder: Path | None) -> Device:
    found = open_driver(target).description
    machine = gpu(target, PLATFORMS[target].features(found.instructions), **found.limits)
    kind = f"{target}-{device_kind(found.name, machine, found.multiprocessors)}"
    return measured_device(kind, found.name, found.multiprocessors, machine, folder, _measure)


def _measure(machine: Machine, cores: int) -> Measurements:
    copied, summed = max(machine.l2_bytes, 8 << 20), cores << 16
    flops = 2 * summed * _TERMS / _seconds(_MULTIPLY_ADD, {"N": summed, "K": _TERMS}, 16, machine)
    return Measurements(flops / cores, 8 * copied / _seconds(_COPY, {"N": copied}, 4, machine))


def _seconds(source: str, params: dict[str, int | float], vector: int, machine: Machine) -> float:
    program = parse(source, params)
    spread(script := Script(initial_state(program), []), "Y", min(machine.block_threads, 256), vector)
    code = compiler.generate(program, script.steps, machine, 1)
    with closing(Nursery()) as nursery:
        output = nursery.folder / "kernel.bin"
        run_build(build_command(machine.target, instructions_of(machine), code.source, output), nursery)
        binary = output.read_bytes()
    launcher = Launcher(Bundle.read(make_bundle(code, script.steps, KernelTask(source, params), binary)))
    memories = [launcher.driver.allocate(size) for size in launcher.sizes]
    for spec, memory in zip(launcher.inputs, memories, strict=False):
        launcher.driver.upload(memory, 0, spec.filled_with(0))
    timer = launcher.timer([memories])
    return min(timer(1) for _ in range(4))
