"""Turn neighbouring strided loads, which take one element at a time, into whole loads and a transpose in registers."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import groupby

from compiler.ir.expr import Binary, Expr, Select, transform, walk
from compiler.ir.loops import Body, Lanes, Let, Load, Local, Shuffle, Stmt, Store, map_bodies, map_expressions
from compiler.machine import Machine


def transpose_loads(body: Body, machine: Machine) -> Body:
    result: Body = ()
    for is_store, run in groupby(body, key=lambda stmt: isinstance(stmt, Store)):
        stmts = list(run)
        stores = [stmt for stmt in stmts if isinstance(stmt, Store)]
        if is_store:
            result += _transposed(stores, machine.isa.shuffle_bytes)
        else:
            result += tuple(map_bodies(stmt, lambda inner: transpose_loads(inner, machine)) for stmt in stmts)
    return result


def _transposed(stores: list[Store], block_bytes: int) -> Body:
    written = {store.place.buffer for store in stores}
    columns = [[column for column in _columns(store.value) if column[0].buffer not in written] for store in stores]
    wanted = {column for found in columns for column in found}
    if not wanted:
        return tuple(stores)
    ready: dict[Expr, Expr] = {}
    result: list[Stmt] = []

    def from_registers(node: Expr) -> Expr:
        return ready.get(node, node) if isinstance(node, Lanes) else node

    for store, found in zip(stores, columns, strict=True):
        for column in found:
            width = min(block_bytes // column[0].dtype.bytes, len(column))
            block = [tuple(replace(load, offset=load.offset + n) for load in column) for n in range(width)]
            if Lanes(column) not in ready and wanted.issuperset(block):
                ready |= zip(map(Lanes, block), _transpose(column, width, result), strict=True)
        result.append(map_expressions(store, lambda expr: transform(expr, from_registers)))
    return tuple(result)


def _columns(expr: Expr) -> Iterator[tuple[Load, ...]]:
    """The vectors of single loads from one buffer that are always evaluated."""
    if isinstance(expr, Lanes):
        loads = tuple(value for value in expr.values if isinstance(value, Load))
        if (
            len(loads) == len(expr.values)
            and len({load.buffer for load in loads}) == 1
            and not any(map(_gathers, loads))
        ):
            yield loads
    elif not isinstance(expr, Select | Load) and not (isinstance(expr, Binary) and expr.op in ("and", "or")):
        for child in expr.children():
            yield from _columns(child)


def _gathers(load: Load) -> bool:
    return any(isinstance(node, Load | Local) for child in load.children() for node in walk(child))


def _transpose(rows: tuple[Load, ...], width: int, lets: list[Stmt]) -> list[Expr]:
    """`width` vectors, of which number n holds element n of every row."""
    lanes = len(rows)

    def named(value: Expr) -> Expr:
        local = Local(f"transposed{len(lets)}", value.dtype, lanes)
        lets.append(Let(local, value))
        return local

    def joined(pieces: tuple[Load, ...]) -> Expr:
        half = len(pieces) // 2
        if not half:
            return replace(pieces[0], lanes=width)
        return Shuffle(joined(pieces[:half]), joined(pieces[half:]), tuple(range(len(pieces) * width)))

    def zipped(a: Expr, b: Expr, start: int) -> Expr:
        return Shuffle(a, b, tuple(n // width * width + start + n % width // 2 + n % 2 * lanes for n in range(lanes)))

    vectors = [named(joined(rows[n::width])) for n in range(width)]
    half = width // 2
    for _ in range(half.bit_length()):
        vectors = [named(zipped(vectors[n], vectors[n + half], start)) for n in range(half) for start in (0, half)]
    return vectors
