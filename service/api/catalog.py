"""Routes that say what the server knows and can do: definitions, history, operators, targets and workers."""

from fastapi import APIRouter

from db import jobs, workers
from service.api import responses
from service.api.context import Context, Paging, paged_list
from service.jobs import availability, submission
from service.schemas import Definition, Device, History, JobRequest, Operator, Page, Target, Worker
from tuner.targets.table import TARGETS

router = APIRouter(prefix="/v1", tags=["catalog"])


@router.post("/check")
async def check_job(service: Context, request: JobRequest) -> Definition:
    """Check a job's definition, schedule and budget, without submitting it."""
    analysis = await service.analyse(request)
    submission.budget(request, service.settings)
    return Definition(**analysis.subject, stages=analysis.stages)


@router.get("/history")
def list_history(service: Context, part: Paging) -> Page[History]:
    """One item for each name that jobs have had, the most recently used first."""
    with service.database.read() as session:
        return paged_list([History(**row._mapping) for row in jobs.by_name(session)], part)


@router.get("/operators")
async def list_operators(service: Context, part: Paging) -> Page[Operator]:
    return paged_list(await service.analysts.ask("library"), part)


@router.get("/targets")
def list_targets(service: Context, part: Paging) -> Page[Target]:
    online = service.online_workers()
    listed = []
    for name in TARGETS:
        reason = availability.unavailable(online, name, lacking=service.missing.get(name))
        devices = {worker.device_kind: Device(**worker.device) for worker in availability.serving(online, name)}
        listed.append(
            Target(
                name=name, unit=TARGETS[name].unit, available=not reason, reason=reason, devices=list(devices.values())
            )
        )
    return paged_list(listed, part)


@router.get("/workers")
def list_workers(service: Context, part: Paging) -> Page[Worker]:
    """The workers of every server on this database. One that was lost is listed as offline for a day."""
    with service.database.read() as session:
        return paged_list([responses.worker(*pair) for pair in workers.everyone(session)], part)
