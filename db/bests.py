"""The history of each key's best kernel."""

from collections.abc import Sequence
from typing import Any

from sqlalchemy import func, literal, select, union_all
from sqlalchemy.orm import Session, aliased

from db.searching import matching
from db.tables import BestChange, Job, Kernel


def changes(session: Session, computation: str) -> Sequence[Any]:
    """Oldest first. Each comes with its key's present best, and its kernel's and job's ids if those still exist."""
    own, job = aliased(Kernel), aliased(Job)
    query = select(BestChange, Kernel, own.id, job.id).join(Kernel, Kernel.best_for == BestChange.key)
    query = query.outerjoin(own, own.id == BestChange.kernel_id).outerjoin(job, job.id == BestChange.job_id)
    return session.execute(query.where(Kernel.computation == computation).order_by(BestChange.id)).all()


def by_name(session: Session, text: str = "") -> Sequence[Any]:
    """The names that jobs and best kernels have, the most recently used first."""
    jobs = select(Job.name, Job.computation, Job.created_at, literal(1).label("is_job")).where(*matching(Job, text))
    kernels = select(Kernel.name, Kernel.computation, Kernel.created_at, literal(0)).where(*matching(Kernel, text))
    used = union_all(jobs, kernels.where(Kernel.best_for.is_not(None))).subquery().c
    last_job = func.max(used.created_at).filter(used.is_job == 1)
    latest = func.coalesce(last_job, func.max(used.created_at)).label("last_job_at")
    counts = func.sum(used.is_job).label("jobs"), func.count(used.computation.distinct()).label("computations")
    return session.execute(select(used.name, *counts, latest).group_by(used.name).order_by(latest.desc())).all()
