"""Costs as the database holds them. Sizes go by position, as `service.params` explains."""

from collections.abc import Callable, Sequence
from typing import Any

from compiler.frontend import Work, work
from compiler.ir.program import Program
from compiler.narrowing import narrowed
from compiler.ranges import Sizes
from tuner.records import Cost

WorkAt = Callable[[Sizes], Work]


def stored(cost: Cost, names: Sequence[str], work_at: WorkAt | None = None) -> dict[str, Any]:
    """With `work_at`, each point of the curve has its work too, so that speeds can be shown without the compiler."""

    def point(sizes: Sizes, value: float) -> dict[str, Any]:
        amount = work_at(sizes) if work_at else None
        done = {"flops": float(amount.flops), "bytes_moved": float(amount.bytes)} if amount else {}
        return {"at": [sizes[name] for name in names], "value": value, **done}

    curve = [point(sizes, value) for sizes, value in cost.curve]
    return {"value": cost.value, "unit": cost.unit, "spread": cost.spread} | ({"curve": curve} if curve else {})


def restored(cost: dict[str, Any], names: Sequence[str]) -> Cost:
    curve = tuple((dict(zip(names, point["at"], strict=True)), point["value"]) for point in cost.get("curve") or ())
    return Cost(cost["value"], cost["unit"], cost["spread"], curve)


def work_of(program: Program) -> WorkAt:
    return lambda sizes: work(narrowed(program, {name: (value, value) for name, value in sizes.items()}))
