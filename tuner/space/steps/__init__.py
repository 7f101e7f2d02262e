"""Write a design out as schedule steps."""

from collections.abc import Sequence

from compiler.schedule import Step
from compiler.schedule.script import Script
from compiler.schedule.sparse_loops import sparse_loops
from tuner.space.sparse import SparsePlan
from tuner.space.steps.copies import copy_operand
from tuner.space.steps.hints import add_hints
from tuner.space.steps.loops import Landmarks, shape_loops
from tuner.space.structure import Structure
from tuner.space.tiling import Role, Tiling

__all__ = ["schedule_of"]


def schedule_of(
    structure: Structure, tilings: dict[str, Tiling], sparse: Sequence[SparsePlan], threads: int
) -> list[Step]:
    script = Script(structure.state, list(structure.steps))
    for plan in sparse:
        name = plan.profile.name
        sparse_loops(script, name, plan.held, plan.width, "cores" if plan.threaded else None)
        terms = [loop.name for loop in script.state.stage(name).loops if loop.reduces]
        for tensor in plan.prefetched if plan.distance else ():
            script.add("prefetch", name, tensor=tensor, loop=terms[-1], distance=plan.distance)
        if plan.streaming:
            script.add("stream", name)
    nests: dict[str, Landmarks] = {}
    for name, tiling in tilings.items():
        loops = nests[name] = shape_loops(script, tiling)
        if host := tiling.site.host:
            in_registers = tiling.site.role is Role.tile
            loop = nests[host].innermost if in_registers else nests[host].block
            script.add("compute_at", name, host=host, loop=loop, **({"scope": "register"} if in_registers else {}))
            if in_registers:
                loops.block_stage, loops.block, loops.passes = nests[host].block_stage, nests[host].block, None
        sources = [copy_operand(script, tiling, loops, operand, threads) for operand in tiling.operands]
        add_hints(script, tiling, loops, sources)
    return script.steps
