"""The routes under /v1. Most are an operation as it stands; the others add what only HTTP has, such as headers."""

import asyncio
from collections.abc import Callable
from concurrent.futures import Executor
from functools import partial, wraps
from typing import Annotated, Any

from fastapi import APIRouter, Header, Query, Request, Response
from fastapi.responses import PlainTextResponse, StreamingResponse

from db.tables import UNFINISHED
from service.api import uploads
from service.api.waiting import Waiters
from service.operations.catalog import Catalog
from service.operations.jobs import Jobs
from service.operations.kernels import Kernels
from service.operations.service import Service
from service.schemas import Job, JobRequest

IdempotencyKey = Annotated[str | None, Header(min_length=1, max_length=255)]
Wait = Annotated[float, Query(ge=0, le=3600, description="Seconds to hold the reply until the job ends.")]


class ZipResponse(StreamingResponse):
    media_type = "application/zip"


def make_router(service: Service, waiters: Waiters, slow_threads: Executor) -> APIRouter:
    """What waits for the compiler or moves much data runs on `slow_threads`, so that it cannot hold up a poll."""
    jobs, kernels, catalog = Jobs(service), Kernels(service), Catalog(service)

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
        """Tune a whole ONNX model. `options` has a job's fields as JSON, and its `params` fix symbolic dimensions.

        Each file of external data is a `data` part, whose file name is the location that the model gives it.
        """
        async with uploads.received(request, service.settings) as form:
            job = await slow(jobs.submit_model)(form.options, form.name, form.onnx, form.data, idempotency_key)
        return located(job, response)

    async def get_job(id: str, wait: Wait = 0) -> Job:
        job = await asyncio.to_thread(jobs.get_job, id)
        if not wait or job.state not in UNFINISHED:
            return job
        await waiters.wait(int(job.id), wait)
        return await asyncio.to_thread(jobs.get_job, id)

    def get_bundle(id: str) -> Response:
        """A zip of the manifest, schedule, source, header and binary, and of a model's weights."""
        download = kernels.download(id)
        disposition = f'attachment; filename="{download.filename}"'
        return ZipResponse(download.chunks, headers={"Content-Disposition": disposition})

    router = APIRouter(prefix="/v1")

    def add(tag: str, method: str, path: str, endpoint: Callable[..., Any], **options: Any) -> None:
        router.add_api_route(path, endpoint, methods=[method], tags=[tag], **options)

    route = partial(add, "jobs")
    route("POST", "/jobs", submit_job, status_code=202)
    route("POST", "/models", submit_model, status_code=202, openapi_extra={"requestBody": uploads.BODY_SCHEMA})
    route("GET", "/jobs", jobs.list_jobs)
    route("POST", "/jobs/prune", slow(jobs.prune_jobs))
    route("GET", "/jobs/{id}", get_job)
    route("POST", "/jobs/{id}/cancel", jobs.cancel_job)
    route("DELETE", "/jobs/{id}", slow(jobs.delete_job), status_code=204)
    route("GET", "/jobs/{id}/trials", jobs.list_trials)
    route("GET", "/jobs/{id}/trials/{number}", jobs.get_trial)
    route("GET", "/jobs/{id}/series", jobs.get_series)

    route = partial(add, "kernels")
    route("GET", "/kernels", kernels.list_kernels)
    route("POST", "/kernels/lookup", slow(kernels.lookup_kernel))
    route("GET", "/kernels/{id}", kernels.get_kernel)
    route("DELETE", "/kernels/{id}", slow(kernels.delete_kernel), status_code=204)
    route("GET", "/kernels/{id}/schedule", kernels.get_schedule)
    route("GET", "/kernels/{id}/loops", slow(kernels.get_loops), response_class=PlainTextResponse)
    route("GET", "/kernels/{id}/source", kernels.get_source, response_class=PlainTextResponse)
    route("GET", "/kernels/{id}/manifest", kernels.get_manifest)
    route("GET", "/kernels/{id}/bundle", get_bundle, response_class=ZipResponse)

    route = partial(add, "catalog")
    route("POST", "/check", slow(catalog.check_job))
    route("GET", "/history", catalog.list_history)
    route("GET", "/operators", slow(catalog.list_operators))
    route("GET", "/targets", catalog.list_targets)
    route("GET", "/workers", catalog.list_workers)
    route("GET", "/limits", catalog.get_limits)
    return router
