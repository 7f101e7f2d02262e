"""What earlier trials can teach a search. Each query walks an index and is bounded, so none slows as trials pile up."""

from collections.abc import Sequence
from math import inf, log1p

from sqlalchemy import select, true
from sqlalchemy.orm import Session

from db.tables import Kernel, Search, Trial

BEST_EARLIER = 200
RECENT_EARLIER = 3000
SEEDS = 8
RELATIVES = 500  # how many of the latest keys with the same formula are considered as seeds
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


def seeds(session: Session, search: Search) -> Sequence[Trial]:
    """The best trial of each other key for the same formula, nearest in shape first, and this kind of device first.

    The compiler's version is part of a key, so the winners of earlier versions are among these.
    """
    job, sizes = search.job, search.subject["sizes"]
    relatives = session.execute(
        select(Kernel.key, Kernel.sizes, Kernel.device_kind)
        .where(Kernel.family == search.subject["family"], Kernel.target == job.target, Kernel.best_for != search.key)
        .where(true() if job.rewrites else ~Kernel.rewrites)
        .order_by(Kernel.id.desc())
        .limit(RELATIVES)
    )
    found: list[Trial] = []
    for key, _, _ in sorted(relatives, key=lambda row: (_distance(sizes, row[1]), row[2] != job.device_kind)):
        found += session.scalars(
            select(Trial).where(Trial.key == key, Trial.cost.is_not(None)).order_by(Trial.cost).limit(1)
        )
        if len(found) == SEEDS:
            break
    return found


def training(session: Session, search: Search) -> Sequence[Trial]:
    """The latest successes of other jobs, and of a model's other kernels, on this kind of device. Oldest first."""
    job = search.job
    query = select(Trial).filter_by(
        device_kind=job.device_kind, compiler_version=job.compiler_version, state="succeeded"
    )
    others = (Trial.job_id != job.id) | (Trial.part.is_not(None) & (Trial.key != search.key))
    return session.scalars(query.where(others).order_by(Trial.id.desc()).limit(TRAINING)).all()[::-1]


def _distance(ours: Sequence[int], theirs: Sequence[int]) -> float:
    return sum(abs(log1p(a) - log1p(b)) for a, b in zip(ours, theirs, strict=True)) if len(ours) == len(theirs) else inf
