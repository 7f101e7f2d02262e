"""Accepting a job."""

from collections.abc import Mapping

from db import endings, jobs, leases, tables, workers
from db.database import Database
from service.analysis.pool import Analysis
from service.errors import Refusal
from service.jobs import availability
from service.schemas import JobOptions, JobRequest, ModelRequest
from service.settings import Settings

DEFAULT_TRIALS, DEFAULT_SECONDS = 100, 60.0
SHORT_TRIALS, SHORT_SECONDS = 32, 15.0


def budget(request: JobOptions, settings: Settings) -> tuple[int, float]:
    """Giving only one ceiling lifts the other to the server's limit."""
    if request.trials is None and request.seconds is None:
        return min(DEFAULT_TRIALS, settings.max_trials), min(DEFAULT_SECONDS, settings.max_seconds)
    trials = settings.max_trials if request.trials is None else request.trials
    seconds = settings.max_seconds if request.seconds is None else request.seconds
    if trials > settings.max_trials:
        raise Refusal(422, f"trials: more than this server's limit of {settings.max_trials}")
    if seconds > settings.max_seconds:
        raise Refusal(422, f"seconds: more than this server's limit of {settings.max_seconds:g}")
    return trials, seconds


def job_row(request: JobOptions, analysis: Analysis, settings: Settings) -> tables.Job:
    trials, seconds = budget(request, settings)
    subject = analysis.subject
    shapes = (tensor["dtype"] + " " + "x".join(map(str, tensor["shape"])) for tensor in subject["inputs"])
    words = [subject["name"], *(getattr(request, field, None) for field in ("operator", "einsum")), request.target]
    is_brief = trials <= SHORT_TRIALS or seconds <= SHORT_SECONDS
    return tables.Job(
        **subject,
        request=request.model_dump(exclude_unset=True),
        label=" ".join(filter(None, [*words, *shapes])),
        max_trials=trials,
        max_seconds=seconds,
        seed=request.seed,
        schedule=analysis.schedule,
        start=analysis.start,
        short=analysis.schedule is not None or (is_brief and subject["kind"] == "operator"),
        shared=all(step["op"] != "set_layout" for step in analysis.schedule or analysis.start or ()),
        device_kind=request.device,
        threads=request.chosen_threads,
    )


def submit(
    database: Database,
    settings: Settings,
    job: tables.Job,
    reserve: bool,
    missing: Mapping[str, str],
    model: bytes | None = None,
) -> tables.Job:
    """`reserve` keeps servers on the same database from taking the job."""
    with database.write(exclusive=True) as session:
        if job.idempotency_key and (first := jobs.with_idempotency_key(session, job.idempotency_key)):
            if _asked(first) != _asked(job):
                raise Refusal(422, f"this Idempotency-Key made job {first.id}, from a different request")
            return first
        if jobs.queue_length(session) >= settings.max_queued_jobs:
            raise Refusal(429, f"the queue is at its limit of {settings.max_queued_jobs} jobs; try again later")
        if reserve:
            job.lease_until = leases.expiry()
        jobs.add(session, job)
        if model:
            session.add(tables.Upload(job_id=job.id, content=model))
        # This server's own processor is always there, even if its last report has lapsed while the machine slept.
        may_wait = settings.cluster or (job.target, job.device_kind) == ("cpu", None)
        if not may_wait and (
            reason := availability.unavailable(
                workers.online(session), job.target, job.device_kind, missing.get(job.target)
            )
        ):
            endings.fail(session, job, reason)
        return job


def _asked(job: tables.Job) -> object:
    return (ModelRequest(**job.request), job.computation) if job.kind == "model" else JobRequest(**job.request)
