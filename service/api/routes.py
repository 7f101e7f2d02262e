"""Serving the operations under /v1. Most are served as they stand; the others gain what only HTTP has, like headers."""

import asyncio
from collections.abc import Callable
from concurrent.futures import Executor
from functools import wraps
from typing import Annotated, Any

from fastapi import APIRouter, Header, Query, Request, Response
from fastapi.responses import PlainTextResponse, StreamingResponse

from db.tables import UNFINISHED
from service.api import uploads
from service.api.waiting import Waiters
from service.operations.catalog import Catalog
from service.operations.jobs import Jobs
from service.operations.kernels import Download, Kernels
from service.operations.lookup import Lookup
from service.operations.service import Service
from service.operations.table import routes
from service.schemas import Found, Job, JobRequest

IdempotencyKey = Annotated[str | None, Header(min_length=1, max_length=255)]
Wait = Annotated[float, Query(ge=0, le=3600, description="Seconds to hold the reply until the job ends.")]


class ZipResponse(StreamingResponse):
    media_type = "application/zip"


def _zipped(download: Download) -> Response:
    disposition = f'attachment; filename="{download.filename}"'
    headers = {"Content-Disposition": disposition, "Tilewright-Approximate-Length": str(download.size)}
    return ZipResponse(download.chunks, headers=headers)


def make_router(service: Service, waiters: Waiters, slow_threads: Executor) -> APIRouter:
    """What waits for the compiler or moves much data runs on `slow_threads`, so that it cannot hold up a poll."""
    jobs, kernels, lookup, catalog = Jobs(service), Kernels(service), Lookup(service), Catalog(service)

    def slow(operation: Callable[..., Any]) -> Callable[..., Any]:
        @wraps(operation)
        async def endpoint(*arguments: object, **named: object) -> Any:
            return await asyncio.wrap_future(slow_threads.submit(operation, *arguments, **named))

        return endpoint

    def located(job: Job, response: Response) -> Job:
        response.headers["Location"] = f"/v1/jobs/{job.id}"
        return job

    async def submit_job(request: JobRequest, response: Response, idempotency_key: IdempotencyKey = None) -> Job:
        """Tune a computation. A request repeated with the same `Idempotency-Key` gives the same job."""
        return located(await slow(jobs.submit_job)(request, idempotency_key), response)

    async def submit_model(request: Request, response: Response, idempotency_key: IdempotencyKey = None) -> Job:
        """Tune a whole ONNX model. `options` has a job's fields as JSON, and its `params` size symbolic dimensions.

        Each file of external data is a `data` part, whose file name is the location that the model gives it.
        """
        async with uploads.received(request, service.settings) as form:
            job = await slow(jobs.submit_model)(form.options, form.name, form.onnx, form.data, idempotency_key)
        return located(job, response)

    async def lookup_model(request: Request) -> Found:
        """The best stored model for the form that a model's job takes, or one whose ranges hold its sizes."""
        async with uploads.received(request, service.settings) as form:
            found: Found = await slow(lookup.lookup_model)(form.options, form.onnx, form.data)
        return found

    async def get_job(id: str, wait: Wait = 0) -> Job:
        job = await asyncio.to_thread(jobs.get_job, id)
        if not wait or job.state not in UNFINISHED:
            return job
        await waiters.wait(int(job.id), wait)
        return await asyncio.to_thread(jobs.get_job, id)

    def get_bundle(id: str) -> Response:
        """A zip of the manifest, schedule, source, header and binary, and of a model's weights."""
        return _zipped(kernels.download(id))

    def get_job_bundle(id: str) -> Response:
        """The bundle of the job's kernel, whose inputs and sizes have the job's names."""
        return _zipped(kernels.download_for_job(id))

    adapted: dict[Callable[..., Any], dict[str, Any]] = {
        jobs.submit_job: {"endpoint": submit_job, "status_code": 202},
        jobs.submit_model: {"endpoint": submit_model, "status_code": 202, "openapi_extra": uploads.OPENAPI},
        lookup.lookup_model: {"endpoint": lookup_model, "openapi_extra": uploads.OPENAPI},
        jobs.get_job: {"endpoint": get_job},
        kernels.get_loops: {"response_class": PlainTextResponse},
        kernels.get_source: {"response_class": PlainTextResponse},
        kernels.download: {"endpoint": get_bundle, "response_class": ZipResponse},
        kernels.download_for_job: {"endpoint": get_job_bundle, "response_class": ZipResponse},
    }
    router = APIRouter(prefix="/v1")
    for tag, listed in routes(jobs, kernels, lookup, catalog).items():
        for method, path, operation, is_slow in listed:
            plain: dict[str, Any] = {"endpoint": slow(operation) if is_slow else operation}
            plain["status_code"] = 204 if method == "DELETE" else 200
            router.add_api_route(path, methods=[method], tags=[tag], **plain | adapted.get(operation, {}))
    return router
