"""Routes for jobs and their trials."""

import asyncio
import logging
from typing import Annotated

from fastapi import APIRouter, Header, Path, Query, Response

from db import endings, jobs, tables, workers
from db.paging import Slice
from service.api import responses
from service.api.context import Context, Filter, Paging, Service, fetch, paged
from service.errors import Refusal
from service.jobs import submission
from service.schemas import Job, JobRequest, Page, Pruned, Series, State, TargetName, Trial
from tuner.records import TrialState
from tuner.targets.table import TARGETS

SERIES_SIZE = 20_000
PRUNE_BATCH = 50  # jobs to a transaction, so that searches can write in between

log = logging.getLogger(__name__)
router = APIRouter(prefix="/v1/jobs", tags=["jobs"])


IdempotencyKey = Annotated[str | None, Header(min_length=1, max_length=255)]


@router.post("", status_code=202)
async def submit_job(
    service: Context, request: JobRequest, response: Response, idempotency_key: IdempotencyKey = None
) -> Job:
    """Tune a computation. A request repeated with the same `Idempotency-Key` gives the same job."""
    row = submission.job_row(request, await service.analyse(request), service.settings)
    return await accept(service, row, idempotency_key, response)


async def accept(
    service: Service, row: tables.Job, idempotency_key: str | None, response: Response, model: bytes | None = None
) -> Job:
    row.idempotency_key = idempotency_key
    row = await asyncio.to_thread(
        submission.submit, service.database, service.settings, row, service.reserved is not None, service.missing, model
    )
    if service.reserved is not None:
        service.reserved.append(row.id)
    if service.supervisor:
        service.supervisor.wake()
    log.info("job accepted", extra={"job": row.id, "operator": row.name, "target": row.target})
    response.headers["Location"] = f"/v1/jobs/{row.id}"
    return await asyncio.to_thread(lambda: service.job_view(row, service.online_workers()))


@router.get("")
def list_jobs(
    service: Context,
    part: Paging,
    q: Annotated[str, Query(max_length=200, description="Words in the name, target, types or shapes (128x64).")] = "",
    state: State | None = None,
    target: TargetName | None = None,
    name: Filter = None,
    computation: Filter = None,
    key: Filter = None,
    device: Filter = None,
) -> Page[Job]:
    """Newest first."""
    filters = {"state": state, "target": target, "name": name, "computation": computation, "key": key}
    with service.database.read() as session:
        rows = jobs.find(session, part, q.replace("×", "x").split(), device_kind=device, **filters)
        online = workers.online(session)
    return paged(rows, lambda row: service.job_view(row, online))


@router.post("/prune")
def prune_jobs(service: Context, older_than_days: Annotated[float, Query(ge=0, le=1e6)]) -> Pruned:
    """Delete the jobs that ended that long ago. Best kernels stay."""
    deleted = 0
    while True:
        with service.database.write(exclusive=True) as session:
            ids = jobs.finished_before(session, older_than_days * 24 * 3600, PRUNE_BATCH)
            jobs.remove(session, ids)
        deleted += len(ids)
        if len(ids) < PRUNE_BATCH:
            return Pruned(deleted=deleted)


@router.get("/{id}")
async def get_job(
    service: Context,
    id: str,
    wait: Annotated[float, Query(ge=0, le=3600, description="Seconds to hold the reply until the job ends.")] = 0,
) -> Job:
    def read() -> Job:
        with service.database.read() as session:
            row = fetch(session, tables.Job, id)
            online = workers.online(session) if row.state in tables.UNFINISHED else ()
        return service.job_view(row, online)

    job = await asyncio.to_thread(read)
    if not wait or job.state not in tables.UNFINISHED:
        return job
    await service.waiters.wait(int(job.id), wait)
    return await asyncio.to_thread(read)


@router.post("/{id}/cancel")
def cancel_job(service: Context, id: str) -> Job:
    """Stop the job and keep its best kernel so far. A job that has ended stays as it is."""
    with service.database.write(exclusive=True) as session:
        row = fetch(session, tables.Job, id)
        endings.cancel(session, row)
    service.waiters.look_again()
    return service.job_view(row, ())


@router.delete("/{id}", status_code=204)
def delete_job(service: Context, id: str) -> None:
    """Delete a job that has ended, and its trials. Best kernels stay."""
    with service.database.write(exclusive=True) as session:
        row = fetch(session, tables.Job, id)
        if row.state in tables.UNFINISHED:
            raise Refusal(409, f"job {row.id} is {row.state}; cancel it first")
        jobs.remove(session, [row.id])


@router.get("/{id}/trials")
def list_trials(service: Context, id: str, part: Paging, state: TrialState | None = None) -> Page[Trial]:
    """In the order in which they ended."""
    with service.database.read() as session:
        return paged(jobs.trials(session, fetch(session, tables.Job, id).id, part, state=state), responses.trial)


@router.get("/{id}/trials/{number}")
def get_trial(service: Context, id: str, number: Annotated[int, Path(ge=1, lt=2**31)]) -> Trial:
    with service.database.read() as session:
        for row in jobs.trials(session, fetch(session, tables.Job, id).id, Slice(1), number=number).items:
            return responses.trial(row)
    raise Refusal(404, f"job {id} has no trial {number}")


@router.get("/{id}/series")
def get_series(
    service: Context,
    id: str,
    after: Annotated[int, Query(ge=0, lt=2**31)] = 0,
    part: Annotated[int | None, Query(ge=0, lt=2**31, description="Only those of this kernel of a model.")] = None,
) -> Series:
    """Up to 20,000 trials with numbers above `after`, as columns and without their schedules."""
    with service.database.read() as session:
        job = fetch(session, tables.Job, id)
        columns = jobs.series(session, job.id, after, SERIES_SIZE, part=part)
    return Series.model_validate(
        {"unit": TARGETS[job.target].unit, "more": len(columns["number"]) == SERIES_SIZE, **columns}
    )
