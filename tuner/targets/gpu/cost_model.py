"""The time of a design on a GPU, from occupancy, instructions issued and traffic. Nothing is measured."""

from dataclasses import dataclass
from math import ceil, log, log2, prod

from tuner.records import Device
from tuner.space.profile import Access
from tuner.targets.gpu.plans import Plan, Product, Share
from tuner.targets.gpu.space import GpuDesign

_LAUNCH_SECONDS = 3e-6
_LATENCY_SECONDS = 5e-7  # of a load from the device's memory
_SECTOR_BYTES = 32
_L2_SPEED = 3  # times the bandwidth of memory
_BUSY_THREADS = 512  # that keep a multiprocessor issuing, with one instruction of each in flight
_RESIDENT_BLOCKS = 32
_ACCESS_SLOTS = 3  # for a load or store, with its address
_FRAGMENT_LOADS = 4  # for a thread's fragment of one operand of a matrix instruction
_IMPOSSIBLE = 100  # times the cost, for a plan that is past the device's limits


@dataclass
class _Demand:
    """Of one block."""

    slots: float = 0  # one thread's instruction each
    cached_bytes: float = 0  # through the L2 cache
    waits: float = 0  # for memory, one after another
    shared_bytes: float = 0
    registers: float = 32
    independent: float = 1  # instructions or loads that each thread has in flight


@dataclass(frozen=True)
class LaunchCost:
    plan: Plan
    seconds: float
    limits: tuple[float, ...]  # in seconds: issue, memory, the L2 cache and latency
    occupancy: float
    waves: float


