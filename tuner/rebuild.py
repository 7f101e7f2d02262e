"""Builds a bundle's schedule again, for the machine at hand."""

import compiler
from compiler.frontend import parse
from tilewright.bundle import Bundle, BundleError
from tuner.bench import Bench, Candidate
from tuner.records import Task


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
    program = parse(task.source, task.params, extern_folder)
    steps = compiler.resolve_schedule(program, old.schedule)
    candidate = Candidate(steps, compiler.generate(program, steps, device.machine, threads))
    [(_, result)] = bench.measure(task, [candidate], None, lambda: False)
    if result.bundle is None:
        raise BundleError(f"the rebuilt kernel was refused ({result.state}): {result.error}")
    return Bundle.read(result.bundle).renamed([tensor["name"] for tensor in manifest["inputs"]]).to_bytes()
