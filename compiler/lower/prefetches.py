"""One hint for each cache line that a later iteration of a loop will touch."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from compiler.frontend.operations import clamped
from compiler.ir.expr import ZERO, Expr, Index, Read, accesses, substitute, transform
from compiler.ir.facts import Facts
from compiler.ir.loops import Body, Load, Prefetch
from compiler.ir.polynomials import collect
from compiler.ir.sizes import least
from compiler.lower.addresses import Addresses
from compiler.machine import Machine
from compiler.schedule.bounds import Nest, variable
from compiler.schedule.state import Loop, Stage, State
from compiler.simplify import simplify_index

MAX_LINES = 64  # an iteration that touches more has time for the hardware to notice the pattern


def prefetches(
    state: State, stage: Stage, nest: Nest, loop: Loop, within: Sequence[Loop], addresses: Addresses, machine: Machine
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
            sources = [state.tensors[read.tensor] for index in indices for read in accesses(index)]
            if not all(source in state.program.inputs and all(map(least, source.shape)) for source in sources):
                continue  # a later iteration's gathered index may not be there to read
            offset = simplify_index(
                placement.element([Index.of(nest.bind(index)) for index in indices]).offset, nest.ranges
            )
            here = variable(stage, loop.name)
            ahead = substitute(offset, dict.fromkeys(inner, ZERO) | {here: Index.of(here) + plan.distance})
            start = Index.of(addresses.resolve(transform(ahead, partial(_clamped, state))))
            line = machine.line_bytes // placement.buffer.dtype.bytes
            for step in _line_starts([(collect(offset, name)[0], extent) for name, extent in inner.items()], line):
                hints[Load(placement.buffer, start + step)] = None
    return tuple(map(Prefetch, hints))


def _clamped(state: State, node: Expr) -> Expr:
    """A hint may point anywhere, but an index that it reads from a tensor must lie inside that tensor."""
    if not isinstance(node, Read):
        return node
    shape = state.tensors[node.tensor].shape
    return replace(node, indices=tuple(clamped(i, 0, n - 1) for i, n in zip(node.indices, shape, strict=True)))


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
