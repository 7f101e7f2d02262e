"""A client that needs no server. It calls the service's operations directly, on this machine's database."""

import json
import re
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from importlib import import_module
from itertools import chain
from pathlib import Path
from typing import Literal

from pydantic import BaseModel, ValidationError, validate_call

from db import owners
from db.jobs import unfinished_among
from service import logs
from service.errors import Refusal, explain
from service.jobs.fleet import open_fleet
from service.operations.catalog import Catalog
from service.operations.jobs import Jobs
from service.operations.kernels import Kernels
from service.operations.lookup import Lookup
from service.operations.rows import is_row_id
from service.operations.service import EXPECTED_ERRORS, Service, as_refusal, open_service
from service.operations.table import routes
from service.schemas import Job, JobRequest, ModelRequest
from service.scratch import scratch_folder, write_file
from service.settings import Settings
from service.storage import open_storage
from tilewright.client import Client, ModelPath, Query
from tilewright.records import Record, ServiceError
from tilewright.uploads import ModelUpload
from tuner.processes.forks import open_template

_POLL_SECONDS = 0.5  # matters only for a job that another process ends


def prepare_to_run_jobs(*modules: str) -> None:
    """Imports what the child processes need, and these modules too, so that each child is only a fork."""
    for module in ("service.jobs.search_process", *modules):
        with suppress(ImportError):  # the job will say which optional package it lacks
            import_module(module)
    open_template()


@contextmanager
def local_client(settings: Settings, runs_jobs: bool, started: float | None = None) -> Iterator["LocalClient"]:
    """It runs only the jobs that are submitted through it, and leaves the others in the database to their servers.

    A command with one job gives the time at which it `started`, and its job's `seconds` then count from there.
    """
    level = settings.log_level if "log_level" in settings.model_fields_set else "warning"
    settings = settings.model_copy(update={"cluster": None, "warm_searches": 1, "log_level": level})
    logs.configure(settings)
    with ExitStack() as stack:
        database = stack.enter_context(closing(open_storage(settings)))
        owners.cancel_abandoned(database)
        fleet = stack.enter_context(closing(open_fleet(settings))) if runs_jobs else None
        service = stack.enter_context(open_service(settings, database, fleet, own_jobs_only=True))
        service.started = started
        yield stack.enter_context(LocalClient(service))


class LocalClient(Client):
    """It has every method of `Client`, and replaces only the three that speak HTTP."""

    def __init__(self, service: Service) -> None:
        self._service = service
        self._jobs, self._kernels, self._lookup = Jobs(service), Kernels(service), Lookup(service)
        self._routes = list(chain(*routes(self._jobs, self._kernels, self._lookup, Catalog(service)).values()))
        self._ending = threading.Event()
        service.listeners.append(self._ending.set)

    def close(self) -> None:
        """Cancels its jobs that have not ended, since nobody else would finish them."""
        for job_id in self._service.supervisor.reserved if self._service.supervisor else ():
            with suppress(*EXPECTED_ERRORS):
                if self._is_unfinished(str(job_id)):
                    self._jobs.cancel_job(str(job_id))

    def _call(
        self, method: str, path: str, query: Query = None, body: object = None, key: str | None = None, wait: float = 0
    ) -> Record:
        with as_service_errors():
            operation, arguments = self._operation(method, path)
            if body is not None:
                arguments["request"] = JobRequest.model_validate(body)
            if key:
                arguments["idempotency_key"] = key
            return _record(validate_call(operation)(**arguments, **query or {}))

    def _upload(self, path: ModelPath, upload: ModelUpload, key: str | None) -> Record:
        with as_service_errors(), scratch_folder() as folder:
            request = ModelRequest.model_validate(upload.options)
            onnx = upload.onnx if isinstance(upload.onnx, Path) else write_file(folder / "onnx", [upload.onnx]).path
            if path == "models/lookup":
                return _record(self._lookup.lookup_model(request, onnx, upload.data))
            return _record(self._jobs.submit_model(request, upload.name, onnx, upload.data, key))

    def _fetch(self, kernel_id: str, part: Literal["bundle", "source"]) -> Iterator[bytes]:
        with as_service_errors():
            if part == "source":
                yield self._kernels.get_source(kernel_id).encode()
            else:
                yield from self._kernels.download(kernel_id).chunks

    def _operation(self, method: str, path: str) -> tuple[Callable[..., BaseModel | None], dict[str, object]]:
        """The operation at a path, and the arguments that the path gives it."""
        for route in self._routes:
            pattern = re.sub(r"{(\w+)}", r"(?P<\1>[^/]*)", route.path)
            if route.method == method and (found := re.fullmatch(pattern, f"/{path}")):
                operation = self._wait_for_job if route.operation == self._jobs.get_job else route.operation
                return operation, dict(found.groupdict())
        raise Refusal(404, f"there is nothing at {path:.40}")

    def _wait_for_job(self, id: str, wait: float = 0) -> Job:
        deadline = time.monotonic() + wait
        while True:
            self._ending.clear()
            if (left := deadline - time.monotonic()) <= 0 or not self._is_unfinished(id):
                return self._jobs.get_job(id)
            self._ending.wait(min(left, _POLL_SECONDS))

    def _is_unfinished(self, id: str) -> bool:
        """Far cheaper than reading the whole job, which would take time from its builds."""
        with self._service.database.read() as session:
            return is_row_id(id) and bool(unfinished_among(session, [int(id)]))


def _record(answer: BaseModel | None) -> Record:
    record: Record = json.loads(answer.model_dump_json() if answer else "{}", object_hook=Record)
    return record


@contextmanager
def as_service_errors() -> Iterator[None]:
    try:
        yield
    except (ValidationError, *EXPECTED_ERRORS) as error:
        refusal = Refusal(422, explain(error.errors())) if isinstance(error, ValidationError) else as_refusal(error)
        raise ServiceError(refusal.detail, refusal.document()) from None
