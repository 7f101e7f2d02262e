"""Replace a tensorized loop and the vector loop inside it with a dot-product instruction.

Where none fits (a tail, operands that are not packed in groups, another machine), the loop is just unrolled.
"""

from dataclasses import replace

from compiler.ir.dtypes import DType
from compiler.ir.expr import Binary, Cast, Index, variables
from compiler.ir.facts import Facts
from compiler.ir.loops import Body, Dot, For, If, Load, LoopKind, Store
from compiler.lower.simplify_loops import NO_FACTS, descend, simplify_loops
from compiler.lower.vectorize import lane_stride, stays_inside
from compiler.machine import Machine


def tensorize(body: Body, machine: Machine, facts: Facts = NO_FACTS) -> Body:
    result: Body = ()
    for stmt in body:
        if isinstance(stmt, For) and stmt.kind is LoopKind.tensorized:
            result += _as_dot(stmt, machine, facts) or simplify_loops((stmt,), facts, expand=LoopKind.tensorized)
        else:
            result += (descend(stmt, facts, lambda inner, there: tensorize(inner, machine, there)),)
    return result


def _as_dot(group: For, machine: Machine, facts: Facts) -> Body:
    lanes = machine.lanes(DType.i32)
    match group.body:
        case (For(lane, _, Index((), extent), body, LoopKind.vectorized),) if machine.lanes_for(extent) == lanes:
            is_tail = extent < lanes
        case _:
            return ()
    match body:
        case (If(condition, then, ()),) if group.variable not in variables(condition):
            body, is_tail = then, True
    match body:
        case (Store(total, Binary("+", Load() as old, Binary("*", Cast(Load() as a), Cast(Load() as b)))),) if (
            old == total
        ):
            pass
        case _:
            return ()
    if lane_stride(total, lane) != 1 or (is_tail and not total.buffer.spare_lanes):
        return ()

    def operand(load: Load) -> Load | None:
        size, stride = group.stop.offset, lane_stride(load, lane)
        if lane_stride(load, group.variable) != 1 or stride is None or stride not in (0, size):
            return None
        first = replace(
            load,
            offset=load.offset - Index.of(group.variable) - Index.of(lane) * stride,
            lanes=size * lanes if stride else size,
        )
        return first if not is_tail or stays_inside(first, facts, first.lanes) else None

    vector = replace(total, offset=total.offset - Index.of(lane), lanes=lanes)
    for dot in machine.dots:
        for left, right in ((operand(a), operand(b)), (operand(b), operand(a))):
            if left and right and (left.dtype, right.dtype, group.stop.offset) == (dot.a, dot.b, dot.group):
                return (Store(vector, Dot(dot.name, vector, left, right)),)
    return ()
