"""Ending a job, in an exclusive transaction: its best kernel is stored, and may become its key's best.

The *incumbent* is the kernel that is a key's best now. Another replaces it only by beating it in a head-to-head timing,
or by a lower count.
"""

from sqlalchemy import delete, update
from sqlalchemy.orm import Session

from db import jobs, kernels
from db.columns import Now
from db.tables import UNFINISHED, BestChange, Checkpoint, Job, Kernel, Layer, ModelFile, Search

_COPIED_FROM_JOB = ("device_kind", "device", "threads", "compiler_version")
_COPIED_FROM_CHECKPOINT = ("cost", "schedule", "bundle", "weights_id")


def incumbent_of(session: Session, search: Search) -> Kernel | None:
    return kernels.best_for(session, search.shared_key)


def succeed(
    session: Session,
    job: Job,
    found: Checkpoint | None,
    beat_incumbent: bool,
    stopped: str | None,
    gain: float | None = None,
) -> None:
    incumbent = incumbent_of(session, search := Search.of(job))
    own = _store(session, search, found, incumbent, beat_incumbent, gain) if found else None
    keeps_own = own is not None and (beat_incumbent or not job.searches)
    _end(session, job, "succeeded", stopped, own, own if keeps_own else incumbent or own)


def offer(session: Session, search: Search, found: Checkpoint, beaten_id: int | None) -> None:
    """Store one of a model's kernels if its key has no best, or if it has beaten the one that is the best now."""
    incumbent = incumbent_of(session, search)
    if incumbent is None or incumbent.id == beaten_id:
        _store(session, search, found, incumbent, beat_incumbent=True)


def cancel(session: Session, job: Job) -> None:
    """End the job at once, with its checkpoint as its kernel. Its search stops when it finds the lease gone."""
    session.refresh(job, with_for_update=True)
    if job.state in UNFINISHED:
        _cut_short(session, job, "cancelled", "cancelled")
        for child in jobs.children(session, job.id):
            cancel(session, child)


def fail(session: Session, job: Job, error: str) -> None:
    job.error = error
    _cut_short(session, job, "failed", None)


def forget_model_files(session: Session, job: Job) -> None:
    """Their space comes back when blobs are next collected."""
    session.execute(delete(ModelFile).filter_by(job_id=job.id))


def _cut_short(session: Session, job: Job, state: str, stopped: str | None) -> None:
    """There was no head-to-head timing, so only an exact count can win. The job answers with the lower cost."""
    incumbent = incumbent_of(session, search := Search.of(job))
    found = session.get(Checkpoint, job.id)
    wins = found and incumbent and found.cost["unit"] != "seconds" and found.cost["value"] < incumbent.cost["value"]
    own = _store(session, search, found, incumbent, beat_incumbent=bool(wins)) if found else None
    offers = [own, incumbent] if job.searches and state == "cancelled" else [own]
    _end(session, job, state, stopped, own, min(filter(None, offers), key=lambda k: k.cost["value"], default=None))


def _store(
    session: Session,
    search: Search,
    found: Checkpoint,
    incumbent: Kernel | None,
    beat_incumbent: bool,
    gain: float | None = None,
) -> Kernel:
    columns = search.subject | {column: getattr(search.job, column) for column in _COPIED_FROM_JOB}
    columns |= {column: getattr(found, column) for column in _COPIED_FROM_CHECKPOINT}
    kernel = Kernel(**columns, key=search.key, job_id=search.job.id, baseline=search.job.baseline)
    kernel.only_for_models = search.part is not None and (incumbent is None or incumbent.only_for_models)
    if any(isinstance(value, dict) for value in kernel.params.values()):
        kernel.outline = kernels.outline_of(search.subject)
    if incumbent and beat_incumbent:
        incumbent.best_for = None
        session.flush()
    if beat_incumbent or not incumbent:
        kernel.best_for = search.shared_key
    session.add(kernel)
    session.flush()
    if kernel.best_for:
        session.add(BestChange(key=kernel.key, kernel_id=kernel.id, job_id=search.job.id, cost=kernel.cost, gain=gain))
    if search.part is None:
        session.add_all(Layer(model_id=kernel.id, key=key) for key in kernels.keys_of(session, search.job.part_ids))
    return kernel


def _end(
    session: Session, job: Job, state: str, stopped: str | None, own: Kernel | None, answer: Kernel | None
) -> None:
    job.state, job.stopped, job.finished_at = state, stopped, Now()
    job.own_kernel_id = own.id if own else None
    job.kernel_id, job.best = (answer.id, answer.cost) if answer else (None, None)
    if key := Search.of(job).shared_key:
        session.execute(update(Kernel).filter_by(best_for=key, only_for_models=True).values(only_for_models=False))
    session.execute(delete(Checkpoint).filter_by(job_id=job.id))
    forget_model_files(session, job)
    session.flush()
    session.refresh(job)
