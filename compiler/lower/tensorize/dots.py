"""Replace a tensorized loop, and the vector loop inside it, with one dot-product instruction."""

from dataclasses import replace

from compiler.ir.expr import Index, variables
from compiler.ir.facts import Facts
from compiler.ir.instructions import DotInstruction
from compiler.ir.loops import Body, Dot, For, If, Load, LoopKind, Store
from compiler.lower.tensorize.update import Update
from compiler.lower.vectorize import lane_stride, stays_inside
from compiler.machine import Machine


def as_dot(terms: For, dot: DotInstruction, facts: Facts, machine: Machine) -> Body:
    """Gives no statements if the instruction does not fit. The terms of one lane must be adjacent in each operand."""
    match terms.body:
        case (For(lane, _, Index((), extent), body, LoopKind.vectorized),) if machine.lanes_for(extent) == dot.lanes:
            is_guarded = False
        case _:
            return ()
    match body:
        case (If(condition, then, ()),) if terms.variable not in variables(condition):
            body, is_guarded = then, True
    update, is_tail = Update.of(body), is_guarded or extent < dot.lanes
    if not update or terms.stop.offset != dot.terms:
        return ()
    if lane_stride(update.total, lane) != 1 or (is_tail and not update.total.buffer.spare_lanes):
        return ()

    def operand(load: Load) -> Load | None:
        stride = lane_stride(load, lane)
        if lane_stride(load, terms.variable) != 1 or stride is None or stride not in (0, dot.terms):
            return None
        first = replace(
            load,
            offset=load.offset - Index.of(terms.variable) - Index.of(lane) * stride,
            lanes=dot.terms * dot.lanes if stride else dot.terms,
        )
        if not is_tail or stays_inside(first, facts, first.lanes):
            return first
        return None if is_guarded else replace(first, active=dot.terms * extent if stride else None)

    if (update.a.dtype, update.b.dtype) != (dot.a, dot.b):
        update = update.swapped()
    a, b = operand(update.a), operand(update.b)
    if not a or not b or (a.dtype, b.dtype) != (dot.a, dot.b):
        return ()
    total = replace(update.total, offset=update.total.offset - Index.of(lane), lanes=dot.lanes)
    return (Store(total, Dot(dot, total, a, b)),)