class OccupancyModel:
    def __init__(self, device: Device) -> None:
        self._device, self._machine = device, device.machine

    def stages(self, design: GpuDesign) -> list[LaunchCost]:
        return [self._launch(plan) for plan in design.plans if not plan.host.profile.prepared]

    def cost(self, stages: list[LaunchCost]) -> float:
        return sum(stage.seconds for stage in stages) or _LAUNCH_SECONDS

    def features(self, stages: list[LaunchCost]) -> list[float]:
        total = self.cost(stages)
        rows = [[value * stage.seconds / total for value in _of_launch(stage)] for stage in stages]
        return [round(value, 4) for value in (log(total), len(stages), *map(sum, zip(*rows, strict=True)))]

    def _launch(self, plan: Plan) -> LaunchCost:
        device, machine, profile = self._device, self._machine, plan.host.profile
        box = profile.extents | plan.block
        if plan.block:
            blocks = prod(-(-profile.extents[axis] // size) for axis, size in plan.block.items())
        else:
            blocks = ceil(_workers(plan.host, 1) / plan.threads)
        demand = _product_demand(plan, plan.product) if plan.product else _shared_demand(plan, blocks, box)

        resident = min(
            machine.resident_threads // plan.threads,
            int(machine.resident_shared_bytes // max(demand.shared_bytes, 1)),
            int(machine.resident_registers // (demand.registers * plan.threads)),
            _RESIDENT_BLOCKS,
        )
        fits = resident and plan.threads <= machine.block_threads and demand.shared_bytes <= machine.shared_bytes
        rounds = -(-blocks // device.cores)  # blocks on the busiest multiprocessor
        active = min(max(resident, 1), rounds) * plan.threads
        busy = min(active * demand.independent**0.5 / _BUSY_THREADS, 1) * min(plan.threads / machine.warp, 1)
        made = {share.profile.name for share in plan.guests}
        tensors = {a.tensor: a for s in (plan.host, *plan.guests) for a in s.profile.accesses if a.tensor not in made}
        limits = (
            rounds * demand.slots / (device.peak_flops / 2) / busy,
            sum(access.elements * access.dtype.bytes for access in tensors.values()) / device.bandwidth,
            blocks * demand.cached_bytes / (_L2_SPEED * device.bandwidth),
            rounds / max(min(resident, rounds), 1) * demand.waits * _LATENCY_SECONDS,
        )
        seconds = _LAUNCH_SECONDS + sum(limit**3 for limit in limits) ** (1 / 3)
        seconds *= 1 if fits and demand.registers <= machine.vector_registers else _IMPOSSIBLE
        return LaunchCost(plan, seconds, limits, active / machine.resident_threads, rounds / max(resident, 1))


def _workers(share: Share, blocks: int) -> float:
    """The threads that one block's part of the stage could keep busy."""
    results = prod(share.profile.extents[axis] for axis in share.profile.spatial) / blocks
    return results * share.team[1] if share.team else max(results / share.vector, 1)


def _shared_demand(plan: Plan, blocks: int, box: dict[str, int]) -> _Demand:
    demand = _Demand(independent=plan.host.vector)
    local = {share.profile.name for share in plan.guests} | {access.tensor for access in plan.staged}
    for share in (plan.host, *plan.guests):
        profile = share.profile
        workers, terms = _workers(share, blocks), prod(profile.extents[axis] for axis in profile.reducing)
        rounds, results = ceil(workers / plan.threads), prod(profile.extents[axis] for axis in profile.spatial) / blocks
        idle = rounds * plan.threads / workers if plan.block else 1
        along = share.team[0] if share.team else "".join(profile.spatial[-1:])
        slots = results * (terms * profile.term_operations + profile.result_operations) + 8 * workers
        slots += workers * 3 * log2(share.team[1]) if share.team else 0
        for access in profile.accesses:
            count, stride = results * access.count * (terms if access.in_term else 1), access.strides.get(along, 0)
            run = (
                share.vector
                if stride in (0, 1) and not access.padded_axes and profile.extents.get(along, 0) % share.vector == 0
                else 1
            )
            slots += count / run * _ACCESS_SLOTS
            if access.tensor not in local and stride != 0:
                demand.cached_bytes += count * (access.dtype.bytes if stride == 1 else _SECTOR_BYTES)
        demand.slots += slots * idle
        steps = terms / (share.team[1] * share.vector if share.team else 1)
        demand.waits += rounds * (1 + steps / 4) * (1 if any(a.tensor not in local for a in profile.operands) else 0.1)
        demand.shared_bytes += results * profile.output.dtype.bytes * (share is not plan.host)
    for access in plan.staged:
        _add_copy(demand, access, box, 1, 1)
    return demand


def _product_demand(plan: Plan, tiles: Product) -> _Demand:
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
    demand = _Demand(slots, 0, passes * (1.2 if tiles.buffers == 1 else 1), 0, 32 + 1.6 * held, held)
    for access in plan.staged:
        _add_copy(demand, access, box, passes, tiles.buffers)
    return demand


def _add_copy(demand: _Demand, access: Access, box: dict[str, int], passes: int, buffers: int) -> None:
    *others, row = (subscript.span(box) for subscript in access.subscripts)
    size = row * access.dtype.bytes
    demand.shared_bytes += prod(others) * (size + 16) * buffers
    demand.cached_bytes += passes * prod(others) * max(size, _SECTOR_BYTES)
    demand.slots += passes * prod(others) * max(size / 16, 1) * 3 * _ACCESS_SLOTS


def _of_launch(cost: LaunchCost) -> list[float]:
    plan, tiles = cost.plan, cost.plan.product
    teams = [share.team[1] if share.team else 1 for share in (plan.host, *plan.guests)]
    sides = (
        (tiles.rows.each, tiles.columns.each, tiles.rows.size, tiles.columns.size, tiles.depth) if tiles else (1,) * 5
    )
    return [
        *(limit / cost.seconds for limit in cost.limits),
        cost.occupancy,
        *map(log2, (cost.waves, plan.threads, plan.host.vector, max(teams), prod(plan.block.values()), *sides)),
        *(len(plan.guests), len(plan.staged), tiles.buffers if tiles else 0, bool(tiles and tiles.instruction)),
    ]
