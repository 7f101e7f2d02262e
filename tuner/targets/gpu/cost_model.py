"""The time of a design on a GPU, from occupancy, instructions issued and traffic. Nothing is measured."""

from dataclasses import dataclass
from math import ceil, log, log2, prod

from tuner.cost.model import LOG_COST, CostModel, Features, combined
from tuner.space.profile import Access, Profile
from tuner.targets.gpu.plans import BatchPlan, GpuDesign, LaunchPlan, Product, ThreadMapping

_ACCESS_SLOTS = 3  # for a load or store, with its address
_FRAGMENT_LOADS = 4  # for a thread's fragment of one operand of a matrix instruction
_BARRIER_SLOTS = 10
_UNCOALESCED = 16  # times the cost, where each thread walks through memory of its own
_IMPOSSIBLE = 100  # times the cost, for a plan that is past the device's limits


@dataclass
class _Demand:
    """What one block asks of its multiprocessor."""

    slots: float = 0  # instructions, summed over its threads
    cached_bytes: float = 0  # that pass through the L2 cache
    waits: float = 0  # how many times in a row it waits for memory
    shared_bytes: float = 0
    registers: float = 32
    independent: float = 1  # instructions or loads that each thread has in flight


@dataclass(frozen=True)
class LaunchCost:
    plan: LaunchPlan
    seconds: float
    limits: dict[str, float]  # the seconds that each resource alone would take
    occupancy: float
    waves: float


