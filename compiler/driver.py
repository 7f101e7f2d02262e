"""The compiler's entry points. A schedule is a list of steps, or the name of a default."""

from collections.abc import Callable
from dataclasses import replace

from compiler.codegen import Generated
from compiler.errors import ScheduleError
from compiler.ir.loops import Kernel
from compiler.ir.program import Program
from compiler.lower.join_cases import join_cases
from compiler.machine import Machine
from compiler.narrowing import narrowed
from compiler.remarks import remarks
from compiler.rewrites import REWRITES
from compiler.schedule import DEFAULT_SCHEDULES, State, Step, apply_schedule
from compiler.schedule.cases import WHEN, Case, cases_of
from compiler.targets import TARGETS
from compiler.text import format_body, format_stages

# Part of a kernel's key. It must rise whenever the same schedule would give different code, which
# tests/compiler/test_version.py enforces.
VERSION = 6

Schedule = list[Step] | str


def generate(program: Program, schedule: Schedule, machine: Machine, threads: int) -> Generated:
    states = [state for _, state in _applied(program, schedule, machine.target)]
    kernels = [lower(state, machine, threads) for state in states]
    code = emit(kernels[0] if len(kernels) == 1 else join_cases(program, kernels), machine)
    found = {(r["stage"], r["kind"]): r for state in states for r in remarks(state, machine, kernels[0].threads)}
    return replace(code, manifest=code.manifest | {"remarks": list(found.values())})


def lower(state: State, machine: Machine, threads: int) -> Kernel:
    target = TARGETS[machine.target]
    return target.pipeline.lower(state, machine, threads if target.has_thread_pool else 1)


def emit(kernel: Kernel, machine: Machine) -> Generated:
    target = TARGETS[machine.target]
    return target.emit(kernel, target.dialect(machine))


def resolve_schedule(program: Program, schedule: Schedule, target: str = "cpu", rewrites: bool = True) -> list[Step]:
    """The schedule's steps, once they are known to be legal. Lowering may still refuse them for a given machine."""
    steps = _steps(program, schedule, target)
    _applied(program, steps, target)
    exact = [name for name, rule in REWRITES.items() if rule.exact]
    for position, step in enumerate(steps):
        if not rewrites and step["op"] == "rewrite" and step["rule"] not in exact:
            raise ScheduleError(f"{step['rule']} is not exact, and rewrites are off", exact, "rewrite", position)
    return steps


def describe(program: Program, schedule: Schedule = "naive") -> str:
    """The stages and their loops, by the names that further steps would use."""
    return _by_case(_applied(program, schedule, "cpu"), format_stages)


def loop_nest(program: Program, schedule: Schedule, machine: Machine, threads: int) -> str:
    """The loops, before tails are specialised and loops are unrolled and vectorised."""

    def text(state: State) -> str:
        _, prepare, run = TARGETS[machine.target].pipeline.outline(state, machine, threads)
        phases = ("prepare", prepare), ("run", run)
        return "".join(f"def {name}():\n{format_body(body)}" for name, body in phases if body)

    return _by_case(_applied(program, schedule, machine.target), text)


def _applied(program: Program, schedule: Schedule, target: str) -> list[tuple[Case, State]]:
    cases = cases_of(program, _steps(program, schedule, target))
    if len(cases) > 1 and not TARGETS[target].has_cases:
        raise ScheduleError(f"on {target}, one schedule serves all sizes", step=WHEN, position=cases[1].start - 1)
    return [(case, apply_schedule(narrowed(program, case.box), case.steps, case.start)) for case in cases]


def _by_case(applied: list[tuple[Case, State]], text: Callable[[State], str]) -> str:
    if len(applied) == 1:
        return text(applied[0][1])
    boxes = (", ".join(f"{name}={low}..{high}" for name, (low, high) in case.box.items()) for case, _ in applied)
    return "\n".join(
        f"# {f'when {box}' if box else 'otherwise'}\n{text(state)}"
        for box, (_, state) in zip(boxes, applied, strict=True)
    )


def _steps(program: Program, schedule: Schedule, target: str) -> list[Step]:
    if not isinstance(schedule, str):
        return schedule
    if schedule not in DEFAULT_SCHEDULES:
        raise ScheduleError(f"there is no default schedule {schedule[:40]!r}", DEFAULT_SCHEDULES)
    return DEFAULT_SCHEDULES[schedule](program, TARGETS[target].injective_rule)
