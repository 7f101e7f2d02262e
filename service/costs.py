"""Costs as the database holds them. Sizes go by position, as `service.params` explains."""

from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any

from compiler.frontend import Work, work
from compiler.ir.program import Program
from compiler.machine import Machine
from compiler.narrowing import narrowed
from compiler.network import Network
from compiler.ranges import Sizes
from tuner.jobs.kernel_tasks import kernel_tasks
from tuner.records import Cost, Step, Task
from tuner.roofline import Arithmetic, arithmetic_of, as_computed
from tuner.targets.table import TARGETS

WorkAt = Callable[[Sizes], Work]
DemandAt = Callable[[Sizes], dict[str, Any]]  # what the roofline needs to know of a call


def stored(
    cost: Cost, names: Sequence[str], work_at: WorkAt | None = None, demand_at: DemandAt | None = None
) -> dict[str, Any]:
    """Each call that was timed may have its work and its demand too, so that speeds need no compiler to be shown."""

    def demand(sizes: Sizes) -> dict[str, Any]:
        return {"demand": demand_at(sizes)} if demand_at else {}

    def point(sizes: Sizes, value: float) -> dict[str, Any]:
        amount = work_at(sizes) if work_at else None
        done = {"flops": float(amount.flops), "bytes_moved": float(amount.bytes)} if amount else {}
        return {"at": [sizes[name] for name in names], "value": value, **done, **demand(sizes)}

    curve = [point(sizes, value) for sizes, value in cost.curve]
    calls = {"curve": curve} if curve else {} if names else demand({})
    return {"value": cost.value, "unit": cost.unit, "spread": cost.spread} | calls


def restored(cost: dict[str, Any], names: Sequence[str]) -> Cost:
    curve = tuple((dict(zip(names, point["at"], strict=True)), point["value"]) for point in cost.get("curve") or ())
    return Cost(cost["value"], cost["unit"], cost["spread"], curve)


def work_of(program: Program) -> WorkAt:
    return lambda sizes: work(narrowed(program, {name: (value, value) for name, value in sizes.items()}))


def demand_of(program: Program, schedule: list[Step], machine: Machine) -> DemandAt:
    def demand_at(sizes: Sizes) -> dict[str, Any]:
        computed, issue_limit = as_computed(program, schedule, sizes), TARGETS[machine.target].issue_limit
        if issue_limit:
            return dict(zip(("packets", "resource"), issue_limit(computed), strict=True))
        return vars(arithmetic_of(computed, machine))

    return demand_at


def model_demand_of(network: Network, schedule: list[Step], machine: Machine) -> DemandAt:
    programs = [task.program() for task in kernel_tasks(Task(""), network)]
    calls = Counter(call._replace(addresses=()) for call in network.calls)

    def demand_at(sizes: Sizes) -> dict[str, Any]:
        total = Arithmetic()
        for call, count in calls.items():
            computed = as_computed(
                programs[call.kernel], schedule[call.kernel]["steps"], network.call_sizes(call, sizes)
            )
            total += arithmetic_of(computed, machine) * count
        return vars(total)

    return demand_at
