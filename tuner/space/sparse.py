"""The choices for a scatter or a sum over segments, whose loops follow their data and so have no tiles."""

from dataclasses import dataclass, replace
from math import prod

from compiler.machine import Machine
from compiler.schedule import Stage
from compiler.schedule.legality import MAX_ACCUMULATORS
from compiler.schedule.sparse_loops import is_scatter, scattered_axes, vector_axis
from tuner.space.choices import Ask
from tuner.space.profile import Profile

_WORTH_THREADS = 1 << 12  # terms and results


@dataclass(frozen=True, eq=False)
class SparsePlan:
    """`held` and `width` are as in `sparse_loops`."""

    profile: Profile
    held: int
    width: int
    threaded: bool
    blocks: int  # that threads can share
    scanned: float  # keys that all the blocks look at, or segments that they start
    cuts: int = 1  # the blocks that look at the same keys
    prefetched: tuple[str, ...] = ()  # the tensors whose rows it gathers, and fetches ahead
    distance: int = 0
    streaming: bool = False


def choose_sparse_plan(stage: Stage, profile: Profile, machine: Machine, threads: int, ask: Ask) -> SparsePlan:
    plan = _choose_loops(stage, profile, threads, ask)
    far = [access for access in profile.accesses if access.elements * access.dtype.bytes > 2 * machine.l2_bytes]
    if plan.width == 1 or machine.isa.whole_registers:
        return plan
    gathered = tuple(a.tensor for a in far if a.in_term and not all(s.is_regular for s in a.subscripts))
    if gathered and not is_scatter(stage):
        plan = replace(plan, prefetched=gathered, distance=ask("prefetch", [16, 8, 32, 4, 0]))
    if profile.is_output and profile.output in far and not profile.step_axis:
        is_huge = profile.output.elements * profile.output.dtype.bytes > machine.l3_bytes
        plan = replace(plan, streaming=ask("stream", ["yes", "no"] if is_huge else ["no", "yes"]) == "yes")
    return plan


def _choose_loops(stage: Stage, profile: Profile, threads: int, ask: Ask) -> SparsePlan:
    assert stage.sparsity
    extents, vector = profile.extents, vector_axis(stage) if profile.lanes > 1 else None
    results = prod(extents[axis] for axis in profile.spatial)
    threaded = threads > 1 and profile.batches == 1 and results + profile.terms >= _WORTH_THREADS
    if not is_scatter(stage):
        widths = [min(vectors * profile.lanes, extents[vector]) for vectors in (8, 4, 12, 2)] if vector else [1]
        width = ask("width", list(dict.fromkeys(widths)))
        blocks = results // extents[vector] * -(-extents[vector] // width) if vector else results
        return SparsePlan(profile, 1, width, threaded, blocks, blocks)
    inner = scattered_axes(stage, extents, MAX_ACCUMULATORS)
    whole, row = prod(extents[axis] for axis in inner), prod(extents[axis] for axis in inner[1:])
    rows = (-(-extents[inner[0]] // (threads * 4**n)) for n in range(6))
    sizes = dict.fromkeys(min(size, MAX_ACCUMULATORS // row * row) for size in (whole, *(n * row for n in rows)))
    held = ask("held", list(sizes))
    cuts = -(-whole // held)
    blocks, width = results // whole * cuts, profile.lanes if vector else 1
    keys = prod(extents[axis] for axis in (*profile.reducing, *inner) if axis in stage.sparsity.keys)
    return SparsePlan(profile, held, width, threaded and blocks > 1, blocks, blocks * keys, cuts)
