"""The passes that each kind of target runs, in order."""

from collections.abc import Callable
from dataclasses import dataclass

from compiler.ir.loops import Body, Kernel
from compiler.lower.build_loops import build_loops
from compiler.lower.fraction_products import fraction_products
from compiler.lower.grid.distribute import distribute
from compiler.lower.grid.map_to_grid import map_to_grid
from compiler.lower.grid.place_barriers import place_barriers
from compiler.lower.grid.widen_accesses import widen_accesses
from compiler.lower.narrow_integers import narrow_integers
from compiler.lower.order_updates import order_updates
from compiler.lower.pin_roundings import pin_roundings
from compiler.lower.plan_memory import plan_memory
from compiler.lower.promote_registers import promote_registers
from compiler.lower.simplify_loops import simplify_loops
from compiler.lower.specialize_tails import specialize_tails
from compiler.lower.specialize_tiles import specialize_tiles
from compiler.lower.split_loops import split_loops
from compiler.lower.strip_mine import strip_mine
from compiler.lower.tensorize import tensorize
from compiler.lower.transpose_loads import transpose_loads
from compiler.lower.unroll import unroll
from compiler.lower.vectorize import vectorize
from compiler.lower.widen_tails import widen_tails
from compiler.machine import Machine
from compiler.schedule.state import State

Pass = Callable[[Body], Body]


@dataclass(frozen=True)
class Pipeline:
    """`fit` adapts the stages to the machine. Loops are then built from them once, and go through `loop_passes`."""

    fit: Callable[[State, Machine], State]
    loop_passes: Callable[[State, Machine], list[Pass]]

    def outline(self, state: State, machine: Machine, threads: int) -> tuple[State, Body, Body]:
        """The fitted state, and the bodies of `prepare` and `run` with the schedule's loops still whole."""
        state = self.fit(state, machine)
        prepare, run = build_loops(state, machine, threads)
        return state, simplify_loops(prepare), simplify_loops(run)

    def lower(self, state: State, machine: Machine, threads: int) -> Kernel:
        state, prepare, run = self.outline(state, machine, threads)
        for lowering in self.loop_passes(state, machine):
            prepare, run = lowering(prepare), lowering(run)
        return plan_memory(state, prepare, run, machine, threads)


def _fit(state: State, machine: Machine) -> State:
    return pin_roundings(strip_mine(narrow_integers(state), machine))


def _vector_passes(state: State, machine: Machine) -> list[Pass]:
    inputs = {tensor.name for tensor in state.program.inputs}
    return [
        lambda body: specialize_tiles(body, varying_too=False),
        *([lambda body: specialize_tails(body, machine)] if state.program.sizes else []),
        unroll,
        lambda body: tensorize(body, state, machine),
        lambda body: vectorize(body, machine),
        lambda body: transpose_loads(body, machine),
        lambda body: promote_registers(body, machine),
        lambda body: order_updates(body, machine),
        lambda body: widen_tails(body, inputs, machine),
        split_loops,
    ]


def _grid_passes(state: State, machine: Machine) -> list[Pass]:
    return [
        specialize_tiles,
        unroll,
        lambda body: tensorize(body, state, machine),
        lambda body: distribute(body, state),
        lambda body: place_barriers(body, state),
        lambda body: promote_registers(body, machine),
        split_loops,
        lambda body: widen_accesses(body, machine),
    ]


CPU_PIPELINE = Pipeline(_fit, _vector_passes)
HEXAGON_PIPELINE = Pipeline(lambda state, machine: _fit(fraction_products(state), machine), _vector_passes)
GPU_PIPELINE = Pipeline(lambda state, machine: map_to_grid(_fit(state, machine)), _grid_passes)
