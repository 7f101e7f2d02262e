"""Replace tensorized loops with the machine's dot-product and matrix instructions.

A loop that no instruction fits is unrolled: an edge tile may be too small for one, and a schedule may come from
another machine. But if the schedule names an instruction that this machine has, it was priced with that instruction.
It is then an error if no version of the loop can use it.
"""

from functools import partial

from compiler.errors import ScheduleError
from compiler.ir.facts import Facts
from compiler.ir.instructions import DotInstruction, MatrixInstruction
from compiler.ir.loops import Body, For, Local, LoopKind, MatrixLoad, Stmt
from compiler.lower.simplify_loops import NO_FACTS, descend, simplify_loops
from compiler.lower.tensorize.dots import as_dot
from compiler.lower.tensorize.warp_products import as_warp_product
from compiler.machine import Machine
from compiler.schedule.bounds import variable
from compiler.schedule.state import State


def tensorize(body: Body, state: State, machine: Machine) -> Body:
    tensorizer = _Tensorizer(state, machine)
    body = tensorizer.body(body, NO_FACTS, ())
    for name, (which, instruction) in tensorizer.required.items():
        if name in tensorizer.unrolled - tensorizer.replaced:
            reason = f"{which} does not have the shape, types and layouts that {instruction.full_name} needs"
            raise ScheduleError(f"{reason}; leave out `instruction` to have it unrolled", step="tensorize")
    return body


class _Tensorizer:
    """Loops are known by their variables, which all versions of one loop share."""

    def __init__(self, state: State, machine: Machine) -> None:
        self._machine = machine
        self._instructions: list[DotInstruction | MatrixInstruction] = [*machine.dots, *machine.matrix_instructions]
        by_name: dict[str | None, DotInstruction | MatrixInstruction] = {i.full_name: i for i in self._instructions}
        self.required = {
            variable(stage, loop.name): (f"loop {loop.name} of {stage.name}", by_name[loop.instruction])
            for stage in state.scheduled.values()
            for loop in stage.loops
            if loop.instruction in by_name
        }
        self.replaced: set[str] = set()
        self.unrolled: set[str] = set()

    def body(self, body: Body, facts: Facts, around: Body) -> Body:
        """`around` holds the statements that enclose `body`, outermost first."""
        result: list[Stmt] = []
        position, loaded = 0, dict[MatrixLoad, Local]()
        while position < len(body):
            stmt, count = body[position], 1
            if isinstance(stmt, For) and stmt.kind is LoopKind.tensorized:
                replacement, count = self._replace(stmt, body[position:], facts, around, loaded)
                result += replacement
            else:
                loaded.clear()
                result.append(descend(stmt, facts, partial(self.body, around=(*around, stmt))))
            position += count
        return tuple(result)

    def _replace(
        self, loop: For, run: Body, facts: Facts, around: Body, loaded: dict[MatrixLoad, Local]
    ) -> tuple[Body, int]:
        """`run` starts with `loop`. Gives the new statements, and how many of `run` they replace."""
        required = self.required.get(loop.variable)
        for instruction in [required[1]] if required else self._instructions:
            if isinstance(instruction, DotInstruction):
                found, count = as_dot(loop, instruction, facts, self._machine), 1
            else:
                found, count = as_warp_product(run, instruction, facts, around, loaded), instruction.totals
            if found:
                self.replaced.add(loop.variable)
                return found, count
        self.unrolled.add(loop.variable)
        return simplify_loops((loop,), facts, expand=LoopKind.tensorized), 1
