"""The loops around a recurrence, and how much of each member is stored."""

from dataclasses import dataclass

from compiler.ir.expr import ZERO, Index, nonnegative
from compiler.ir.loops import Allocate, Body, Buffer, For, If, LoopKind
from compiler.ir.sizes import capacity
from compiler.machine import Machine
from compiler.schedule.recurrences import is_enclosed, loops_around
from compiler.schedule.state import Stage, State

_GRID_BLOCK = 64


@dataclass(frozen=True)
class Retention:
    steps: int | None  # how many of the latest steps are kept, in rotation, if not all
    is_per_batch: bool  # nothing outside the recurrence reads it, so each batch may reuse the memory


def retention(state: State, member: Stage, machine: Machine) -> Retention:
    readers, members, at = state.readers(member), state.members(member), member.step_position
    stages = [reader for reader in readers if isinstance(reader, Stage)]
    if member.name in state.program.outputs or len(stages) < len(readers):
        return Retention(None, False)
    assert member.recurrence
    made, steps, oldest = {tensor.name for tensor in member.outputs}, member.axes[at].extent, 0
    for reader in stages:
        for time in (read.indices[at] for read in reader.reads if read.tensor in made):
            if reader.recurrence and reader in members:
                lag = reader.recurrence.lag(time)
            else:
                lag = time if member.recurrence.is_reversed else -time + (steps - 1)
            oldest = max(oldest, reader.domain.bounds(lag)[1])
    kept = 1 << oldest.bit_length()  # a power of two, so that finding a step's place takes no division
    is_private = has_a_block_for_each_batch(state, member) if machine.has_grid else is_enclosed(state, member)
    return Retention(kept if kept < capacity(steps) else None, is_private)


def has_a_block_for_each_batch(state: State, stage: Stage) -> bool:
    """On a GPU, a block's threads share a batch if all its members can lie in shared memory. Otherwise it has one."""
    members = [each for each in state.companions(stage) if each.recurrence]
    return bool(members) and all(is_enclosed(state, member) for member in members)


def recurrence_loops(
    member: Stage, step: Body, afterwards: Body, private: list[Buffer], machine: Machine, threaded: bool
) -> Body:
    batches, steps = loops_around(member)
    if not batches.extent or not (steps.extent or afterwards):
        return ()
    # Partitioning frees the later steps from the tests with which the first ones read before the start.
    each_step = For(steps.name, ZERO, Index.of(steps.extent), step, partitioned=True)
    body: Body = (each_step, *afterwards) if steps.extent else afterwards
    for buffer in private:
        body = (Allocate(buffer, body),)
    count = Index.of(batches.extent)
    if not machine.has_grid:
        return (For(batches.name, ZERO, count, body, LoopKind.parallel if threaded else LoopKind.serial),)
    if private:
        extents = {axis.name: axis.extent for axis in member.axes}
        is_ragged = any(extents[axis] % size for axis, size in member.batches)
        return (For(batches.name, ZERO, count, body, LoopKind.block, partitioned=is_ragged),)
    block, thread = f"{batches.name}'block", f"{batches.name}'thread"
    threads = min(_GRID_BLOCK, capacity(batches.extent))
    own = Index.of(block) * threads + Index.of(thread)
    body = (If(nonnegative(count - 1 - own), (For(batches.name, own, own + 1, body),)),)
    body = (For(thread, ZERO, Index.of(threads), body, LoopKind.thread),)
    return (For(block, ZERO, Index.of(-(-batches.extent // threads)), body, LoopKind.block),)
