"""Deleting jobs and kernels. It works on a full disk, in short transactions, and hands the space back."""

from collections.abc import Collection, Sequence
from functools import partial

from sqlalchemy import ColumnElement, delete, exists, select, update
from sqlalchemy.orm import Session

from db import blobs, jobs, kernels, space
from db.columns import Now
from db.database import Database
from db.tables import UNFINISHED, BestChange, Job, Kernel, Layer, Trial

_JOBS_AT_ONCE = 50
_TRIALS_AT_ONCE = 250
_KERNELS_AT_ONCE = 50


class InUse(Exception):
    """What was to be deleted is needed by a job that has not ended."""


def prune(database: Database, seconds_ago: float) -> int:
    """Delete the jobs that ended at least that long ago, as `delete_job` does, and count them."""
    deleted = 0
    while True:
        with database.read() as session:
            old = select(Job.id).where(Job.finished_at <= Now() - seconds_ago).limit(_JOBS_AT_ONCE)
            ids = session.scalars(old).all()
        _delete_jobs(database, ids)
        deleted += len(ids)
        if len(ids) < _JOBS_AT_ONCE:
            reclaim(database)
            return deleted


def delete_job(database: Database, job: Job) -> None:
    """Delete a job with its trials, and those of its kernels that are no key's best and no other job's answer."""
    if job.state in UNFINISHED:
        raise InUse(f"job {job.id} is {job.state}; cancel it first")
    with database.read() as session:
        children = [child.id for child in jobs.children(session, job.id) if child.state not in UNFINISHED]
    _delete_jobs(database, [job.id, *children])
    reclaim(database)


def delete_kernel(database: Database, kernel: Kernel) -> None:
    """Delete a kernel or a model, with the weights and the layers' kernels that nothing else uses.

    Jobs that answered with it stay, with no kernel. The layers go first, so deleting it again finishes an interrupted
    deletion.
    """

    def step(session: Session) -> bool:
        busy = session.scalars(select(Job).where(Job.state.in_(UNFINISHED), Job.key.is_not(None))).all()
        for job in busy:
            if job.key == kernel.best_for or kernel.id in job.part_ids:
                raise InUse(f"job {job.id} is {job.state} and uses kernel {kernel.id}; cancel it first")
        layers = _some_unshared_layers(session, kernel, busy)
        _remove_kernels(session, layers or [kernel.id])
        return bool(layers)

    while space.freeing(database, step):
        pass
    reclaim(database)


def reclaim(database: Database) -> None:
    if not blobs.collect(database):  # which shrinks the database if it finds anything
        space.shrink(database)


def _delete_jobs(database: Database, ids: Collection[int]) -> None:
    """The bulk goes first, a little at a time. If that is interrupted, deleting the jobs again finishes it."""
    for step in (_delete_some_trials, _delete_some_kernels):
        while space.freeing(database, partial(step, ids=ids)):
            pass

    def finish(session: Session) -> None:
        answers = session.scalars(select(Job.kernel_id).where(Job.id.in_(ids))).all()
        owned = session.scalars(select(Job.own_kernel_id).where(Job.id.in_(ids))).all()
        session.execute(delete(Job).where(Job.id.in_(ids)))
        session.execute(delete(Kernel).where(Kernel.id.in_([*answers, *owned]), _is_spare()))

    space.freeing(database, finish)


def _delete_some_trials(session: Session, ids: Collection[int]) -> int:
    some = select(Trial.id).where(Trial.job_id.in_(ids)).limit(_TRIALS_AT_ONCE)
    return session.connection().execute(delete(Trial).where(Trial.id.in_(some))).rowcount


def _delete_some_kernels(session: Session, ids: Collection[int]) -> int:
    """A model's job stores a kernel for each of its parts, and another whenever it finds a better one."""
    some = select(Kernel.id).where(Kernel.job_id.in_(ids), _is_spare()).limit(_KERNELS_AT_ONCE)
    return session.connection().execute(delete(Kernel).where(Kernel.id.in_(session.scalars(some).all()))).rowcount


def _some_unshared_layers(session: Session, model: Kernel, busy: Sequence[Job]) -> Sequence[int]:
    """Kernels that were tuned for the model's layers, and that no other model and no unfinished job uses."""
    in_use = {job.key for job in busy}.union(*(kernels.keys_of(session, job.part_ids) for job in busy))
    is_shared = exists().where(Layer.key == Kernel.key, Layer.model_id != model.id)
    query = select(Kernel.id).where(Kernel.key.in_(select(Layer.key).filter_by(model_id=model.id)))
    query = query.where(Kernel.only_for_models, Kernel.key.not_in(in_use), ~is_shared)
    return session.scalars(query.limit(_KERNELS_AT_ONCE)).all()


def _remove_kernels(session: Session, ids: Collection[int]) -> None:
    for column in (Job.kernel_id, Job.own_kernel_id):
        session.execute(update(Job).where(column.in_(ids)).values({column: None}))
    session.execute(delete(BestChange).where(BestChange.key.in_(select(Kernel.best_for).where(Kernel.id.in_(ids)))))
    session.execute(delete(Kernel).where(Kernel.id.in_(ids)))


def _is_spare() -> ColumnElement[bool]:
    is_answer = exists().where(Job.kernel_id == Kernel.id) | exists().where(Job.own_kernel_id == Kernel.id)
    return Kernel.best_for.is_(None) & ~is_answer
