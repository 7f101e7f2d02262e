"""One hint for each cache line that a later iteration of a loop will touch."""

from collections.abc import Sequence

from compiler.ir.expr import ZERO, Index, accesses, substitute
from compiler.ir.facts import Facts
from compiler.ir.loops import Body, Load, Prefetch
from compiler.ir.polynomials import collect
from compiler.lower.addresses import Addresses
from compiler.machine import Machine
from compiler.schedule.bounds import Nest, variable
from compiler.schedule.state import Loop, Stage
from compiler.simplify import simplify_index

MAX_LINES = 64  # an iteration that touches more has time for the hardware to notice the pattern


def prefetches(
    stage: Stage, nest: Nest, loop: Loop, within: Sequence[Loop], addresses: Addresses, machine: Machine
) -> Body:
    hints: dict[Load, None] = {}
    inner = {variable(stage, other.name): nest.extents[other.name] for other in within}
    for plan in stage.prefetches:
        placement = addresses.placements[plan.tensor]
        # A tensor that is computed inside the loops is in the cache already, and may not yet be allocated.
        if plan.loop != loop.name or placement.is_local or placement.table_shape:
            continue
        touched = [
            read.indices
            for expr in stage.terms + stage.results
            for read in accesses(expr)
            if read.tensor == plan.tensor
        ]
        touched += [
            tuple(Index.of(axis.name) for axis in stage.axes) for made in stage.outputs if made.name == plan.tensor
        ]
        for indices in touched:
            if any(map(accesses, indices)):  # a later iteration's gathered index may not be there to read
                continue
            offset = simplify_index(
                placement.element([Index.of(nest.bind(index)) for index in indices]).offset, nest.ranges
            )
            here = variable(stage, loop.name)
            start = Index.of(substitute(offset, dict.fromkeys(inner, ZERO) | {here: Index.of(here) + plan.distance}))
            line = machine.line_bytes // placement.buffer.dtype.bytes
            for step in _line_starts([(collect(offset, name)[0], extent) for name, extent in inner.items()], line):
                hints[Load(placement.buffer, start + step)] = None
    return tuple(map(Prefetch, hints))


def _line_starts(strides: list[tuple[Index, int]], line: int) -> list[Index]:
    """Offsets, a line or more apart, that cover a box given as (stride, extent) pairs."""

    def distance(stride: Index) -> int:
        return max(map(abs, Facts().bounds(stride)))

    starts = [ZERO]
    for stride, extent in sorted(strides, key=lambda pair: distance(pair[0])):
        if distance(stride):
            every = max(line // distance(stride), 1)
            starts = [start + stride * n for n in range(0, extent, every)[:MAX_LINES] for start in starts][:MAX_LINES]
    return starts
