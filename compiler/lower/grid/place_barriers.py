"""Put a barrier wherever a thread could otherwise meet another's unfinished use of shared memory."""

from dataclasses import replace

from compiler.ir.expr import variables, walk
from compiler.ir.loops import (
    THREAD,
    Allocate,
    Barrier,
    Body,
    For,
    If,
    Launch,
    Load,
    LoopKind,
    Stmt,
    Store,
    bodies,
    expressions,
    statements,
)
from compiler.lower.sum_blocks import uncut_variable
from compiler.schedule.bounds import variable
from compiler.schedule.state import State

Uses = frozenset[tuple[str, bool]]  # since the last barrier: each buffer's name, and whether it was written


def place_barriers(body: Body, state: State) -> Body:
    rotations = {
        tensor.name: variable(state.stage(stage.attached[0]), stage.attached[1])
        for stage in state.scheduled.values()
        for tensor in stage.outputs
        if stage.attached and stage.storage.buffers > 1
    }
    result: list[Stmt] = []
    for stmt in body:
        buffers = (inner.buffer for inner in statements((stmt,)) if isinstance(inner, Allocate) and inner.shared)
        shared = {buffer.name for buffer in buffers if not buffer.is_pipelined}  # a pipeline has its own barriers
        if isinstance(stmt, Launch) and shared:
            stmt = replace(stmt, body=_Placer(shared, rotations).body(stmt.body, frozenset())[0])
        result.append(stmt)
    return tuple(result)


class _Placer:
    """`rotations` has, for each buffer with several copies, the loop whose iterations take them in turn."""

    def __init__(self, shared: set[str], rotations: dict[str, str]) -> None:
        self._shared, self._rotations = shared, rotations

    def body(self, body: Body, pending: Uses) -> tuple[Body, Uses]:
        result: list[Stmt] = []
        for stmt in body:
            uses = self._uses(stmt)
            if isinstance(stmt, Barrier):
                pending = frozenset()
            elif _depends_on_thread(stmt) or not _conflict(uses, uses):
                if _conflict(uses, pending):
                    result, pending = [*result, Barrier()], frozenset()
                pending |= uses
            else:
                stmt, pending = self._around(stmt, pending)
            result.append(stmt)
        return tuple(result), pending

    def _around(self, stmt: Stmt, pending: Uses) -> tuple[Stmt, Uses]:
        if isinstance(stmt, If):
            (then, first), (otherwise, second) = (self.body(side, pending) for side in bodies(stmt))
            return If(stmt.condition, then, otherwise), first | second
        assert isinstance(stmt, For | Allocate)
        body, after = self.body(stmt.body, pending)
        while isinstance(stmt, For) and stmt.kind is not LoopKind.block:
            # The next iteration uses another copy, and its barrier keeps the one after that waiting.
            own = uncut_variable(stmt)
            spared = {name for name, loop in self._rotations.items() if loop == own and _always_waits(body, own)}
            carried = frozenset(use for use in after if use[0] not in spared)
            if carried <= pending:
                return replace(stmt, body=body), after | pending
            pending |= carried
            body, after = self.body(stmt.body, pending)
        return replace(stmt, body=body), after

    def _uses(self, stmt: Stmt) -> Uses:
        inside = list(statements((stmt,)))
        read = (e for s in inside for e in ((s.place.offset, s.value) if isinstance(s, Store) else expressions(s)))
        nodes = (node for expr in read for node in walk(expr))
        uses = {(node.buffer.name, False) for node in nodes if isinstance(node, Load)}
        uses |= {(inner.place.buffer.name, True) for inner in inside if isinstance(inner, Store)}
        return frozenset(use for use in uses if use[0] in self._shared)


def _conflict(uses: Uses, others: Uses) -> bool:
    """Two writes never conflict, since one stage makes a buffer and always gives each element to the same thread."""
    return any((name, not writes) in others for name, writes in uses)


def _depends_on_thread(stmt: Stmt) -> bool:
    if isinstance(stmt, If):
        return THREAD in variables(stmt.condition)
    return isinstance(stmt, For) and stmt.kind is LoopKind.thread


def _always_waits(body: Body, loop: str) -> bool:
    """Whether every run of `body` meets a barrier. Loops cut from `loop` count, since none of them is empty."""
    entered = (s for s in body if isinstance(s, Allocate) or (isinstance(s, For) and uncut_variable(s) == loop))
    return Barrier() in body or any(_always_waits(stmt.body, loop) for stmt in entered)
