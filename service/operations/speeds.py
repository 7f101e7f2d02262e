"""The figures that follow from a cost: speed-up, throughput and the roofline.

If sizes vary, each is worked out at every size that was timed, and the figure is their geometric mean.
"""

from collections.abc import Iterable
from statistics import geometric_mean
from typing import Any

from compiler.targets import TARGETS
from db import tables
from service import schemas
from service.params import size_names
from tuner.records import Device
from tuner.roofline import bandwidth_for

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
    """A kernel of an earlier release has no `demand`, and is taken to do its definition's arithmetic in `f32`."""
    calls = [call for call in _calls(row, row.cost) if call["value"] and call.get("bytes_moved")]
    if calls and all("packets" in call.get("demand", ()) for call in calls):
        share = _mean(call["demand"]["packets"] / call["value"] for call in calls) or 0.0
        return schemas.Roofline(bound=calls[-1]["demand"]["resource"], share=share, least=share * row.cost["value"])
    if row.cost["unit"] != "seconds" or not (row.device["peak_flops"] and row.device["bandwidth"] and calls):
        return None
    device = Device.from_json(row.device)
    threads = row.threads if TARGETS[row.target].has_thread_pool else device.cores
    f32_peak, roofs = device.peak_flops * min(threads, device.cores), list[dict[str, Any]]()
    for call in calls:
        flops, effort = (call["demand"][key] if "demand" in call else call["flops"] for key in ("flops", "effort"))
        bandwidth = bandwidth_for(call["bytes_moved"], device, threads)[0]
        computing, moving = effort / f32_peak, call["bytes_moved"] / bandwidth
        roofs.append(
            {
                "peak_gflops": f32_peak * (flops / effort if effort else 1) / 1e9,
                "peak_gbps": bandwidth / 1e9,
                "gflops": flops / call["value"] / 1e9,
                "intensity": flops / call["bytes_moved"],
                "share": max(computing, moving) / call["value"],
            }
        )
    means = {key: _mean(roof[key] for roof in roofs) or 0.0 for key in roofs[0]}
    is_computing = means["intensity"] > means["peak_gflops"] / means["peak_gbps"]
    level = bandwidth_for(_mean(call["bytes_moved"] for call in calls) or 0, device, threads)[1]
    bound: Any = "compute" if is_computing else "memory"
    return schemas.Roofline(**means, bound=bound, level=level, least=means["share"] * row.cost["value"])


def _calls(row: Row, stored: Stored) -> list[Stored]:
    """The cost and the work of each call that was timed."""
    if size_names(row.params):
        return stored.get("curve") or []
    return [stored | {"flops": row.flops, "bytes_moved": row.bytes_moved}]


def _billions_a_second(call: Stored, amount: str, unit: str | None) -> float | None:
    return call[amount] / call["value"] / 1e9 if amount in call and call["value"] and unit == "seconds" else None


def _mean(values: Iterable[float | None]) -> float | None:
    """A call that does no work, such as on an empty tensor, counts only if all are so."""
    known = [value for value in values if value is not None]
    positive = [value for value in known if value > 0]
    return geometric_mean(positive) if len(positive) > 1 else max(known, default=None)
