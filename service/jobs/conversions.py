"""Converting between the tuner's records and the database's rows."""

from dataclasses import asdict
from math import isfinite
from typing import Any

from pydantic import TypeAdapter
from sqlalchemy.orm import Session

from db import endings, history, tables
from tuner.records import Built, Cost, Device, History, Plan, Trial, TrialState
from tuner.targets.table import TARGETS

ERROR_CHARACTERS = 2000

_DEVICE = TypeAdapter(Device)


def device(stored: dict[str, Any] | None) -> Device:
    return _DEVICE.validate_python(stored)


def plan(job: tables.Job) -> Plan:
    return Plan(job.max_trials, job.max_seconds, job.seed, job.schedule, job.start)


def built(row: tables.Kernel) -> Built:
    return Built(row.schedule, Cost(**row.cost), row.bundle)


def checkpoint(kernel: Built, weights_id: int | None = None) -> tables.Checkpoint:
    cost = asdict(kernel.cost)
    return tables.Checkpoint(schedule=kernel.schedule, cost=cost, bundle=kernel.bundle, weights_id=weights_id)


def trial(row: tables.Trial) -> Trial:
    cost = None if row.cost is None else Cost(row.cost, row.unit or "seconds", row.spread or 0.0)
    state = TrialState(row.state)
    return Trial(row.schedule, row.source_digest, state, cost, row.error, row.predicted, row.choices, row.features)


def trial_row(trial: Trial, target: str) -> tables.Trial:
    row = tables.Trial(
        state=trial.state.value,
        unit=TARGETS[target].unit,  # a failed trial needs one too, for its predicted cost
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


def history_of(session: Session, search: tables.Search) -> tuple[History, int | None]:
    """What the database knows for a search, and the id of the incumbent in it."""
    queries = (history.own, history.earlier, history.seeds, history.training)
    own, earlier, seeds, training = ([trial(row) for row in query(session, search)] for query in queries)
    row = endings.incumbent_of(session, search)
    incumbent, incumbent_id = (built(row), row.id) if row else (None, None)
    seconds_used = search.job.seconds_used if search.part is None else 0.0  # a model shares out its job's time
    return History(own, seconds_used, earlier, seeds, training, incumbent), incumbent_id
