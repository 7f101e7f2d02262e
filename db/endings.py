"""Ending a job, in an exclusive transaction: its best kernel is stored, and may become its key's best."""

from sqlalchemy import delete
from sqlalchemy.orm import Session

from db import kernels
from db.columns import Now
from db.tables import SUBJECT, UNFINISHED, Checkpoint, Job, Kernel, Upload

_PLACEMENT = ("key", "device_kind", "device", "threads", "compiler_version", "baseline")


def rival(session: Session, job: Job) -> Kernel | None:
    """The stored best that this job's kernel would replace."""
    return kernels.best_for(session, job.key) if job.shared else None


def succeed(session: Session, job: Job, found: Checkpoint | None, beat_rival: bool, stopped: str) -> None:
    incumbent = rival(session, job)
    own = _store(session, job, found, incumbent, beat_rival) if found else None
    keeps_own = own is not None and (beat_rival or not job.searches)
    _end(session, job, "succeeded", stopped, own, own if keeps_own else incumbent or own)


def offer(session: Session, job: Job, found: Checkpoint | None, beaten_id: int | None) -> None:
    """Store one of a model's kernels if its key has no best, or if it has beaten the one that is the best now."""
    incumbent = rival(session, job)
    if found and (incumbent is None or incumbent.id == beaten_id):
        _store(session, job, found, incumbent, beat_rival=True)


def cancel(session: Session, job: Job) -> None:
    """Ends the job at once, from its checkpoint. Its search finds the lease gone."""
    session.refresh(job, with_for_update=True)
    if job.state in UNFINISHED:
        _cut_short(session, job, "cancelled", "cancelled")


def fail(session: Session, job: Job, error: str) -> None:
    job.error = error
    _cut_short(session, job, "failed", None)


def _cut_short(session: Session, job: Job, state: str, stopped: str | None) -> None:
    """With no head-to-head timing the key's best stays, but the job still answers with the faster on record."""
    incumbent = rival(session, job)
    found = session.get(Checkpoint, job.id)
    own = _store(session, job, found, incumbent, beat_rival=False) if found else None
    offers = [own, incumbent] if job.searches and state == "cancelled" else [own]
    _end(session, job, state, stopped, own, min(filter(None, offers), key=lambda k: k.cost["value"], default=None))


def _store(session: Session, job: Job, found: Checkpoint, incumbent: Kernel | None, beat_rival: bool) -> Kernel:
    copied = {column: getattr(job, column) for column in (*SUBJECT, *_PLACEMENT)}
    kernel = Kernel(**copied, job_id=job.id, cost=found.cost, schedule=found.schedule, bundle=found.bundle)
    if incumbent and beat_rival:
        incumbent.best_for = None
        session.flush()
    if job.shared and (beat_rival or not incumbent):
        kernel.best_for = job.key
    session.add(kernel)
    session.flush()
    return kernel


def _end(
    session: Session, job: Job, state: str, stopped: str | None, own: Kernel | None, answer: Kernel | None
) -> None:
    job.state, job.stopped, job.finished_at = state, stopped, Now()
    job.own_kernel_id = own.id if own else None
    job.kernel_id, job.best = (answer.id, answer.cost) if answer else (None, None)
    for table in (Checkpoint, Upload):
        session.execute(delete(table).filter_by(job_id=job.id))
    session.flush()
    session.refresh(job)
