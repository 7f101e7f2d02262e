"""Read a tail as a whole vector where its buffer has room, and clear the lanes that may hold junk.

Junk in a spare lane never reaches a result. But if it is a subnormal float, as a stale pointer is, Intel's processors
take over a hundred cycles over each multiplication.
"""

from collections.abc import Collection
from dataclasses import replace

from compiler.ir.expr import Expr, constant, transform
from compiler.ir.loops import Body, Broadcast, Load, blend, map_expressions, rewrite
from compiler.machine import Machine


def widen_tails(body: Body, inputs: Collection[str], machine: Machine) -> Body:
    def widened(node: Expr) -> Expr:
        if not isinstance(node, Load) or not node.has_room or node.active is None:
            return node
        whole, buffer, lanes = replace(node, active=None, has_room=False), node.buffer, node.lanes
        if buffer.name in inputs or buffer.spare_lanes or not buffer.dtype.is_float or not machine.isa.has_float_lanes:
            return whole
        zeros = Broadcast(constant(0, buffer.dtype), lanes)
        return blend(whole, zeros, node.active, lanes)

    return rewrite(body, lambda stmt: (map_expressions(stmt, lambda expr: transform(expr, widened)),))
