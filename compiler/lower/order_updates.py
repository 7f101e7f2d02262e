"""Put a tile's updates in the order that needs the fewest registers, and hold the C compiler to it.

Left alone, clang and gcc move loads earlier, and a tile that just fills the register file then spills.
"""

from itertools import groupby

from compiler.ir.expr import Binary, walk
from compiler.ir.loops import Assign, Body, Dot, Load, Local, Stmt, map_bodies
from compiler.machine import Machine


def order_updates(body: Body, machine: Machine) -> Body:
    result: Body = ()
    for is_update, run in groupby(body, key=_is_update):
        stmts = list(run)
        updates = [stmt for stmt in stmts if isinstance(stmt, Assign)] if is_update else []
        held = {update.local for update in updates}
        fills_registers = all(local.lanes == machine.lanes(local.dtype) for local in held)
        if fills_registers and machine.vector_registers // 4 < len(held) < machine.vector_registers:
            result += tuple(Assign(update.local, update.value, pinned=True) for update in _by_operand(updates))
        else:
            result += tuple(map_bodies(stmt, lambda inner: order_updates(inner, machine)) for stmt in stmts)
    return result


def _is_update(stmt: Stmt) -> bool:
    """Whether it adds to an accumulator something that depends on no other, so that its place in a run is free."""
    match stmt:
        case Assign(local, Binary("+", old, _) | Dot(_, old, _, _) as value) if old == local and local.dtype.bytes >= 4:
            return sum(isinstance(node, Local) for node in walk(value)) == 1
    return False


def _by_operand(updates: list[Assign]) -> list[Assign]:
    """Updates that share loads come together. Of their two operands the fewer are held, and the others stream past."""
    operands = [[node for node in walk(update.value) if isinstance(node, Load)] for update in updates]
    if any(len(pair) != 2 for pair in operands):
        return updates
    numbers: dict[Load, int] = {}
    pairs = [[numbers.setdefault(load, len(numbers)) for load in pair] for pair in operands]
    leaders = list(range(len(numbers)))

    def leader(number: int) -> int:
        while leaders[number] != number:
            number = leaders[number]
        return number

    for pair in pairs:
        first, second = sorted(map(leader, pair))
        leaders[second] = first
    groups: dict[int, list[int]] = {}
    for position, pair in enumerate(pairs):
        groups.setdefault(leader(pair[0]), []).append(position)
    order: list[int] = []
    for group in groups.values():
        streamed = max((0, 1), key=[len({pairs[position][side] for position in group}) for side in (0, 1)].__getitem__)
        order += [position for _, position in sorted((pairs[position][streamed], position) for position in group)]
    return [updates[position] for position in order]
