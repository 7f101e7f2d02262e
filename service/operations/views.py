"""Rows of the database as the records that users see."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, TypeVar

from pydantic import BaseModel

from compiler.rewrites import Approximation, approximations
from db import tables
from service import schemas
from service.jobs import availability
from service.operations import speeds
from service.params import size_names

M = TypeVar("M", bound=BaseModel)


def _view(schema: type[M], row: object, **derived: object) -> M:
    """Fields that are not derived are the row's columns of the same names."""
    return schema(**{name: getattr(row, name) for name in schema.model_fields if name not in derived}, **derived)


def _speed(row: tables.Job | tables.Kernel, cost: dict[str, Any] | None) -> dict[str, object]:
    return {
        "baseline": row.baseline and speeds.cost(row, row.baseline),
        "speedup": speeds.speedup(row.baseline, cost),
        "gflops": speeds.throughput(row, cost, "flops"),
    }


def job(
    row: tables.Job,
    online: Sequence[tables.Worker],
    delivered: Sequence[Approximation] | None = None,
    remarks: Sequence[dict[str, Any]] | None = None,
    rounding_errors: Sequence[dict[str, Any]] | None = None,
    children: Sequence[tables.Job] = (),
) -> schemas.Job:
    """`delivered` lists the approximations of the kernel that the job answers with."""
    has_begun = row.state == "queued" and any(child.started_at for child in children)
    return _view(
        schemas.Job,
        row,
        trials=row.max_trials,
        seconds=row.max_seconds,
        state="running" if has_begun else row.state,
        seconds_used=row.seconds_used + sum(child.seconds_used for child in children),
        progress=sum(map(_progress, [row, *children])) / (1 + len(children)),
        machines=[_machine(child) for child in children] or None,
        best=row.best and speeds.cost(row, row.best),
        parts=_parts(row),
        approximations=delivered,
        remarks=remarks,
        rounding_errors=rounding_errors,
        waiting_for=_waiting_for(row, online),
        **_speed(row, row.best),
    )


def _progress(row: tables.Job) -> float:
    if row.state == "succeeded":
        return 1.0
    if row.parts and not row.max_trials:
        return sum(part["kernel_id"] is not None for part in row.parts) / (len(row.parts) + 1)
    return min(max(row.trials_done / max(row.max_trials, 1), row.seconds_used / row.max_seconds), 1.0)


def _waiting_for(row: tables.Job, online: Sequence[tables.Worker]) -> str | None:
    if row.state not in tables.UNFINISHED:
        return None
    held_up = row.waiting_for if row.state == "running" else None
    return availability.waiting_for(online, row.target, row.device_kind) or held_up


def _machine(child: tables.Job) -> schemas.Machine:
    best = child.best and speeds.cost(child, child.best)
    return _view(schemas.Machine, child, name=child.machine, job_id=child.id, best=best)


def _parts(row: tables.Job) -> list[dict[str, Any]] | None:
    """A model's kernels. If the job is not running, none of them is shown as being tuned."""
    if row.parts is None:
        return None
    times = [part.get("in_model") or part["uses"] * (part["cost"] or 0) for part in row.parts]
    total = sum(times)
    parts = [part | {"share": time / total if time else None} for part, time in zip(row.parts, times, strict=True)]
    if row.state == "running":
        return parts
    return [p | {"state": "ready" if p["kernel_id"] else "waiting"} if p["state"] == "tuning" else p for p in parts]


def trial(row: tables.Trial, job: tables.Job, computations: Mapping[int, str] | None = None) -> schemas.Trial:
    """`computations` are those of a model's kernels, by their ids."""
    names, part = size_names_of(job, row.part), None if row.part is None or not job.parts else job.parts[row.part]
    return _view(
        schemas.Trial,
        row,
        name=part["name"] if part else job.name,
        computation=(computations or {}).get(part["kernel_id"]) if part else job.computation,
        box=box(row.box, names),
        curve=speeds.points(names, row.curve, row.unit),
    )


def best_changes(rows: Sequence[Any]) -> Iterator[schemas.BestChange]:
    """Without a head-to-head timing, a rise in the recorded cost says only that the device was busier."""
    before: dict[str, float] = {}
    for change, best, kernel_id, job_id in rows:
        cost, earlier = change.cost["value"], before.get(change.key, 0)
        gain = change.gain or (earlier / cost if 0 < cost < earlier else None)
        placed = {name: getattr(best, name) for name in ("target", "device", "threads", "rewrites")}
        found = {"kernel_id": kernel_id, "job_id": job_id, "best": speeds.cost(best, change.cost), "gain": gain}
        before[change.key] = cost
        yield _view(schemas.BestChange, change, **placed, **found)


def box(stored: list[Any] | None, names: list[str]) -> schemas.Box | None:
    return dict(zip(names, stored, strict=True)) if stored and len(stored) == len(names) else None


def size_names_of(row: tables.Job, part: int | None) -> list[str]:
    """Of the job's own kernel, or of one of its model's."""
    return size_names(row.params) if part is None or not row.parts else list(row.parts[part].get("sizes", ()))


def kernel(row: tables.Kernel, best_id: int | None = None) -> schemas.Kernel:
    return _view(
        schemas.Kernel,
        row,
        job_id=row.existing_job_id,
        best_id=best_id,
        is_best=row.best_for is not None,
        approximations=approximations(row.schedule),
        gbps=speeds.throughput(row, row.cost, "bytes_moved"),
        roofline=speeds.roofline(row),
        **speeds.cost(row, row.cost),
        **_speed(row, row.cost),
    )


def worker(row: tables.Worker, online: bool) -> schemas.Worker:
    return _view(schemas.Worker, row, state=row.state if online else "offline")
