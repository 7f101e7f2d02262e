"""Adding and finding jobs, and reading their trials."""

from collections.abc import Collection, Sequence
from typing import Any

from sqlalchemy import func, or_, select
from sqlalchemy.orm import Session

from db.paging import Rows, Slice, given, page
from db.searching import matching
from db.tables import UNFINISHED, Job, Trial

SERIES = (Trial.number, Trial.state, Trial.cost, Trial.spread, Trial.predicted, Trial.seconds, Trial.error, Trial.box)


def add(session: Session, job: Job) -> Job:
    session.add(job)
    session.flush()
    session.refresh(job)
    return job


def children(session: Session, parent_id: int) -> Sequence[Job]:
    return session.scalars(select(Job).filter_by(parent_id=parent_id).order_by(Job.id)).all()


def with_idempotency_key(session: Session, key: str) -> Job | None:
    return session.scalar(select(Job).filter_by(idempotency_key=key))


def queue_length(session: Session) -> int:
    return session.scalar(select(func.count()).where(Job.state == "queued")) or 0


def unfinished_among(session: Session, ids: Collection[int]) -> set[int]:
    return set(session.scalars(select(Job.id).where(Job.id.in_(ids), Job.state.in_(UNFINISHED))))


def count_by_state(session: Session) -> dict[str, int]:
    return dict(session.execute(select(Job.state, func.count()).group_by(Job.state)).all())


def count_trials(session: Session) -> int:
    return session.scalar(select(func.sum(Job.trials_done))) or 0


def find(session: Session, window: Slice, words: Sequence[str] = (), **filters: object) -> Rows[Job]:
    matches = matching(Job, " ".join(words))
    return page(session, select(Job).filter_by(**given(**filters)).where(*matches), Job.id, window)


def trials(session: Session, job_id: int, window: Slice, **filters: object) -> Rows[Trial]:
    query = select(Trial).filter_by(job_id=job_id, **given(**filters))
    return page(session, query, Trial.number, window, newest_first=False)


def trials_with(session: Session, job_id: int, part: int | None, schedules: Sequence[list[Any]]) -> Sequence[int]:
    """The numbers of the trials that passed with one of these schedules."""
    query = select(Trial.number).filter_by(job_id=job_id, part=part, state="succeeded")
    return session.scalars(query.where(or_(*(Trial.schedule == steps for steps in schedules)))).all()


def series(session: Session, job_id: int, after: int, size: int, **filters: object) -> dict[str, Sequence[Any]]:
    """A job's trials as columns, without their schedules and features."""
    query = select(*SERIES).where(Trial.job_id == job_id, Trial.number > after).order_by(Trial.number).limit(size)
    rows = session.connection().execute(query.filter_by(**given(**filters))).all()
    return {column.key: [row[position] for row in rows] for position, column in enumerate(SERIES)}
