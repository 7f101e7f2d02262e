"""The tuner's records as rows of the database, and back."""

from dataclasses import asdict
from functools import partial
from math import isfinite
from typing import Any

from pydantic import TypeAdapter
from sqlalchemy.orm import Session

from db import endings, history, tables
from db.leases import LeaseLost
from tuner.records import Built, Cost, Device, History, KernelTask, Plan, Trial, TrialState
from tuner.targets.table import TARGETS

ERROR_CHARACTERS = 2000

_DEVICE = TypeAdapter(Device)


def device(stored: dict[str, Any] | None) -> Device:
    return _DEVICE.validate_python(stored)


def task(job: tables.Job, extern_folder: str | None) -> KernelTask:
    assert job.threads is not None
    return KernelTask(job.definition, job.params, job.target, job.threads, job.rewrites, extern_folder)


def upload(session: Session, job: tables.Job) -> bytes:
    row = session.get(tables.Upload, job.id)
    if row is None:  # it goes when the job ends
        raise LeaseLost
    return row.content


def plan(job: tables.Job) -> Plan:
    return Plan(job.max_trials, job.max_seconds, job.seed, job.schedule, job.start)


def built(row: tables.Kernel | tables.Checkpoint) -> Built:
    return Built(row.schedule, Cost(**row.cost), row.bundle)


def checkpoint(kernel: Built | None) -> tables.Checkpoint | None:
    if kernel is None:
        return None
    return tables.Checkpoint(schedule=kernel.schedule, cost=asdict(kernel.cost), bundle=kernel.bundle)


def trial(row: tables.Trial) -> Trial:
    cost = None if row.cost is None else Cost(row.cost, row.unit or "seconds", row.spread or 0.0)
    state = TrialState(row.state)
    return Trial(row.schedule, row.source_digest, state, cost, row.error, row.predicted, row.choices, row.features)


def trial_row(trial: Trial, target: str) -> tables.Trial:
    row = tables.Trial(
        state=trial.state.value,
        unit=TARGETS[target].unit,  # of the prediction too, which a failed trial still has
        predicted=trial.predicted if trial.predicted is not None and isfinite(trial.predicted) else None,
        error=trial.error and trial.error[:ERROR_CHARACTERS],
        source_digest=trial.source_digest,
        schedule=trial.schedule,
        choices=trial.choices,
        features=trial.features,
    )
    if trial.cost:
        row.cost, row.spread = trial.cost.value, trial.cost.spread
    return row


def history_of(session: Session, job: tables.Job, part: int | None = None) -> tuple[History, int | None]:
    """What the database knows for a job, and the id of the incumbent in it."""
    queries = (partial(history.own, part=part), history.earlier, history.seeds, history.training)
    own, earlier, seeds, training = ([trial(row) for row in query(session, job)] for query in queries)
    rival = endings.rival(session, job)
    incumbent, rival_id = (built(rival), rival.id) if rival else (None, None)
    return History(own, job.seconds_used, earlier, seeds, training, incumbent), rival_id
