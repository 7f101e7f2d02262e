"""Turn a buffer that is only ever accessed at constant offsets into variables."""

from compiler.ir.expr import Expr, constant, transform, walk
from compiler.ir.loops import (
    Allocate,
    Assign,
    Body,
    Broadcast,
    Buffer,
    Dot,
    For,
    Let,
    Load,
    Local,
    LoopKind,
    Shuffle,
    Stmt,
    Store,
    blend,
    expressions,
    map_expressions,
    rewrite,
    statements,
)
from compiler.machine import Machine


def promote_registers(body: Body, machine: Machine) -> Body:
    return rewrite(body, lambda s: _promote(s, machine) if isinstance(s, Allocate) and s.in_registers else (s,))


def _promote(allocation: Allocate, machine: Machine) -> Body:
    buffer, inside = allocation.buffer, list(statements(allocation.body))
    nodes = [node for stmt in inside for expr in expressions(stmt) for node in walk(expr)]
    places = [node for node in nodes if isinstance(node, Load) and node.buffer == buffer]
    widths = {stmt.place.lanes for stmt in inside if isinstance(stmt, Store) and stmt.place.buffer == buffer}
    lanes = max(widths, default=0)
    if (
        len(widths) != 1
        or any(place.offset.terms or place.offset.offset % lanes + place.lanes > lanes for place in places)
        or (machine.isa.whole_registers and any(1 < place.lanes < lanes for place in places))
        or any(isinstance(node, Dot) and (node.a in places or node.b in places) for node in nodes)
        or any(isinstance(stmt, For) and stmt.kind is LoopKind.parallel for stmt in inside)
    ):
        return (allocation,)

    def from_register(node: Expr) -> Expr:
        if not isinstance(node, Load) or node.buffer != buffer:
            return node
        register, first = _register(buffer, node, lanes), node.offset.offset % lanes
        return register if node.lanes == lanes else Shuffle(register, register, tuple(range(first, first + node.lanes)))

    def to_register(stmt: Stmt) -> Body:
        if not isinstance(stmt, Store) or stmt.place.buffer != buffer:
            return (map_expressions(stmt, lambda expr: transform(expr, from_register)),)
        register, value, active = (
            _register(buffer, stmt.place, lanes),
            transform(stmt.value, from_register),
            stmt.place.active,
        )
        if active is not None:
            value = blend(value, register, active, lanes)
        return (Assign(register, value),)

    body = list(rewrite(allocation.body, to_register))
    undeclared = dict.fromkeys(_register(buffer, place, lanes) for place in places)
    # The leading assignments of constants, which start accumulators, serve as their declarations.
    for position, stmt in enumerate(body):
        if (
            not isinstance(stmt, Assign)
            or stmt.local not in undeclared
            or any(isinstance(n, Local) for n in walk(stmt.value))
        ):
            break
        body[position] = Let(stmt.local, stmt.value)
        del undeclared[stmt.local]
    zero = constant(0, buffer.dtype)
    return (*(Let(register, Broadcast(zero, lanes) if lanes > 1 else zero) for register in undeclared), *body)


def _register(buffer: Buffer, place: Load, lanes: int) -> Local:
    return Local(f"{buffer.name}'{place.offset.offset // lanes}", buffer.dtype, lanes)
