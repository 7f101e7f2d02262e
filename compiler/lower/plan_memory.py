"""Decide where every buffer lies. No two share memory, so all pointers may be `restrict`."""

from compiler.errors import ScheduleError
from compiler.ir.expr import walk
from compiler.ir.loops import (
    Allocate,
    Body,
    Buffer,
    CallExtern,
    For,
    Home,
    Kernel,
    Launch,
    Load,
    LoopKind,
    Space,
    bodies,
    expressions,
    statements,
)
from compiler.ir.sizes import capacity
from compiler.lower.packing import packing_digest
from compiler.machine import Machine
from compiler.schedule.state import State

STACK_BYTES = 8 << 10  # the most for one buffer: a host's threads may have small stacks
TOTAL_STACK_BYTES = 48 << 10
PAGE_BYTES = 4096
THREAD_BYTES = 16 << 10  # the most private memory for one thread of a GPU
GRID_THREADS = (1 << 31) - 1


def plan_memory(state: State, prepare: Body, run: Body, machine: Machine, threads: int) -> Kernel:
    inputs, outputs = state.program.inputs, tuple(state.tensors[name] for name in state.program.outputs)
    planner = _Planner(
        {tensor.name: Home(Space.argument, position) for position, tensor in enumerate(inputs + outputs)}, machine
    )
    planner.visit(prepare, Space.packed, Space.packed)
    planner.visit(run, Space.workspace, Space.workspace)
    # Tasks are whole pages apart, so that one core's prefetcher leaves another's lines alone.
    task_bytes = _round_up(planner.used[Space.task], PAGE_BYTES)
    shared_bytes = planner.used[Space.workspace]
    homes = {
        name: Home(Space.task, shared_bytes + home.position) if home.space is Space.task else home
        for name, home in planner.homes.items()
    }
    return Kernel(
        state.program.name,
        inputs,
        outputs,
        prepare,
        run,
        homes,
        planner.used[Space.packed],
        shared_bytes + threads * task_bytes,
        task_bytes,
        threads,
        state.program.sizes,
        packing_digest(state) if state.program.sizes else "",
    )


class _Planner:
    def __init__(self, homes: dict[str, Home], machine: Machine) -> None:
        self.homes, self.machine = homes, machine
        self.used = dict.fromkeys(Space, 0)

    def visit(self, body: Body, whole: Space, local: Space) -> None:
        """Tensors that are computed whole go in the first space, and large allocations in the second."""
        for stmt in body:
            touched = [node.buffer for expr in expressions(stmt) for node in walk(expr) if isinstance(node, Load)]
            for buffer in stmt.buffers if isinstance(stmt, CallExtern) else touched:
                self._settle(buffer, whole)
            if isinstance(stmt, Launch):
                self._settle_launch(stmt)
            if isinstance(stmt, Allocate):
                self._settle(stmt.buffer, Space.stack if self._fits_stack(stmt) else local)
            is_parallel = isinstance(stmt, For) and stmt.kind is LoopKind.parallel
            for inner in bodies(stmt):
                self.visit(inner, whole, Space.task if is_parallel else local)

    def _settle_launch(self, launch: Launch) -> None:
        """A launch's buffers must fit in shared or private memory, since a GPU has nowhere else to put them."""
        buffers = {stmt.buffer: stmt.shared for stmt in statements(launch.body) if isinstance(stmt, Allocate)}
        before = dict(self.used)
        for buffer, shared in buffers.items():
            self._settle(buffer, Space.shared if shared else Space.stack)
        for needed, limit, what in (
            (launch.threads, self.machine.block_threads, "threads in a block"),
            (capacity(launch.blocks) * launch.threads, GRID_THREADS, "threads in all"),
            (self.used[Space.shared] - before[Space.shared], self.machine.shared_bytes, "bytes of shared memory"),
            (self.used[Space.stack] - before[Space.stack], THREAD_BYTES, "bytes for each thread"),
        ):
            if needed > limit:
                raise ScheduleError(f"a launch needs {needed} {what}, past the device's limit of {limit}")

    def _fits_stack(self, allocation: Allocate) -> bool:
        size = allocation.buffer.size * allocation.buffer.dtype.bytes
        is_shared = any(
            isinstance(stmt, For) and stmt.kind is LoopKind.parallel for stmt in statements(allocation.body)
        )
        return 0 < size <= STACK_BYTES and self.used[Space.stack] + size <= TOTAL_STACK_BYTES and not is_shared

    def _settle(self, buffer: Buffer, space: Space) -> None:
        if buffer.name not in self.homes:
            self.homes[buffer.name] = Home(space, self.used[space])
            self.used[space] += buffer.aligned_bytes(self.machine.alignment)


def _round_up(size: int, multiple: int) -> int:
    return -(-size // multiple) * multiple
