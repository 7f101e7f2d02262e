"""What earlier trials can teach a job. Each query walks an index and is bounded, so none slows as trials pile up."""

from collections.abc import Sequence
from math import inf, log1p

from sqlalchemy import select, true
from sqlalchemy.orm import Session

from db.tables import Job, Kernel, Trial

BEST_EARLIER = 200
RECENT_EARLIER = 3000
SEEDS = 8
RELATIVES = 500  # how many of a family's latest keys are weighed as seeds
TRAINING = 1500


def own(session: Session, job: Job, part: int | None = None) -> Sequence[Trial]:
    return session.scalars(select(Trial).filter_by(job_id=job.id, part=part).order_by(Trial.number)).all()


def earlier(session: Session, job: Job) -> Sequence[Trial]:
    """Other jobs' trials with the same key: the best first, then the most recent."""
    if not job.shared:
        return []
    others = select(Trial).where(Trial.key == job.key, Trial.job_id != job.id)
    best = session.scalars(others.where(Trial.cost.is_not(None)).order_by(Trial.cost).limit(BEST_EARLIER))
    recent = session.scalars(others.order_by(Trial.id.desc()).limit(RECENT_EARLIER))
    return list(dict.fromkeys([*best, *recent]))


def seeds(session: Session, job: Job) -> Sequence[Trial]:
    """The best trial of each of the family's other keys, by nearness in shape and then in kind of device."""
    relatives = session.execute(
        select(Kernel.key, Kernel.sizes, Kernel.device_kind)
        .where(Kernel.family == job.family, Kernel.target == job.target, Kernel.best_for != job.key)
        .where(true() if job.rewrites else ~Kernel.rewrites)
        .order_by(Kernel.id.desc())
        .limit(RELATIVES)
    )
    found: list[Trial] = []
    for key, _, _ in sorted(relatives, key=lambda row: (_distance(job.sizes, row[1]), row[2] != job.device_kind)):
        found += session.scalars(
            select(Trial).where(Trial.key == key, Trial.cost.is_not(None)).order_by(Trial.cost).limit(1)
        )
        if len(found) == SEEDS:
            break
    return found


def training(session: Session, job: Job) -> Sequence[Trial]:
    """The latest successes of other jobs, and of a model's other kernels, on this kind of device. Oldest first."""
    query = select(Trial).filter_by(
        device_kind=job.device_kind, compiler_version=job.compiler_version, state="succeeded"
    )
    others = (Trial.job_id != job.id) | (Trial.part.is_not(None) & (Trial.key != job.key))
    return session.scalars(query.where(others).order_by(Trial.id.desc()).limit(TRAINING)).all()[::-1]


def _distance(ours: Sequence[int], theirs: Sequence[int]) -> float:
    return sum(abs(log1p(a) - log1p(b)) for a, b in zip(ours, theirs, strict=True)) if len(ours) == len(theirs) else inf
