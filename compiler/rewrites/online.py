"""Online softmax: the maximum and the sums go along their axis together, one block at a time, as a recurrence.

Since `exp(x - new) = exp(x - old) * exp(old - new)`, a sum so far only has to be rescaled when the maximum grows:

    for t in range(blocks):
        running[t] = max(running[t - 1], max[j](x[t, j]))
        total[t] = total[t - 1] * exp(running[t - 1] - running[t]) + sum[j](exp(x[t, j] - running[t]) * V[t, j])

So only one block of scores ever exists. The products stay ordinary stages, and are tiled like any other.
"""

from dataclasses import replace
from math import inf

from compiler.ir.expr import (
    Axis,
    Binary,
    Compare,
    Expr,
    Index,
    Pad,
    Read,
    Reduce,
    Select,
    Unary,
    constant,
    substitute,
    variables,
)
from compiler.ir.program import Program, Recurrence, fresh
from compiler.ir.reducers import MAX, SUM
from compiler.ir.sizes import varies
from compiler.rewrites.softmax import Factor, Softmax, times, where

_BLOCKS = (256, 384, 192, 320)  # the first that divides the axis, or else the first
LONG = 1024  # a shorter row of scores stays in the cache, so the search does not try this


def is_long(program: Program, name: str) -> bool:
    softmax = Softmax.at(program, name)
    return softmax is not None and softmax.along.extent >= LONG


def weighs_a_tensor(program: Program, name: str) -> bool:
    """As in attention, where the scores are far larger than any argument."""
    softmax = Softmax.at(program, name)
    return softmax is not None and any(each.inside for each in softmax.sums)


def online_softmax(program: Program, name: str, block: int | None = None) -> Program | None:
    softmax = Softmax.at(program, name)
    if not softmax or varies(length := softmax.along.extent):
        return None
    top, dtype, score = softmax.top, softmax.top.tensor.dtype, softmax.whole_score
    size = min(block or next((size for size in _BLOCKS if length % size == 0), _BLOCKS[0]), -(-length // 2))
    taken = softmax.loop_names | variables(score) | {n for s in softmax.sums for _, f in s.inside for n in variables(f)}
    step, within = Axis(fresh("block", taken), -(-length // size)), Axis(fresh("within", taken), size)
    position = Index.of(step.name) * size + Index.of(within.name)
    here = {softmax.along.name: position}
    tail = [Compare("<", position, Index.of(length))] * bool(length % size)
    masks = [*tail, *(substitute(mask, here) for mask in softmax.masks)]
    rows, tile = (step, *top.axes), (step, *top.axes, within)

    def before(name: str, axes: tuple[Axis, ...], start: float) -> Expr:
        indices = (Index.of(step.name) - 1, *(Index.of(axis.name) for axis in axes[1:]))
        return Pad(name, indices, dtype, tuple(axis.extent for axis in axes), constant(start, dtype))

    def last(read: Read) -> Expr:
        return substitute(read, {step.name: Index.of(step.extent - 1)})

    scores = softmax.define(softmax.name("scores"), tile, where(tail, substitute(score, here), -inf))
    old = before(own := softmax.name("running"), rows, -inf)
    running = softmax.define(own, rows, Binary("max", old, Reduce(MAX, (within,), where(masks, scores, -inf))))
    # While a row has been masked whole, its weights must be 0 and not NaN.
    base = Select(Compare(">", running, constant(-inf, dtype)), running, constant(0, dtype))
    factors: dict[tuple[Factor, ...], tuple[Read, Read]] = {}
    for scale in dict.fromkeys(each.scale for each in softmax.sums):
        rescale, weight = (Unary("exp", times(Binary("-", value, base), scale)) for value in (old, scores))
        factors[scale] = (
            softmax.define(softmax.name("rescale"), rows, rescale),
            softmax.define(softmax.name("weights"), tile, where(masks, weight, 0)),
        )
    totals = []
    for each in softmax.sums:
        names = {axis.name: each.names[axis.name] for axis in top.axes}
        kept, added = (substitute(read, names) for read in factors[each.scale])
        inside = [(op, substitute(factor, {each.node.axes[0].name: position})) for op, factor in each.inside]
        term = where([substitute(mask, names) for mask in masks], times(added, inside), 0)
        axes, own = (step, *(axis for axis in each.stage.axes if axis.name in variables(term))), softmax.name("total")
        total = Binary("+", Binary("*", before(own, axes, 0), kept), Reduce(SUM, (within,), term))
        totals.append(last(softmax.define(own, axes, total)))
    number = 1 + max((stage.recurrence.number for stage in program.stages if stage.recurrence), default=-1)
    members = [replace(stage, recurrence=Recurrence(number, step.name)) for stage in softmax.made]
    return softmax.rewritten([*members, replace(top, body=last(running))], totals)
