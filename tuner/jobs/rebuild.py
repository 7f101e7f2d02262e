"""Builds a bundle's schedule again, for the machine at hand or for a fleet."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from math import inf

import compiler
from compiler.errors import ScheduleError
from compiler.network import Network
from tilewright import BundleError
from tilewright.bundle import Bundle
from tuner.building import fleet
from tuner.building.linking import linked, unbundled
from tuner.building.packaging import build_bundle
from tuner.jobs.first_choices import first_choices
from tuner.jobs.kernel_tasks import kernel_tasks
from tuner.measure.bench import Bench
from tuner.processes.stopping import never
from tuner.records import Candidate, KernelTask, Step, Task
from tuner.targets.cpu.stand_ins import PlayedBench, can_time, playing

_RACE_SECONDS = 0.3


def rebuild(
    old: Bundle,
    bench: Bench,
    threads: int | None = None,
    extern_folder: str | None = None,
    machines: Sequence[str] = (),
) -> Bundle:
    """A checked bundle for the bench's device, or for `machines`, made from the old one's definition and schedule.

    None of the old bundle's code is compiled or run. A fleet's bundle keeps its machines, unless others are given.
    `threads` defaults to the old count, and for the bench's own device to at most its cores.
    Raises `BundleError`, or `DefinitionError` if the definition calls an extern function that is not registered here.
    """
    manifest, device = old.manifest, bench.device
    if manifest.target != device.target:
        raise BundleError(f"a schedule for {manifest.target} cannot be rebuilt for {device.target}; tune it afresh")
    if not (names := fleet.best_first(machines or manifest.machine_names)):
        return _rebuilt(old, bench, threads or min(manifest.threads, device.cores), extern_folder, [fleet.GIVEN])
    if device.target != "cpu":
        raise BundleError(f"only a CPU's bundle can hold several machines, and this one is for {device.target}")
    members = []
    for name in sorted(names, key=lambda name: not can_time(device, name)):
        source, ways, tuned = _origin(old, name, can_time(device, name))
        new = _rebuilt(
            source, PlayedBench(bench, playing(device, name)), threads or manifest.threads, extern_folder, ways
        )
        members.append(fleet.Member(name, new, tuned, device.name if can_time(device, name) else None))
    return fleet.joined(members)


def _origin(old: Bundle, name: str, is_timed: bool) -> tuple[Bundle, list[str], str]:
    """The bundle whose definition a machine takes, where its schedules come from, and what its manifest should say."""
    for entry in old.manifest.fields.get("machines", ()):
        if entry["name"] == name:
            return old.machine(name), [fleet.GIVEN], entry["tuned"]
    source = old.machine(old.manifest.machine_names[0]) if old.manifest.machine_names else old
    if any(step.get("op") == "set_layout" for step in source.schedule):  # any other would take other arguments
        return source, [fleet.GIVEN], fleet.GIVEN
    if is_timed:
        return source, [fleet.GIVEN, fleet.COST_MODEL], fleet.MEASUREMENT
    return source, [fleet.COST_MODEL], fleet.COST_MODEL


def _rebuilt(old: Bundle, bench: Bench, threads: int, extern_folder: str | None, ways: Sequence[str]) -> Bundle:
    manifest = old.manifest
    stated = manifest.definition, manifest.params, manifest.target, threads, manifest.rewrites
    if manifest.is_model:
        return _rebuilt_model(old, Task(*stated), bench, ways)
    new = Bundle.read(_checked(KernelTask(*stated, extern_folder), old.schedule, bench, ways))
    return new.renamed([tensor.name for tensor in manifest.inputs], [size.name for size in manifest.sizes])


def _rebuilt_model(old: Bundle, task: Task, bench: Bench, ways: Sequence[str]) -> Bundle:
    """Each kernel is checked, but not the whole. The calls are the ones that were checked against the ONNX file."""
    if not (old.weights and old.manifest.weights_sha256):
        raise BundleError("the bundle is damaged: it has no weights")
    network, weights = Network.of(old.manifest.fields), (old.manifest.weights_sha256, old.manifest.weight_bytes)
    pairs = zip(kernel_tasks(task, network), old.schedule, strict=True)
    kernels = [unbundled(_checked(kernel, entry["steps"], bench, ways)) for kernel, entry in pairs]
    whole = linked(network, weights, kernels, bench.device.machine, task.threads)
    detached = Bundle.read(build_bundle(whole.code, whole.schedule, task, bench.device.machine))
    findings = {key: value for key, value in old.manifest.fields.items() if key == "rounding_errors"}
    findings |= {key: value for k in kernels for key, value in k.code.manifest.items() if key == "checked"}
    return replace(detached.updated(**findings), weights=old.weights)


def _checked(task: KernelTask, schedule: list[Step], bench: Bench, ways: Sequence[str]) -> bytes:
    """The given schedule's kernel, or that of the cost model's choice, or the faster of the two."""
    program, candidates = task.program(), []
    if fleet.GIVEN in ways:
        with suppress(*[ScheduleError] * (len(ways) > 1)):
            steps = compiler.resolve_schedule(program, schedule)
            candidates.append(Candidate(steps, compiler.generate(program, steps, bench.device.machine, task.threads)))
    if fleet.COST_MODEL in ways:
        candidates.append(next(first_choices(task, bench.device, 0, [])).candidate)
    results = [result for _, result in bench.measure(task, candidates, None, never)]
    if not (bundles := [result.bundle for result in results if result.bundle]):
        raise BundleError(f"the rebuilt kernel was refused ({results[0].state}): {results[0].error}")
    costs = bench.compare(task, bundles, _RACE_SECONDS, never) if len(bundles) > 1 else [None]
    return min(zip(bundles, costs, strict=True), key=lambda pair: pair[1].value if pair[1] else inf)[0]
