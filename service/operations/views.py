"""Rows of the database as the records that users see."""

from collections.abc import Sequence
from typing import Any, TypeVar

from pydantic import BaseModel

from compiler.rewrites import Approximation, approximations
from db import tables
from service import schemas
from service.jobs import availability

M = TypeVar("M", bound=BaseModel)


def _view(schema: type[M], row: object, **derived: object) -> M:
    """Fields that are not derived are the row's columns of the same names."""
    return schema(**{name: getattr(row, name) for name in schema.model_fields if name not in derived}, **derived)


def _cost(stored: dict[str, Any]) -> dict[str, Any]:
    return {"cost": stored["value"], "unit": stored["unit"], "spread": stored["spread"]}


def _billions_a_second(amount: float, cost: dict[str, Any] | None) -> float | None:
    return amount / cost["value"] / 1e9 if cost and cost["value"] and cost["unit"] == "seconds" else None


def _speed(row: tables.Job | tables.Kernel, cost: dict[str, Any] | None) -> dict[str, object]:
    return {
        "baseline": row.baseline and _cost(row.baseline),
        "speedup": row.baseline["value"] / cost["value"] if row.baseline and cost and cost["value"] else None,
        "gflops": _billions_a_second(row.flops, cost),
    }


def job(
    row: tables.Job, online: Sequence[tables.Worker], delivered: Sequence[Approximation] | None = None
) -> schemas.Job:
    """`delivered` lists the approximations of the kernel that the job answers with."""
    spent = max(row.trials_done / max(row.max_trials, 1), row.seconds_used / row.max_seconds)
    if row.parts and not row.max_trials:
        spent = sum(part["cost"] is not None for part in row.parts) / (len(row.parts) + 1)
    return _view(
        schemas.Job,
        row,
        trials=row.max_trials,
        seconds=row.max_seconds,
        progress=1.0 if row.state == "succeeded" else min(spent, 1.0),
        best=row.best and _cost(row.best),
        parts=_parts(row),
        approximations=delivered,
        waiting_for=availability.waiting_for(online, row.target, row.device_kind)
        if row.state in tables.UNFINISHED
        else None,
        **_speed(row, row.best),
    )


def _parts(row: tables.Job) -> list[dict[str, Any]] | None:
    """A model's kernels. If the job is not running, none of them is shown as being tuned."""
    if row.parts is None or row.state == "running":
        return row.parts
    return [p | {"state": "ready" if p["cost"] else "waiting"} if p["state"] == "tuning" else p for p in row.parts]


def trial(row: tables.Trial) -> schemas.Trial:
    return _view(schemas.Trial, row)


def kernel(row: tables.Kernel) -> schemas.Kernel:
    return _view(
        schemas.Kernel,
        row,
        job_id=row.existing_job_id,
        is_best=row.best_for is not None,
        approximations=approximations(row.schedule),
        gbps=_billions_a_second(row.bytes_moved, row.cost),
        roofline=_roofline(row),
        **_cost(row.cost),
        **_speed(row, row.cost),
    )


def _roofline(row: tables.Kernel) -> schemas.Roofline | None:
    peak, bandwidth = row.device["peak_flops"] * min(row.threads, row.device["cores"]), row.device["bandwidth"]
    if row.cost["unit"] != "seconds" or not (peak and bandwidth and row.bytes_moved and row.cost["value"]):
        return None
    computing, moving = row.flops / peak, row.bytes_moved / bandwidth
    return schemas.Roofline(
        peak_gflops=peak / 1e9,
        peak_gbps=bandwidth / 1e9,
        intensity=row.flops / row.bytes_moved,
        bound="compute" if computing > moving else "memory",
        share=max(computing, moving) / row.cost["value"],
    )


def worker(row: tables.Worker, online: bool) -> schemas.Worker:
    return _view(schemas.Worker, row, state=row.state if online else "offline")
