"""Converting between the tuner's records and the database's rows."""

from dataclasses import asdict, replace
from math import isfinite
from typing import Any

from pydantic import TypeAdapter
from sqlalchemy.orm import Session

from compiler.ir.program import Program
from compiler.ranges import ranges_of
from db import endings, history, seeds, tables
from service import costs
from service.params import size_names
from tuner.records import Built, Cost, Device, History, Plan, Trial, TrialState
from tuner.targets.table import TARGETS

ERROR_CHARACTERS = 2000

_DEVICE = TypeAdapter(Device)


def device(stored: dict[str, Any] | None) -> Device:
    return _DEVICE.validate_python(stored)


def plan(job: tables.Job) -> Plan:
    return Plan(job.max_trials, job.max_seconds, job.seed, job.schedule, job.start)


def built(row: tables.Kernel, search: tables.Search) -> Built:
    return Built(row.schedule, costs.restored(row.cost, _names(search)), row.bundle)


def checkpoint(
    kernel: Built,
    search: tables.Search,
    work_at: costs.WorkAt,
    weights_id: int | None = None,
    demand_at: costs.DemandAt | None = None,
) -> tables.Checkpoint:
    cost = costs.stored(kernel.cost, _names(search), work_at, demand_at)
    return tables.Checkpoint(schedule=kernel.schedule, cost=cost, bundle=kernel.bundle, weights_id=weights_id)


def kernel_checkpoint(kernel: Built, search: tables.Search, program: Program) -> tables.Checkpoint:
    demand_at = costs.demand_of(program, kernel.schedule, device(search.job.device).machine)
    return checkpoint(kernel, search, costs.work_of(program), demand_at=demand_at)


def trial(row: tables.Trial) -> Trial:
    """Without its box and its curve, which only a search of the same key can read."""
    cost = None if row.cost is None else Cost(row.cost, row.unit or "seconds", row.spread or 0.0)
    state = TrialState(row.state)
    return Trial(row.schedule, row.source_digest, state, cost, row.error, row.predicted, row.choices, row.features)


def _trial_of_key(row: tables.Trial, search: tables.Search) -> Trial:
    found, names = trial(row), _names(search)
    if row.curve and found.cost:
        found = replace(found, cost=costs.restored(asdict(found.cost) | {"curve": row.curve}, names))
    return replace(found, box=dict(zip(names, map(tuple, row.box), strict=True))) if row.box else found


def trial_row(trial: Trial, search: tables.Search) -> tables.Trial:
    row = tables.Trial(
        state=trial.state.value,
        unit=TARGETS[search.job.target].unit,  # a failed trial needs one too, for its predicted cost
        predicted=trial.predicted if trial.predicted is not None and isfinite(trial.predicted) else None,
        error=trial.error and trial.error[:ERROR_CHARACTERS],
        source_digest=trial.source_digest,
        schedule=trial.schedule,
        choices=trial.choices,
        features=trial.features,
    )
    if trial.cost:
        row.cost, row.spread = trial.cost.value, trial.cost.spread
        row.curve = costs.stored(trial.cost, _names(search)).get("curve")
    if trial.box:
        ranges = ranges_of(search.subject["params"])
        row.box = [trial.box.get(name, (whole.low, whole.high)) for name, whole in ranges.items()]
    return row


def history_of(session: Session, search: tables.Search) -> tuple[History, int | None]:
    """What the database knows for a search, and the id of the incumbent in it."""
    queries = (history.own, history.earlier)
    own, earlier = ([_trial_of_key(row, search) for row in query(session, search)] for query in queries)
    starts = [replace(trial(row), box=box) if box else trial(row) for row, box in seeds.seeds(session, search)]
    training = list(map(trial, history.training(session, search)))
    row = endings.incumbent_of(session, search)
    incumbent, incumbent_id = (built(row, search), row.id) if row else (None, None)
    seconds_used = search.job.seconds_used if search.part is None else 0.0  # a model shares out its job's time
    return History(own, seconds_used, earlier, starts, training, incumbent), incumbent_id


def _names(search: tables.Search) -> list[str]:
    return size_names(search.subject["params"])
