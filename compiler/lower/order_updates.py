"""Put a tile's updates in the order that needs the fewest registers, and hold the C compiler to it.

Left alone, clang and gcc move loads earlier, and a tile that just fills the register file then spills. Clang may also
load a shared operand again for each use, which costs a third of the speed.
"""

from dataclasses import replace
from itertools import accumulate, groupby

from compiler.ir.expr import Binary, Expr, walk
from compiler.ir.loops import Assign, Body, Dot, Let, Load, Local, Stmt, Words, map_bodies
from compiler.machine import Machine


def order_updates(body: Body, machine: Machine) -> Body:
    result: Body = ()
    for is_update, run in groupby(body, key=_is_update):
        stmts = list(run)
        updates = [stmt for stmt in stmts if isinstance(stmt, Assign)] if is_update else []
        held = {update.local for update in updates}
        fills_registers = all(local.lanes == machine.lanes(local.dtype) for local in held)
        if fills_registers and machine.vector_registers // 4 < len(held) < machine.vector_registers:
            result += _pinned(_by_operand(updates), machine.vector_registers - len(held))
        else:
            result += tuple(map_bodies(stmt, lambda inner: order_updates(inner, machine)) for stmt in stmts)
    return result


def _is_update(stmt: Stmt) -> bool:
    """Whether it adds to an accumulator a value that depends on no other accumulator, so that it can be reordered."""
    match stmt:
        case Assign(local, Binary("+", old, _) | Dot(_, old, _, _) as value) if old == local and local.dtype.bytes >= 4:
            return sum(isinstance(node, Local) for node in walk(value)) == 1
    return False


def _pinned(updates: list[Assign], spare_registers: int) -> Body:
    """Factors that several updates share get registers too, if there are enough."""
    uses: dict[Expr, list[int]] = {}
    for position, update in enumerate(updates):
        for factor in _factors(update):
            uses.setdefault(factor, []).append(position)
    changes = [0] * (len(updates) + 1)
    for positions in uses.values():
        changes[positions[0]] += 1
        changes[positions[-1] + 1] -= 1
    if max(accumulate(changes)) > spare_registers:
        return tuple(Assign(update.local, update.value, pinned=True) for update in updates)
    names: dict[Expr, Local] = {}
    result: list[Stmt] = []
    for update in updates:
        value, factors = update.value, _factors(update)
        for factor in factors:
            if len(uses[factor]) > 1 and factor not in names:
                names[factor] = Local(f"factor{len(names)}", factor.dtype, update.local.lanes)
                result.append(Let(names[factor], factor, pinned=True))
        if factors and isinstance(value, Dot):
            a, b = (names.get(factor, load) for factor, load in zip(factors, (value.a, value.b), strict=True))
            value = replace(value, a=a, b=b)
        elif factors:
            value = Binary("+", update.local, Binary("*", *(names.get(factor, factor) for factor in factors)))
        result.append(Assign(update.local, value, pinned=True))
    return tuple(result)


def _factors(update: Assign) -> tuple[Expr, ...]:
    match update.value:
        case Binary("+", _, Binary("*", a, b)) if a.dtype.is_float:
            return a, b
        case Dot(dot, _, Load() as a, Load() as b) if dot.feature != "hvx":  # whose scalars stay in scalar registers
            return Words(dot, a), Words(dot, b)
    return ()


def _by_operand(updates: list[Assign]) -> list[Assign]:
    """Bring together updates that share loads. The operand with fewer values is held, and the other streams past."""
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
