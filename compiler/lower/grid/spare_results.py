"""Keep a warp whole at the edge of a tensor, so that it can still run its matrix instruction there.

Threads past the edge then work out spare results, from whatever shared memory holds, and never store them. Each result
of a product depends only on its own row and column, so the junk reaches no other.
"""

from compiler.ir.expr import Index, Pad, Read, accesses, variables
from compiler.ir.loops import LoopKind
from compiler.ir.sizes import capacity
from compiler.machine import Machine
from compiler.schedule.bounds import Nest, separate, variable
from compiler.schedule.state import Stage, State
from compiler.simplify import simplify_index


def update_guards(state: State, stage: Stage, nests: dict[str, Nest], machine: Machine) -> tuple[Index, ...]:
    """The guards on which of a reduction's results are updated. With fixed sizes, edge tiles have their own code."""
    nest = nests[stage.name]
    lane = next((at for at, o in enumerate(stage.loops) if o.kind is LoopKind.thread and o.stride == 1), None)
    is_product = machine.matrix_instructions and any(loop.kind is LoopKind.tensorized for loop in stage.loops)
    if not state.program.sizes or not is_product or lane is None or lane < stage.accumulator_depth:
        return nest.guards
    if not all(_stays_in_its_tile(read, nest, state, nests) for term in stage.terms for read in accesses(term)):
        return nest.guards
    in_warp = {variable(stage, loop.name) for loop in stage.loops[lane:]}
    parts = (separate(guard, variables(guard) - in_warp, nest.ranges) for guard in nest.guards)
    return tuple(base + high for base, _, high in parts)


def _stays_in_its_tile(read: Read | Pad, reader: Nest, state: State, nests: dict[str, Nest]) -> bool:
    """Whether it reads a block's own copy, and stays inside that even without the guards."""
    source = state.scheduled.get(read.tensor)
    if isinstance(read, Pad) or not source or not source.attached or source.outputs[0].layout:
        return False
    tile, ranges = nests[source.name], reader.ranges
    return all(
        ranges.is_inside(simplify_index(Index.of(reader.bind(index)) - first, ranges), capacity(extent))
        for index, first, extent in zip(read.indices, tile.origin, tile.shape, strict=True)
    )
