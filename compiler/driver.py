"""The compiler's entry points. A schedule is a list of steps, or the name of a default."""

from compiler.codegen import Generated
from compiler.errors import ScheduleError
from compiler.ir.loops import Kernel
from compiler.ir.program import Program
from compiler.machine import Machine
from compiler.rewrites import REWRITES
from compiler.schedule import DEFAULT_SCHEDULES, State, Step, apply_schedule
from compiler.targets import TARGETS
from compiler.text import format_body, format_stages

# Part of a kernel's key. It must rise whenever the same schedule would give different code, which
# tests/compiler/test_version.py enforces.
VERSION = 3

Schedule = list[Step] | str


def generate(program: Program, schedule: Schedule, machine: Machine, threads: int) -> Generated:
    return emit(lower(apply_schedule(program, _steps(program, schedule, machine.target)), machine, threads), machine)


def lower(state: State, machine: Machine, threads: int) -> Kernel:
    target = TARGETS[machine.target]
    return target.pipeline.lower(state, machine, threads if target.has_thread_pool else 1)


def emit(kernel: Kernel, machine: Machine) -> Generated:
    target = TARGETS[machine.target]
    return target.emit(kernel, target.dialect(machine))


def resolve_schedule(program: Program, schedule: Schedule, target: str = "cpu", rewrites: bool = True) -> list[Step]:
    """The schedule's steps, once they are known to be legal. Lowering may still refuse them for a given machine."""
    steps = _steps(program, schedule, target)
    apply_schedule(program, steps)
    exact = [name for name, rule in REWRITES.items() if rule.exact]
    for position, step in enumerate(steps):
        if not rewrites and step["op"] == "rewrite" and step["rule"] not in exact:
            raise ScheduleError(f"{step['rule']} is not exact, and rewrites are off", exact, "rewrite", position)
    return steps


def describe(program: Program, schedule: Schedule = "naive") -> str:
    """The stages and their loops, by the names that further steps would use."""
    return format_stages(apply_schedule(program, _steps(program, schedule, "cpu")))


def loop_nest(program: Program, schedule: Schedule, machine: Machine, threads: int) -> str:
    """The loops, before tails are specialised and loops are unrolled and vectorised."""
    state = apply_schedule(program, _steps(program, schedule, machine.target))
    _, prepare, run = TARGETS[machine.target].pipeline.outline(state, machine, threads)
    return "".join(f"def {name}():\n{format_body(body)}" for name, body in (("prepare", prepare), ("run", run)) if body)


def _steps(program: Program, schedule: Schedule, target: str) -> list[Step]:
    if not isinstance(schedule, str):
        return schedule
    if schedule not in DEFAULT_SCHEDULES:
        raise ScheduleError(f"there is no default schedule {schedule[:40]!r}", DEFAULT_SCHEDULES)
    return DEFAULT_SCHEDULES[schedule](program, TARGETS[target].injective_rule)
