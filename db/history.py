"""What earlier trials can teach a search. Each query walks an index and is bounded, so none slows as trials pile up."""

from collections.abc import Sequence

from sqlalchemy import select
from sqlalchemy.orm import Session

from db.tables import Search, Trial

BEST_EARLIER = 200
RECENT_EARLIER = 3000
TRAINING = 1500


def own(session: Session, search: Search) -> Sequence[Trial]:
    return session.scalars(select(Trial).filter_by(job_id=search.job.id, part=search.part).order_by(Trial.number)).all()


def earlier(session: Session, search: Search) -> Sequence[Trial]:
    """Other jobs' trials with the same key: the best first, then the most recent."""
    if not search.shared_key:
        return []
    others = select(Trial).where(Trial.key == search.key, Trial.job_id != search.job.id)
    best = session.scalars(others.where(Trial.cost.is_not(None)).order_by(Trial.cost).limit(BEST_EARLIER))
    recent = session.scalars(others.order_by(Trial.id.desc()).limit(RECENT_EARLIER))
    return list(dict.fromkeys([*best, *recent]))


def training(session: Session, search: Search) -> Sequence[Trial]:
    """The latest successes of other jobs, and of a model's other kernels, on this kind of device. Oldest first."""
    job = search.job
    query = select(Trial).filter_by(
        device_kind=job.device_kind, compiler_version=job.compiler_version, state="succeeded"
    )
    others = (Trial.job_id != job.id) | (Trial.part.is_not(None) & (Trial.key != search.key))
    return session.scalars(query.where(others).order_by(Trial.id.desc()).limit(TRAINING)).all()[::-1]
