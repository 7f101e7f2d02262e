"""Submitting, following, cancelling and deleting jobs."""

import logging
import re
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import lru_cache
from itertools import groupby
from pathlib import Path
from typing import Annotated, Any

from pydantic import Field
from sqlalchemy.orm import Session

from compiler.model_options import ModelOptions
from compiler.rewrites import Approximation, approximations
from compiler.schedule.cases import WHEN
from db import blobs, deleting, endings, jobs, kernels, space, tables, workers
from db.database import StorageError
from db.paging import Slice
from service.analysis import models
from service.errors import Refusal
from service.jobs import submission
from service.operations import views
from service.operations.rows import PAGE_SIZE, Filter, PageSize, PageToken, Words, fetch, paged, window
from service.operations.service import Service
from service.schemas import Job, JobRequest, ModelRequest, Page, Pruned, Series, State, TargetName, Trial
from tilewright.bundle import Bundle
from tilewright.errors import BundleError
from tuner.records import OnnxFiles, TrialState
from tuner.targets.table import TARGETS

SERIES_SIZE = 20_000

_REMEMBERED_KERNELS = 16_384
_Position = Annotated[int, Field(ge=0, lt=2**31)]

log = logging.getLogger(__name__)


class Jobs:
    def __init__(self, service: Service) -> None:
        self._service, self._database = service, service.database
        # Lists of jobs are polled, a model's schedule is long, and a kernel's id is never reused.
        self._approximations = lru_cache(_REMEMBERED_KERNELS)(self._read_approximations)
        self._noted = lru_cache(_REMEMBERED_KERNELS)(self._read_notes)

    def submit_job(self, request: JobRequest, idempotency_key: str | None = None) -> Job:
        analysis = self._service.analyse(request)
        return self._start(submission.job_row(request, analysis, self._service.settings, idempotency_key))

    def submit_model(
        self, request: ModelRequest, name: str, onnx: Path, data: Mapping[str, Path], idempotency_key: str | None = None
    ) -> Job:
        """`data` has the files of external data, by the locations that the ONNX file names."""
        settings, analysts = self._service.settings, self._service.analysts
        submission.budget(request, settings)
        submission.check_model_size(sum(path.stat().st_size for path in (onnx, *data.values())), settings)
        name = re.sub(r"\W", "_", name)[:100] or "model"
        analysis, files = analysts.ask_new_process(models.analyse_model, onnx, data, request, name)
        return self._start(submission.job_row(request, analysis, settings, idempotency_key), files)

    def _start(self, row: tables.Job, files: OnnxFiles | None = None) -> Job:
        """Every job is run through here, whoever asks: it is stored, and the supervisor gives it a search process."""
        service, supervisor = self._service, self._service.supervisor
        row.seconds_used = 0.0 if service.started is None else time.monotonic() - service.started
        reserve = supervisor is not None and supervisor.own_jobs_only
        row = submission.submit(self._database, service.settings, row, files, reserve, service.missing)
        if supervisor:
            for each in (*self._children(row), row):
                supervisor.notice(each.id)
        log.info("job accepted", extra={"job": row.id, "operator": row.name, "target": row.target})
        return self._view(row, service.online_workers())

    def list_jobs(
        self,
        q: Words = "",
        state: State | None = None,
        target: TargetName | None = None,
        name: Filter = None,
        computation: Filter = None,
        key: Filter = None,
        device: Filter = None,
        page_size: PageSize = PAGE_SIZE,
        page_token: PageToken = "",
    ) -> Page[Job]:
        """Newest first."""
        filters = {"state": state, "target": target, "name": name, "computation": computation, "key": key}
        with self._database.read() as session:
            rows = jobs.find(session, window(page_size, page_token), [q], device_kind=device, **filters)
            online = workers.online(session)
        return paged(rows, lambda row: self._view(row, online, with_remarks=False))

    def get_job(self, id: str) -> Job:
        with self._database.read() as session:
            row = fetch(session, tables.Job, id)
            online = workers.online(session) if row.state in tables.UNFINISHED else ()
        return self._view(row, online)

    def cancel_job(self, id: str) -> Job:
        """Stop the job and keep its best kernel so far. A job that has ended stays as it is."""

        def cancel(session: Session) -> tables.Job:
            endings.cancel(session, row := fetch(session, tables.Job, id))
            return row

        row = space.freeing(self._database, cancel)
        with suppress(StorageError):  # the job is cancelled all the same, and its files are collected later
            blobs.collect(self._database)
        self._service.announce_ending()
        return self._view(row, ())

    def delete_job(self, id: str) -> None:
        """Delete a job that has ended, and its trials. Best kernels stay."""
        with self._database.read() as session:
            row = fetch(session, tables.Job, id)
        deleting.delete_job(self._database, row)

    def prune_jobs(self, older_than_days: Annotated[float, Field(ge=0, le=1e6)]) -> Pruned:
        """Delete the jobs that ended that long ago. Best kernels stay."""
        return Pruned(deleted=deleting.prune(self._database, older_than_days * 24 * 3600))

    def list_trials(
        self, id: str, state: TrialState | None = None, page_size: PageSize = PAGE_SIZE, page_token: PageToken = ""
    ) -> Page[Trial]:
        """In the order in which they ended."""
        with self._database.read() as session:
            job = fetch(session, tables.Job, id)
            rows = jobs.trials(session, job.id, window(page_size, page_token), state=state)
            computations = kernels.computations_of(session, job.part_ids)
        return paged(rows, lambda row: views.trial(row, job, computations))

    def get_trial(self, id: str, number: Annotated[int, Field(ge=1, lt=2**31)]) -> Trial:
        with self._database.read() as session:
            job = fetch(session, tables.Job, id)
            for row in jobs.trials(session, job.id, Slice(1), number=number).items:
                return views.trial(row, job, kernels.computations_of(session, job.part_ids))
        raise Refusal(404, f"job {id} has no trial {number}")

    def get_series(self, id: str, after: _Position = 0, part: _Position | None = None) -> Series:
        """Up to 20,000 trials with numbers above `after`, as columns and without their schedules.

        For a model, `part` picks the trials of one of its kernels.
        """
        with self._database.read() as session:
            job = fetch(session, tables.Job, id)
            columns = jobs.series(session, job.id, after, SERIES_SIZE, part=part)
            columns["delivered"] = _delivered(session, job, part)
        columns["box"] = [views.box(box, views.size_names_of(job, part)) for box in columns["box"]]
        more = len(columns["number"]) == SERIES_SIZE
        return Series.model_validate({"unit": TARGETS[job.target].unit, "more": more, **columns})

    def _view(self, row: tables.Job, online: Sequence[tables.Worker], with_remarks: bool = True) -> Job:
        """This may read the database, so call it with no session open."""
        if row.kernel_id is None:
            return views.job(row, online, children=self._children(row))
        own = {None: row.kernel_id} if row.parts is None else {p["name"]: p["kernel_id"] for p in row.parts}
        remarks = (
            each | {"kernel": name} for name, id in own.items() if id for each in self._noted(int(id), "remarks")
        )
        errors = self._noted(row.kernel_id, "rounding_errors") if ModelOptions.of(row.request).rounds else None
        notes = self._approximations(row.kernel_id), [*remarks] if with_remarks else None, errors
        return views.job(row, online, *notes, self._children(row))

    def _children(self, row: tables.Job) -> Sequence[tables.Job]:
        if row.machine or not row.request.get("machines"):
            return ()
        with self._database.read() as session:
            return jobs.children(session, row.id)

    def _read_notes(self, kernel_id: int, field: str) -> list[dict[str, Any]]:
        with self._database.read() as session, suppress(BundleError):  # a damaged bundle must not hide its job
            if kernel := session.get(tables.Kernel, kernel_id):
                return list(Bundle.read(kernel.bundle).manifest.fields.get(field, ()))
        return []

    def _read_approximations(self, kernel_id: int) -> list[Approximation] | None:
        with self._database.read() as session:
            kernel = session.get(tables.Kernel, kernel_id)
        return approximations(kernel.schedule) if kernel else None


def _delivered(session: Session, job: tables.Job, part: int | None) -> Sequence[int]:
    """If sizes vary, each case of the kernel's schedule was a trial."""
    kernel_id = job.kernel_id if part is None else dict(enumerate(job.parts or ())).get(part, {}).get("kernel_id")
    if not (kernel := session.get(tables.Kernel, kernel_id) if kernel_id else None):
        return []
    cases = [
        [*steps] for is_heading, steps in groupby(kernel.schedule, lambda s: s.get("op") == WHEN) if not is_heading
    ]
    return jobs.trials_with(session, job.id, part, [kernel.schedule, *cases])
