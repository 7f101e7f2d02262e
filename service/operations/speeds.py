"""The figures that follow from a cost: speed-up, throughput and the roofline.

If sizes vary, each is worked out at every size that was timed, and the figure is their geometric mean.
"""

from collections.abc import Iterable
from statistics import geometric_mean
from typing import Any

from db import tables
from service import schemas
from service.params import size_names

Stored = dict[str, Any]  # a cost, as `service.costs` stores it
Row = tables.Job | tables.Kernel


def cost(row: Row, stored: Stored) -> dict[str, Any]:
    """The fields of `schemas.Cost`."""
    curve = points(size_names(row.params), stored.get("curve"), stored["unit"])
    return {"cost": stored["value"], "unit": stored["unit"], "spread": stored["spread"], "curve": curve}


def points(names: list[str], curve: list[Stored] | None, unit: str | None) -> list[schemas.Point]:
    def point(stored: Stored) -> schemas.Point:
        gflops, gbps = (_billions_a_second(stored, amount, unit) for amount in ("flops", "bytes_moved"))
        sizes = dict(zip(names, stored["at"], strict=True))
        return schemas.Point(sizes=sizes, cost=stored["value"], gflops=gflops, gbps=gbps)

    return list(map(point, curve or ()))


def speedup(baseline: Stored | None, best: Stored | None) -> float | None:
    """Two means compare only if they are over the same sizes. Otherwise the sizes that they share must do."""
    if not (baseline and best and best["value"]):
        return None
    slow, fast = ({tuple(p["at"]): p["value"] for p in each.get("curve") or ()} for each in (baseline, best))
    if slow.keys() == fast.keys():
        return float(baseline["value"] / best["value"])
    return _mean(slow[at] / fast[at] for at in slow.keys() & fast.keys() if fast[at])


def throughput(row: Row, stored: Stored | None, amount: str) -> float | None:
    """In billions a second. `amount` is "flops" or "bytes_moved"."""
    return _mean(_billions_a_second(call, amount, stored["unit"]) for call in _calls(row, stored)) if stored else None


def roofline(row: tables.Kernel) -> schemas.Roofline | None:
    peak, bandwidth = row.device["peak_flops"] * min(row.threads, row.device["cores"]), row.device["bandwidth"]
    calls = [call for call in _calls(row, row.cost) if call["value"] and call.get("bytes_moved")]
    if row.cost["unit"] != "seconds" or not (peak and bandwidth and calls):
        return None
    intensity = _mean(call["flops"] / call["bytes_moved"] for call in calls) or 0.0
    least_seconds = [max(call["flops"] / peak, call["bytes_moved"] / bandwidth) for call in calls]
    return schemas.Roofline(
        peak_gflops=peak / 1e9,
        peak_gbps=bandwidth / 1e9,
        intensity=intensity,
        bound="compute" if intensity > peak / bandwidth else "memory",
        share=_mean(least / call["value"] for least, call in zip(least_seconds, calls, strict=True)) or 0.0,
    )


def _calls(row: Row, stored: Stored) -> list[Stored]:
    """The cost and the work of each call that was timed."""
    if size_names(row.params):
        return stored.get("curve") or []
    return [{"value": stored["value"], "flops": row.flops, "bytes_moved": row.bytes_moved}]


def _billions_a_second(call: Stored, amount: str, unit: str | None) -> float | None:
    return call[amount] / call["value"] / 1e9 if amount in call and call["value"] and unit == "seconds" else None


def _mean(values: Iterable[float | None]) -> float | None:
    """A call that does no work, such as on an empty tensor, counts only if all are so."""
    known = [value for value in values if value is not None]
    positive = [value for value in known if value > 0]
    return geometric_mean(positive) if len(positive) > 1 else max(known, default=None)
