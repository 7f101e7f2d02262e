"""Costs and other figures, as people read them."""

from collections.abc import Mapping
from typing import Any


def cost(value: float | None, unit: str | None) -> str:
    if value is None:
        return "-"
    if unit == "untimed":
        return "not timed"
    if unit != "seconds":
        return f"{value:,.0f} {unit}"
    scale, name = next(((s, n) for s, n in ((1, "s"), (1e-3, "ms"), (1e-6, "µs")) if value >= s), (1e-9, "ns"))
    return f"{figure(value / scale)} {name}"


def cost_of(record: Mapping[str, Any] | None) -> str:
    return cost(record["cost"], record["unit"]) if record else "-"


def figure(value: float | None, suffix: str = "") -> str:
    return "-" if value is None else (f"{value:,.0f}" if value >= 100 else f"{value:.3g}") + suffix
