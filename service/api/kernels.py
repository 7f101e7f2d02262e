"""Routes for stored kernels."""

import asyncio
from typing import Annotated, Any

from fastapi import APIRouter, Query, Response
from fastapi.responses import PlainTextResponse

from db import kernels, tables, workers
from db.paging import Slice
from service.api import responses
from service.api.context import ID_PATTERN, Context, Filter, Paging, Service, fetch, paged
from service.errors import Refusal
from service.jobs import availability, conversions
from service.schemas import JobRequest, Kernel, Page, Steps, TargetName
from tilewright.bundle import Bundle
from tuner.building.packaging import labelled

router = APIRouter(prefix="/v1/kernels", tags=["kernels"])


class ZipResponse(Response):
    media_type = "application/zip"


@router.get("")
def list_kernels(
    service: Context,
    part: Paging,
    best: Annotated[bool | None, Query(description="Only those that are, or are not, the best for their key.")] = None,
    target: TargetName | None = None,
    name: Filter = None,
    computation: Filter = None,
    key: Filter = None,
    device: Filter = None,
    job_id: Annotated[str | None, Query(pattern=ID_PATTERN)] = None,
) -> Page[Kernel]:
    """Newest first."""
    filters = {"target": target, "name": name, "computation": computation, "key": key, "device_kind": device}
    with service.database.read() as session:
        return paged(kernels.find(session, part, best, job_id=job_id and int(job_id), **filters), responses.kernel)


@router.post("/lookup")
async def lookup_kernel(service: Context, request: JobRequest) -> Kernel:
    """The best stored kernel for a job's computation, target and device. Never tunes.

    It may have been tuned under other names; `inputs` and `outputs` give those of this request.
    """
    analysis = await service.analyse(request)
    same = {column: analysis.subject[column] for column in ("computation", "target", "rewrites")}

    def find() -> tables.Kernel:
        with service.database.read() as session:
            online = workers.online(session)
            rows = kernels.find(session, Slice(1000), True, compiler_version=analysis.compiler_version, **same).items
        # With no worker at hand any kind of device will do, so that kernels can be fetched while a cluster is down.
        kinds: list[str | None] = [
            worker.device_kind for worker in availability.serving(online, request.target, request.device)
        ]
        for kind in kinds or [request.device]:
            for row in rows:
                if kind in (None, row.device_kind) and row.threads == (request.chosen_threads or row.device["cores"]):
                    return row
        raise Refusal(404, f"no kernel is stored for this {analysis.subject['name']} on {request.target}")

    found = responses.kernel(await asyncio.to_thread(find))
    return Kernel.model_validate(dict(found) | {side: analysis.subject[side] for side in ("inputs", "outputs")})


@router.get("/{id}")
def get_kernel(service: Context, id: str) -> Kernel:
    return responses.kernel(_row(service, id))


@router.get("/{id}/schedule")
def get_schedule(service: Context, id: str) -> Steps:
    """The steps, which a job takes as its `schedule` or `start` together with the kernel's `definition`."""
    return _row(service, id).schedule


@router.get("/{id}/loops", response_class=PlainTextResponse)
async def get_loops(service: Context, id: str) -> str:
    """The loop nest that the schedule makes."""
    row = await asyncio.to_thread(_row, service, id)
    machine = conversions.device(row.device).machine
    if row.kind == "model":
        raise Refusal(404, f"kernel {row.id} is a whole model; each of its kernels has a loop nest of its own")
    arguments = (row.definition, row.params, row.schedule, machine, row.threads, service.settings.externs)
    return str(await service.analysts.ask("loop_nest", *arguments))


@router.get("/{id}/source", response_class=PlainTextResponse)
def get_source(service: Context, id: str) -> str:
    """The generated source."""
    return _bundle(service, id)[1].file("source").decode()


@router.get("/{id}/manifest")
def get_manifest(service: Context, id: str) -> dict[str, Any]:
    """The bundle's manifest.json."""
    return _bundle(service, id)[1].manifest.fields


@router.get("/{id}/bundle", response_class=ZipResponse)
def get_bundle(service: Context, id: str) -> Response:
    """A zip of the manifest, schedule, source, header and binary."""
    filename, content = _bundle(service, id)
    return ZipResponse(content.to_bytes(), headers={"Content-Disposition": f'attachment; filename="{filename}"'})


def _row(service: Service, id: str) -> tables.Kernel:
    with service.database.read() as session:
        return fetch(session, tables.Kernel, id)


def _bundle(service: Service, id: str) -> tuple[str, Bundle]:
    """Its file's name and content."""
    with service.database.read() as session:
        row = fetch(session, tables.Kernel, id)
        return f"{row.name[:80] if row.name.isascii() else 'kernel'}-{row.id}.zip", labelled(
            Bundle.read(row.bundle), row.schedule
        )
