"""One hint for each cache line that a later iteration of a loop will touch."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from math import prod

from compiler.frontend.operations import clamped
from compiler.ir.expr import ZERO, Atom, Expr, Index, Read, accesses, flattened, substitute, transform, variables
from compiler.ir.facts import Facts
from compiler.ir.loops import Body, Load, Prefetch
from compiler.ir.polynomials import collect
from compiler.ir.sizes import capacity, least
from compiler.lower.addresses import Addresses
from compiler.machine import Machine
from compiler.schedule.bounds import Nest, variable
from compiler.schedule.state import Loop, PrefetchPlan, Stage, State
from compiler.simplify import simplify_index

MAX_LINES = 64  # an iteration that touches more has time for the hardware to notice the pattern
_MOST_IN_A_SHARE = 16  # lines


def prefetches(
    state: State, stage: Stage, nest: Nest, loop: Loop, within: Sequence[Loop], addresses: Addresses, machine: Machine
) -> Body:
    hints: dict[Prefetch, None] = {}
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
            here, sharing = variable(stage, plan.ahead_in or loop.name), _sharing_loops(stage, nest, plan)
            ahead = substitute(offset, dict.fromkeys(sharing | inner, ZERO) | {here: Index.of(here) + plan.distance})
            start = Index.of(addresses.resolve(transform(ahead, partial(_clamped, state))))
            line = machine.line_bytes // placement.buffer.dtype.bytes
            steps = (
                _shares(offset, sharing, inner, line)
                if sharing
                else _line_starts([(collect(offset, name)[0], extent) for name, extent in inner.items()], line)
            )
            hints |= {Prefetch(Load(placement.buffer, start + step), bool(sharing)): None for step in steps}
    return tuple(hints)


def _sharing_loops(stage: Stage, nest: Nest, plan: PrefetchPlan) -> dict[str, int]:
    """Those inside `ahead_in`, down to the plan's own, with their greatest extents."""
    names = [loop.name for loop in stage.loops]
    between = names[names.index(plan.ahead_in) + 1 : names.index(plan.loop) + 1] if plan.ahead_in in names else []
    return {variable(stage, name): max(capacity(nest.extents[name]), 1) for name in between}


def _shares(offset: Index, sharing: dict[str, int], inner: dict[str, int], line: int) -> list[Index]:
    """Where one iteration's lines start. The part is taken to be one run of memory, as a packed panel is."""
    loops: dict[Atom, tuple[int, int]] = {name: (0, capacity(extent) - 1) for name, extent in (sharing | inner).items()}
    first, last = Facts(loops).bounds(
        Index.of(substitute(offset, dict.fromkeys(variables(offset) - {*sharing, *inner}, ZERO)))
    )
    share = min(-(-(last + 1 - first) // prod(sharing.values())), line * _MOST_IN_A_SHARE)
    iteration = flattened([*map(Index.of, sharing)], [*sharing.values()])
    return [iteration * share + step for step in range(0, share, line)]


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
