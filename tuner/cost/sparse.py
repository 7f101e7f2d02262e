"""The cycles of a scatter or a sum over segments, if its data is spread evenly."""

from dataclasses import dataclass
from math import prod

from compiler.machine import Machine
from tuner.calibration import Calibration
from tuner.space.sparse import SparsePlan

_KEY_CYCLES = 1  # to test one key, or to find one segment's ends
_MISPREDICTION_CYCLES = 16


@dataclass(frozen=True)
class SparseCost:
    plan: SparsePlan
    cycles: float  # on the busiest core


def sparse_cost(plan: SparsePlan, machine: Machine, calibration: Calibration, threads: int) -> SparseCost:
    profile, lanes = plan.profile, min(plan.width, plan.profile.lanes)
    results, size = prod(profile.extents[axis] for axis in profile.spatial), profile.output.dtype.bytes
    loads = sum(access.count for access in profile.operands)
    each_term = max(
        (profile.term_operations + loads) / machine.arithmetic_ports, machine.arithmetic_latency / plan.width
    )
    misses = sum(plan.held * size > capacity for capacity in (machine.l1_bytes, machine.l2_bytes, machine.l3_bytes))
    totals = size * misses / calibration.l3_bytes_per_cycle  # for each update of a total that is held in memory
    work = profile.terms * (each_term / lanes + totals) + results * (2 / profile.lanes + 3 * totals)
    # A key that may or may not fall in the block is a branch that no processor predicts.
    keys = min(plan.scanned / plan.cuts, plan.scanned - plan.scanned / plan.cuts)
    work += plan.scanned * (_KEY_CYCLES + profile.key_operations / 2) + keys * _MISPREDICTION_CYCLES
    if plan.threaded:
        work = work / plan.blocks * -(-plan.blocks // threads) + calibration.fork_join_cycles
    return SparseCost(plan, work * profile.runs_on_a_core(threads))