class GpuCostModel(CostModel[GpuDesign, LaunchCost]):
    def stages(self, design: GpuDesign) -> list[LaunchCost]:
        plans = (plan for plan in design.plans if not plan.host.profile.prepared)
        unplanned = (profile for profile in design.unplanned if not profile.prepared)
        return [*map(self._launch, plans), *map(self._batches, design.batch_plans), *map(self._unplanned, unplanned)]

    def cost(self, stages: list[LaunchCost]) -> float:
        return sum(stage.seconds for stage in stages) or self.calibration.launch_seconds

    def features(self, stages: list[LaunchCost]) -> Features:
        total = self.cost(stages)
        whole = {LOG_COST: log(total), "launches": len(stages)}
        return combined(whole, [_of_launch(stage) for stage in stages], [stage.seconds / total for stage in stages])

    def _launch(self, plan: LaunchPlan) -> LaunchCost:
        made = {mapping.profile.name for mapping in plan.producers}
        accesses = (access for mapping in (plan.host, *plan.producers) for access in mapping.profile.accesses)
        return self._timed(plan, *self._demand(plan), [access for access in accesses if access.tensor not in made])

    def _batches(self, batch: BatchPlan) -> LaunchCost:
        """What would be a stage's blocks are rounds of the batch's one block, in each step."""
        total = _Demand(shared_bytes=batch.member_bytes)
        for plan in batch.stages:
            rounds, own = self._demand(plan)
            runs = rounds * plan.host.profile.steps
            total.slots += runs * (own.slots + _BARRIER_SLOTS * plan.threads)
            total.cached_bytes += runs * own.cached_bytes
            total.waits += runs * own.waits
            total.shared_bytes += own.shared_bytes
            total.registers, total.independent = (
                max(total.registers, own.registers),
                max(total.independent, own.independent),
            )
        widest = max(batch.stages, key=lambda plan: plan.threads)
        accesses = [access for plan in batch.stages for access in plan.host.profile.accesses if not access.is_carried]
        members = {plan.host.profile.name for plan in batch.stages if plan.host.profile.step_axis}
        return self._timed(widest, widest.host.profile.batches, total, [a for a in accesses if a.tensor not in members])

    def _unplanned(self, profile: Profile) -> LaunchCost:
        slots = profile.terms * profile.steps * (profile.term_operations + _ACCESS_SLOTS * len(profile.accesses))
        seconds = self.calibration.launch_seconds + _UNCOALESCED * slots / (
            self.device.peak_flops / 2 * self.device.cores
        )
        return LaunchCost(LaunchPlan(ThreadMapping(profile), 1), seconds, {"issue": seconds}, 0, 1)

    def _demand(self, plan: LaunchPlan) -> tuple[int, _Demand]:
        """With the number of blocks."""
        profile = plan.host.profile
        box = profile.extents | plan.block
        if plan.block:
            blocks = prod(-(-profile.extents[axis] // size) for axis, size in plan.block.items())
        else:
            blocks = ceil(_workers(plan.host, 1) / plan.threads)
        tiles, sector = plan.product, self.calibration.sector_bytes
        return blocks, _product_demand(plan, tiles, sector) if tiles else _plain_demand(plan, blocks, box, sector)

    def _timed(self, plan: LaunchPlan, blocks: int, demand: _Demand, in_memory: list[Access]) -> LaunchCost:
        device, machine, calibration = self.device, self.machine, self.calibration
        resident = min(
            machine.resident_threads // plan.threads,
            int(machine.resident_shared_bytes // max(demand.shared_bytes, 1)),
            int(machine.resident_registers // (demand.registers * plan.threads)),
            calibration.resident_blocks,
        )
        fits = resident and plan.threads <= machine.block_threads and demand.shared_bytes <= machine.shared_bytes
        rounds = -(-blocks // device.cores)  # blocks on the busiest multiprocessor
        active = min(max(resident, 1), rounds) * plan.threads
        busy = min(active * demand.independent**0.5 / calibration.busy_threads, 1) * min(plan.threads / machine.warp, 1)
        tensors = {access.tensor: access for access in in_memory}
        limits = {
            "issue": rounds * demand.slots / (device.peak_flops / 2) / busy,
            "memory": sum(access.elements * access.dtype.bytes for access in tensors.values()) / device.bandwidth,
            "l2": blocks * demand.cached_bytes / (calibration.l2_speedup * device.bandwidth),
            "latency": rounds / max(min(resident, rounds), 1) * demand.waits * calibration.memory_latency_seconds,
        }
        seconds = calibration.launch_seconds + sum(limit**3 for limit in limits.values()) ** (1 / 3)
        seconds *= 1 if fits and demand.registers <= machine.vector_registers else _IMPOSSIBLE
        return LaunchCost(plan, seconds, limits, active / machine.resident_threads, rounds / max(resident, 1))


def _workers(mapping: ThreadMapping, blocks: int) -> float:
    """The threads that one block's part of the stage could keep busy."""
    results = prod(mapping.profile.extents[axis] for axis in mapping.profile.spatial) / blocks
    return results * mapping.team[1] if mapping.team else max(results / mapping.vector, 1)


def _plain_demand(plan: LaunchPlan, blocks: int, box: dict[str, int], sector: int) -> _Demand:
    demand = _Demand(independent=plan.host.vector)
    local = {mapping.profile.name for mapping in plan.producers} | {access.tensor for access in plan.staged}
    local |= {
        a.tensor for a in plan.host.profile.accesses if a.is_carried or (a.written and plan.host.profile.step_axis)
    }
    for mapping in (plan.host, *plan.producers):
        profile = mapping.profile
        workers, terms = _workers(mapping, blocks), prod(profile.extents[axis] for axis in profile.reducing)
        rounds, results = ceil(workers / plan.threads), prod(profile.extents[axis] for axis in profile.spatial) / blocks
        idle = rounds * plan.threads / workers if plan.block else 1
        along = mapping.team[0] if mapping.team else "".join(profile.spatial[-1:])
        slots = results * (terms * profile.term_operations + profile.result_operations) + 8 * workers
        slots += workers * 3 * log2(mapping.team[1]) if mapping.team else 0
        for access in profile.accesses:
            count, stride = results * access.count * (terms if access.in_term else 1), access.strides.get(along, 0)
            run = (
                mapping.vector
                if stride in (0, 1) and not access.padded_axes and profile.extents.get(along, 0) % mapping.vector == 0
                else 1
            )
            slots += count / run * _ACCESS_SLOTS
            if access.tensor not in local and stride != 0:
                demand.cached_bytes += count * (access.dtype.bytes if stride == 1 else sector)
        demand.slots += slots * idle
        steps = terms / (mapping.team[1] * mapping.vector if mapping.team else 1)
        demand.waits += rounds * (1 + steps / 4) * (1 if any(a.tensor not in local for a in profile.operands) else 0.1)
        demand.shared_bytes += results * profile.output.dtype.bytes * (mapping is not plan.host)
    for access in plan.staged:
        _add_copy(demand, access, box, 1, 1, sector)
    return demand


def _product_demand(plan: LaunchPlan, tiles: Product, sector: int) -> _Demand:
    profile, rows, columns = plan.host.profile, tiles.rows.each, tiles.columns.each
    box = dict.fromkeys(profile.extents, 1) | plan.block | {tiles.axis: tiles.depth}
    passes = prod(-(-profile.extents[axis] // box[axis]) for axis in profile.reducing)
    if mma := tiles.instruction:
        down, along = rows // mma.rows, columns // mma.columns
        step = (down * along * mma.cost + (down + along) * _FRAGMENT_LOADS * _ACCESS_SLOTS) / mma.terms
        held = mma.totals * down * along
    else:
        loads = rows / 4 + columns / min(columns, 4)
        step, held = rows * columns * profile.term_operations + loads * _ACCESS_SLOTS, rows * columns
    slots = plan.threads * (passes * (tiles.depth * step + 20) + held * (profile.result_operations + 2))
    waits = 1 + passes / tiles.buffers if tiles.is_pipelined else passes * (1.2 if tiles.buffers == 1 else 1)
    demand = _Demand(slots, 0, waits, 0, 32 + 1.6 * held, held)
    for access in plan.staged:
        _add_copy(demand, access, box, passes, tiles.buffers, sector)
    return demand


def _add_copy(demand: _Demand, access: Access, box: dict[str, int], passes: int, buffers: int, sector: int) -> None:
    *others, row = (subscript.span(box) for subscript in access.subscripts)
    size = row * access.dtype.bytes
    demand.shared_bytes += prod(others) * (size + 16) * buffers
    demand.cached_bytes += passes * prod(others) * max(size, sector)
    demand.slots += passes * prod(others) * max(size / 16, 1) * 3 * _ACCESS_SLOTS


def _of_launch(cost: LaunchCost) -> Features:
    plan, tiles = cost.plan, cost.plan.product
    sizes = {
        "waves": cost.waves,
        "threads": plan.threads,
        "run": plan.host.vector,
        "team": max(mapping.team[1] if mapping.team else 1 for mapping in (plan.host, *plan.producers)),
        "block": prod(plan.block.values()),
        "worker_rows": tiles.rows.each if tiles else 1,
        "worker_columns": tiles.columns.each if tiles else 1,
        "block_rows": tiles.rows.size if tiles else 1,
        "block_columns": tiles.columns.size if tiles else 1,
        "depth": tiles.depth if tiles else 1,
    }
    return {
        **{name: seconds / cost.seconds for name, seconds in cost.limits.items()},
        "occupancy": cost.occupancy,
        **{name: log2(size) for name, size in sizes.items()},
        "producers": len(plan.producers),
        "staged": len(plan.staged),
        "buffers": tiles.buffers if tiles else 0,
        "matrix_instruction": bool(tiles and tiles.instruction),
    }
