"""Builds a bundle's schedule again, for the machine at hand."""

import numpy as np

import compiler
from compiler.frontend import parse
from compiler.network import Network
from tilewright.bundle import Bundle, BundleError
from tuner.building.linking import linked
from tuner.building.packaging import build_bundle
from tuner.jobs.model import kernel_tasks
from tuner.measure.bench import Bench, Candidate
from tuner.records import Step, Task


def rebuild(bundle: bytes, bench: Bench, threads: int | None = None, extern_folder: str | None = None) -> bytes:
    """A checked bundle for the bench's device, made from the old one's definition and schedule alone.

    None of the old bundle's code is compiled or run. `threads` defaults to the old count, at most the device's cores.
    Raises `BundleError`, or `DefinitionError` if the definition calls an extern function that is not registered here.
    """
    old, device = Bundle.read(bundle), bench.device
    manifest = old.manifest
    if manifest["target"] != device.target:
        raise BundleError(f"a schedule for {manifest['target']} cannot be rebuilt for {device.target}; tune it afresh")
    threads = threads or min(manifest["threads"], device.cores)
    task = Task(manifest["definition"], manifest["params"], device.target, threads, manifest["rewrites"], extern_folder)
    if manifest["kind"] == "model":
        return _rebuild_model(old, task, bench)
    new = _checked(task, old.schedule, bench)
    return Bundle.read(new).renamed([tensor["name"] for tensor in manifest["inputs"]]).to_bytes()


def _rebuild_model(old: Bundle, task: Task, bench: Bench) -> bytes:
    """Each kernel is checked. They are called as before, when the whole was checked against its ONNX file."""
    network, machine = Network.of(old.manifest, np.frombuffer(old.file("weights"), np.uint8)), bench.device.machine
    pairs = zip(kernel_tasks(task, network), old.schedule, strict=True)
    whole = linked(network, [_checked(kernel, entry["steps"], bench) for kernel, entry in pairs], machine, task.threads)
    return build_bundle(whole.code, whole.schedule, task, machine)


def _checked(task: Task, schedule: list[Step], bench: Bench) -> bytes:
    program = parse(task.source, task.params, task.extern_folder)
    steps = compiler.resolve_schedule(program, schedule)
    candidate = Candidate(steps, compiler.generate(program, steps, bench.device.machine, task.threads))
    [(_, result)] = bench.measure(task, [candidate], None, lambda: False)
    if result.bundle is None:
        raise BundleError(f"the rebuilt kernel was refused ({result.state}): {result.error}")
    return result.bundle
