"""Accepting a job."""

from collections.abc import Iterator, Mapping, Sequence

from sqlalchemy.orm import Session

from compiler.ranges import ranges_of
from db import blobs, endings, jobs, leases, owners, space, tables, workers
from db.database import Database
from service.analysis.definitions import Analysis
from service.errors import Refusal
from service.jobs import availability, conversions
from service.schemas import DEFAULT_TARGET, JobOptions, JobRequest, ModelRequest
from service.settings import Settings
from tuner.records import OnnxFiles
from tuner.targets.cpu.stand_ins import can_time

DEFAULT_TRIALS, DEFAULT_SECONDS = 100, 60.0
SHORT_TRIALS, SHORT_SECONDS = 32, 15.0

_INHERITED = "seed", "schedule", "start", "short", "shared", "device_kind", "threads", "owner", "lease_until", "parts"


def budget(request: JobOptions, settings: Settings) -> tuple[int, float]:
    """The ceilings on trials and seconds. If the request gives only one, the other is the server's limit."""
    if request.trials is None and request.seconds is None:
        return min(DEFAULT_TRIALS, settings.max_trials), min(DEFAULT_SECONDS, settings.max_seconds)
    trials = settings.max_trials if request.trials is None else request.trials
    seconds = settings.max_seconds if request.seconds is None else request.seconds
    if trials > settings.max_trials:
        raise Refusal(422, f"trials: more than this server's limit of {settings.max_trials}")
    if seconds > settings.max_seconds:
        raise Refusal(422, f"seconds: more than this server's limit of {settings.max_seconds:g}")
    return trials, seconds


def job_row(request: JobOptions, analysis: Analysis, settings: Settings, idempotency_key: str | None) -> tables.Job:
    trials, seconds = budget(request, settings)
    subject = analysis.subject
    shapes = (tensor["dtype"] + " " + "x".join(map(str, tensor["shape"])) for tensor in subject["inputs"])
    words = [subject["name"], *(getattr(request, field, None) for field in ("operator", "einsum")), request.target]
    words += [f"{name}={given.low}..{given.high}" for name, given in ranges_of(subject["params"]).items()]
    is_brief = trials <= SHORT_TRIALS or seconds <= SHORT_SECONDS
    return tables.Job(
        **subject,
        request=request.model_dump(exclude_unset=True),
        idempotency_key=idempotency_key,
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


def check_model_size(size: int, settings: Settings) -> None:
    if size > settings.max_model_bytes:
        raise Refusal(413, f"the model passes this server's limit of {settings.max_model_bytes} bytes")


def submit(
    database: Database,
    settings: Settings,
    job: tables.Job,
    onnx: OnnxFiles | None,
    reserve: bool,
    missing: Mapping[str, str],
) -> tables.Job:
    """Store a job and its model's files. `reserve` keeps servers on the same database from taking it."""
    with database.read() as session:  # checked again below, but storing files for nothing would be slow
        if first := _admit(session, settings, job):
            return first
    space.require_room(database)
    files = {"": onnx.model, **onnx.external} if onnx else {}
    with blobs.storing(database, list(files.values())) as blob_ids, database.write(exclusive=True) as session:
        if first := _admit(session, settings, job):
            return first
        if reserve:
            job.lease_until, job.owner = leases.expiry(), owners.this_process()
        jobs.add(session, job)
        children = [jobs.add(session, child) for child in _children(job, workers.online(session))]
        for location, blob_id in zip(files, blob_ids(session), strict=True):
            session.add_all(
                tables.ModelFile(job_id=j.id, location=location, blob_id=blob_id) for j in children or [job]
            )
        # This server's own processor is always there, even if its last report has lapsed while the machine slept.
        if not settings.cluster and (job.target, job.device_kind) != (DEFAULT_TARGET, None):
            online = workers.online(session)
            if reason := availability.unavailable(online, job.target, job.device_kind, missing.get(job.target)):
                for each in (job, *children):
                    endings.fail(session, each, reason)
        return job


def _children(job: tables.Job, online: Sequence[tables.Worker]) -> Iterator[tables.Job]:
    """A job for each of the request's machines. Those that a worker can time share the budget equally."""
    names = list(dict.fromkeys(job.request.get("machines") or ()))
    hosts = (
        [conversions.device(w.device) for w in availability.serving(online, job.target, job.device_kind)]
        if names
        else []
    )
    timed = [name for name in names if any(can_time(host, name) for host in hosts)] or names
    for name in names:
        child = tables.Job(**{column: getattr(job, column) for column in (*tables.SUBJECT, *_INHERITED)})
        child.parent_id, child.machine, child.label = job.id, name, f"{job.label} {name}"
        child.request = job.request | {"machines": [name]}
        is_first = name in timed[: job.max_trials % len(timed)]
        child.max_trials, child.max_seconds = job.max_trials // len(timed) + is_first, job.max_seconds / len(timed)
        yield child


def _admit(session: Session, settings: Settings, job: tables.Job) -> tables.Job | None:
    """Give the job that the same idempotency key has made, if there is one. Otherwise the queue must have room."""
    if job.idempotency_key and (first := jobs.with_idempotency_key(session, job.idempotency_key)):
        if _asked(first) != _asked(job):
            raise Refusal(422, f"this Idempotency-Key made job {first.id}, from a different request")
        return first
    if jobs.queue_length(session) >= settings.max_queued_jobs:
        raise Refusal(429, f"the queue is at its limit of {settings.max_queued_jobs} jobs; try again later")
    return None


def _asked(job: tables.Job) -> object:
    return (ModelRequest(**job.request), job.computation) if job.kind == "model" else JobRequest(**job.request)
