"""Who may work on a job, and what that one may write.

A job is claimed by a conditional UPDATE that raises its epoch. Every later write locks the job's row and names that
epoch, so a search that was given up for dead can change nothing.
"""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any

from sqlalchemy import ColumnElement, exists, func, or_, select, update
from sqlalchemy.orm import Session, aliased

from db.columns import Now
from db.tables import UNFINISHED, Checkpoint, Job, Search, Trial

LEASE_SECONDS = 10.0


@dataclass(frozen=True)
class Lease:
    job_id: int
    epoch: int


class LeaseLost(Exception):
    """The job has ended, or another search has it."""


def expiry() -> ColumnElement[float]:
    return Now() + LEASE_SECONDS


def _free(reserved: Collection[int] | None) -> ColumnElement[bool]:
    """Whether a job may be claimed. One that has an owner is kept for the process that has it in `reserved`."""
    has_lapsed = Job.state.in_(UNFINISHED) & (Job.lease_until < Now())
    if reserved is None:
        return has_lapsed & Job.owner.is_(None)
    return Job.id.in_(reserved) & ((Job.state == "queued") | has_lapsed)


def _is_for(kind: str) -> ColumnElement[bool]:
    """A device also serves the kinds for which it stands in."""
    return (func.coalesce(Job.device_kind, kind) == kind) | Job.device_kind.startswith(f"{kind}@", autoescape=True)


def next_job(
    session: Session, kinds: Sequence[tuple[str, str]], short_only: bool, reserved: Collection[int] | None = None
) -> Job | None:
    """The oldest free job that one of these (target, kind of device) pairs can serve."""
    if not kinds:
        return None
    servable = ((Job.target == target) & _is_for(kind) for target, kind in kinds)
    child = aliased(Job)
    is_waiting = exists().where(child.parent_id == Job.id, child.state.in_(UNFINISHED))
    query = select(Job).where(_free(reserved), or_(*servable), ~is_waiting)
    # The sum keeps the planner on the index of states; it would otherwise walk every finished job in id order.
    return session.scalar((query.where(Job.short) if short_only else query).order_by(Job.id + 0).limit(1))


def claim(session: Session, job: Job, device: dict[str, Any], reserved: Collection[int] | None = None) -> Lease | None:
    """Take the job for a device, or give `None` if another server claimed it first."""
    epoch = session.scalar(
        update(Job)
        .where(Job.id == job.id, Job.epoch == job.epoch, _free(reserved))
        .values(
            state="running",
            epoch=Job.epoch + 1,
            lease_until=expiry(),
            started_at=func.coalesce(Job.started_at, Now()),
            threads=job.threads or device["cores"],
            device_kind=device["kind"],
            device=device,
        )
        .returning(Job.epoch)
        .execution_options(synchronize_session=False)
    )
    return None if epoch is None else Lease(job.id, epoch)


def _holds(lease: Lease) -> ColumnElement[bool]:
    return (Job.id == lease.job_id) & (Job.epoch == lease.epoch) & (Job.state == "running")


def is_held(session: Session, lease: Lease) -> bool:
    return session.scalar(select(Job.id).where(_holds(lease))) is not None


def hold(session: Session, lease: Lease, seconds_used: float = 0.0) -> Job:
    """Lock the job for this transaction and renew its lease."""
    job = session.scalar(select(Job).where(_holds(lease)).with_for_update())
    if job is None:
        raise LeaseLost
    job.lease_until = expiry()
    job.seconds_used = max(job.seconds_used, seconds_used)
    return job


def release(job: Job) -> None:
    job.state, job.lease_until = "queued", expiry() if job.owner else 0.0


def add_trial(session: Session, job: Job, trial: Trial, search: Search) -> None:
    """`job` is the row that this transaction holds."""
    assert job.device_kind is not None and job.compiler_version is not None
    job.trials_done += 1
    job.deaths = 0
    trial.job_id, trial.number, trial.seconds = job.id, job.trials_done, job.seconds_used
    trial.key, trial.part = search.shared_key, search.part
    trial.device_kind, trial.compiler_version = job.device_kind, job.compiler_version
    session.add(trial)


def keep(session: Session, job: Job, best: Checkpoint) -> None:
    """Make a kernel the job's checkpoint, unless an earlier attempt left a better one."""
    if job.best is None or best.cost["value"] <= job.best["value"]:
        best.job_id, job.best = job.id, best.cost
        session.merge(best)
