"""An attempt at a job with `machines`. Each machine has had a job of its own, and this one joins their kernels."""

from dataclasses import asdict, replace

from sqlalchemy.orm import Session

from db import endings, jobs, tables
from service.jobs import conversions
from service.jobs.attempt import Attempt
from service.params import size_names
from tilewright.bundle import Bundle
from tuner.building import fleet
from tuner.building.packaging import labelled
from tuner.jobs.kernel import key_for
from tuner.records import UNTIMED, Task


def fleet_suffix(machines: list[str]) -> str:
    """What follows its host's kind of device, in the kind under which a fleet's bundle is stored."""
    return f"@for-{'.'.join(sorted(set(machines)))}"


def attempt_fleet(attempt: Attempt) -> None:
    job, names = attempt.job, fleet.best_first(attempt.job.request["machines"])
    with attempt.database.read() as session:
        children = {child.machine: child for child in jobs.children(session, job.id)}
        fault = next(filter(None, (_fault(name, children.get(name)) for name in names)), None)
        kernels = {} if fault else {name: session.get_one(tables.Kernel, children[name].kernel_id) for name in names}
        # The first describes the whole, so it should be one that has a time.
        names.sort(key=lambda name: name in kernels and kernels[name].cost["unit"] == UNTIMED.unit)
        members = [] if fault else [_member(session, name, kernels[name], job) for name in names]
        weights_id = None if fault else kernels[names[0]].weights_id
    if fault:
        return attempt.fail(fault)

    first, bundle = kernels[names[0]], fleet.joined(members).to_bytes()
    device = conversions.device(first.device)
    device = replace(device, kind=device.host_kind + fleet_suffix(names))
    found = tables.Checkpoint(schedule=first.schedule, cost=first.cost, bundle=bundle, weights_id=weights_id)
    with attempt.writing(exclusive=True) as (session, row):
        row.device, row.device_kind, row.threads = asdict(device), device.kind, first.threads
        row.key = key_for(str(children[names[0]].key), Task("", {}, job.target, first.threads, job.rewrites), device)
        row.compiler_version, row.baseline = first.compiler_version, children[names[0]].baseline
        row.parts = children[names[0]].parts
        incumbent = endings.incumbent_of(session, tables.Search.of(row))
        is_stored = incumbent is not None and incumbent.bundle == bundle
        endings.succeed(session, row, None if is_stored else found, True, children[names[0]].stopped)


def _fault(name: str, child: tables.Job | None) -> str | None:
    if child is None:
        return f"the job for {name} was deleted"
    if child.state == "failed" or child.kernel_id is None:
        return f"{name} has no kernel, since its job {child.id} {child.state}" + f": {child.error}" * bool(child.error)
    return None


def _member(session: Session, name: str, kernel: tables.Kernel, job: tables.Job) -> fleet.Member:
    bundle = labelled(Bundle.read(kernel.bundle), kernel.schedule)
    if job.kind != "model":  # it may have been tuned under other names
        bundle = bundle.renamed([tensor["name"] for tensor in job.inputs], size_names(job.params))
    maker = session.get(tables.Job, kernel.job_id) if kernel.job_id else None
    if maker and maker.schedule is not None:
        tuned = fleet.GIVEN
    else:
        tuned = fleet.MEASUREMENT if (maker.searches if maker else kernel.baseline) else fleet.COST_MODEL
    return fleet.Member(name, bundle, tuned, None if kernel.cost["unit"] == UNTIMED.unit else kernel.device["name"])
