"""A softmax's mask, repeated on every stage after it, so that each can skip what the mask rules out.

    S[i, j] = … if j <= i else -inf       gives       O[i, d] = sum[j](W[i, j] * V[j, d] if j <= i else 0) / …

The definition multiplies the masked values by 0, so it holds only where those are finite.
"""

from dataclasses import replace
from math import inf

from compiler.ir.expr import Binary, Expr, Index, Read, Reduce, Unary, substitute
from compiler.ir.program import Program
from compiler.ir.reducers import MAX
from compiler.rewrites.softmax import Factor, Softmax, times, where


def spread_masks(program: Program, name: str) -> Program | None:
    softmax = Softmax.at(program, name)
    if not softmax or not softmax.masks:
        return None
    top, masks = softmax.top, softmax.masks
    maximum = replace(top, body=Reduce(MAX, (softmax.along,), where(masks, softmax.score, -inf)))
    difference = Binary("-", softmax.score, Read(name, tuple(Index.of(a.name) for a in top.axes), top.tensor.dtype))
    weights: dict[tuple[Factor, ...], Expr] = {}
    for scale in dict.fromkeys(each.scale for each in softmax.sums):
        weight = where(masks, Unary("exp", times(difference, scale)), 0)
        weights[scale] = softmax.define(softmax.name("weights"), (*top.axes, softmax.along), weight)
    totals = []
    for each in softmax.sums:
        term = times(substitute(weights[each.scale], each.names), each.inside)
        totals.append(replace(each.node, body=where([substitute(mask, each.names) for mask in masks], term, 0)))
    return softmax.rewritten([maximum, *softmax.made], totals)
