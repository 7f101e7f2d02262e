"""Make a value that is computed or read more than once round in the same way each time.

Each product that `schedule/repeats.py` marks becomes `rounded(product)`, which no C compiler can fuse with an add.
"""

from dataclasses import replace

from compiler.ir.expr import Axis, Expr, Index, Pad, Read, Unary, transform, walk
from compiler.ir.facts import Facts
from compiler.ir.reducers import PROD
from compiler.schedule.bounds import Nest, infer_nests, variable
from compiler.schedule.recurrences import loops_around
from compiler.schedule.repeats import (
    at_ends,
    is_one_to_one,
    is_product,
    is_shared,
    marked_as_recomputed,
    marked_as_shared,
)
from compiler.schedule.state import Stage, State, Total


def pin_roundings(state: State) -> State:
    """Storing a value does not round it: a buffer may become registers, or the C compiler may forward the store."""
    nests = infer_nests(state)
    shared: set[str] = set()  # tensors that are read once, by a stage that hands their values on several times
    pinned: dict[str, Stage] = {}

    def share(node: Expr) -> Expr:
        if isinstance(node, Read | Pad):
            shared.add(node.tensor)
        return node

    for name, stage in reversed(state.scheduled.items()):
        if name in shared or is_shared(state, stage):
            if _is_recomputed(state, stage, nests[name]):
                shared.update(stage.inputs)
                stage = marked_as_recomputed(stage)
            else:
                at_ends(stage.results[0], share)
                stage = marked_as_shared(stage)
        pinned[name] = _with_barriers(stage)
    return replace(state, stages=tuple(pinned[s.name] if isinstance(s, Stage) else s for s in state.stages))


def _is_recomputed(state: State, stage: Stage, nest: Nest) -> bool:
    """Whether different iterations of the loops around it may compute some of the same elements."""
    if stage.batch_loop is not None:
        return False
    around = [variable(host, loop.name) for host, position in state.hosts(stage) for loop in host.loops[: position + 1]]
    around += [axis.name for axis in loops_around(state.root_of(stage))]
    box = Facts({name: nest.ranges.ranges[name] for name in around}, limits=nest.ranges.limits).over(
        Axis(axis.name, extent) for axis, extent in zip(stage.axes, nest.shape, strict=True)
    )
    elements = [first + Index.of(axis.name) for first, axis in zip(nest.origin, stage.axes, strict=True)]
    return not is_one_to_one(elements, box)


def _with_barriers(stage: Stage) -> Stage:
    totals_are_products = stage.reduction is not None and stage.reduction.reducer == PROD

    def pin(node: Expr) -> Expr:
        if isinstance(node, Total) and totals_are_products and node.dtype.is_float:
            return Unary("rounded", node)
        if not is_product(node) or not node.unfused:
            return node
        # Unrolling would let one copy of a function of indices be folded, and more exactly than the others are run.
        if node.op not in ("*", "/") and not _has_data(node):
            first = node.children()[0]
            node = node.map(lambda operand: Unary("hidden", operand) if operand is first else operand)
        return Unary("rounded", node)

    return stage.map(lambda expr: transform(expr, pin))


def _has_data(expr: Expr) -> bool:
    return any(isinstance(node, Read | Pad | Total) for node in walk(expr))
