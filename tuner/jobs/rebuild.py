"""Builds a bundle's schedule again, for the machine at hand."""

from dataclasses import replace

import compiler
from compiler.network import Network
from tilewright import BundleError
from tilewright.bundle import Bundle
from tuner.building.linking import linked, unbundled
from tuner.building.packaging import build_bundle
from tuner.jobs.kernel_tasks import kernel_tasks
from tuner.measure.bench import Bench
from tuner.processes.stopping import never
from tuner.records import Candidate, KernelTask, Step, Task


def rebuild(old: Bundle, bench: Bench, threads: int | None = None, extern_folder: str | None = None) -> Bundle:
    """A checked bundle for the bench's device, made from the old one's definition and schedule alone.

    None of the old bundle's code is compiled or run. `threads` defaults to the old count, at most the device's cores.
    Raises `BundleError`, or `DefinitionError` if the definition calls an extern function that is not registered here.
    """
    manifest, device = old.manifest, bench.device
    if manifest.target != device.target:
        raise BundleError(f"a schedule for {manifest.target} cannot be rebuilt for {device.target}; tune it afresh")
    threads = threads or min(manifest.threads, device.cores)
    stated = manifest.definition, manifest.params, device.target, threads, manifest.rewrites
    if manifest.is_model:
        return _rebuild_model(old, Task(*stated), bench)
    new = Bundle.read(_checked(KernelTask(*stated, extern_folder), old.schedule, bench))
    return new.renamed([tensor.name for tensor in manifest.inputs], [size.name for size in manifest.sizes])


def _rebuild_model(old: Bundle, task: Task, bench: Bench) -> Bundle:
    """Each kernel is checked, but not the whole. The calls are the ones that were checked against the ONNX file."""
    if not (old.weights and old.manifest.weights_sha256):
        raise BundleError("the bundle is damaged: it has no weights")
    network, weights = Network.of(old.manifest.fields), (old.manifest.weights_sha256, old.manifest.weight_bytes)
    pairs = zip(kernel_tasks(task, network), old.schedule, strict=True)
    kernels = [unbundled(_checked(kernel, entry["steps"], bench)) for kernel, entry in pairs]
    whole = linked(network, weights, kernels, bench.device.machine, task.threads)
    detached = Bundle.read(build_bundle(whole.code, whole.schedule, task, bench.device.machine))
    findings = {key: value for key, value in old.manifest.fields.items() if key == "rounding_errors"}
    return replace(detached.updated(**findings), weights=old.weights)


def _checked(task: KernelTask, schedule: list[Step], bench: Bench) -> bytes:
    program = task.program()
    steps = compiler.resolve_schedule(program, schedule)
    candidate = Candidate(steps, compiler.generate(program, steps, bench.device.machine, task.threads))
    [(_, result)] = bench.measure(task, [candidate], None, never)
    if result.bundle is None:
        raise BundleError(f"the rebuilt kernel was refused ({result.state}): {result.error}")
    return result.bundle
