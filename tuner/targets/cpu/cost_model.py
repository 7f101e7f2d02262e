"""The time of a design, from issue ports, cache traffic, tails and the balance between cores. Nothing is measured."""

from collections.abc import Callable
from dataclasses import replace
from functools import lru_cache
from itertools import takewhile
from math import prod

from compiler.codegen.tasks import TASK_CYCLES, worthwhile_tasks
from compiler.ir.dtypes import DType
from compiler.machine import Machine
from tuner.cost.arithmetic import TileModel
from tuner.cost.features import tiled_features
from tuner.cost.memory import Caches
from tuner.cost.model import CostModel, Features
from tuner.cost.residence import Residence, residences
from tuner.cost.sparse import SparseCost, sparse_cost
from tuner.cost.stage import StageCost, statements_in
from tuner.records import Device
from tuner.space.spaces import TiledDesign
from tuner.space.tiling import CopyLevel, Dim, Operand, Role, Tiling

_LONG_CODE = 8_000  # statements that would double the cost: long code misses in the decoder's cache, and builds slowly


def cycles_per_second(peak_flops: float, machine: Machine) -> float:
    """The clock rate at which a core that filled its arithmetic ports with multiply-adds would reach that peak."""
    return peak_flops / (2 * machine.arithmetic_ports * machine.lanes(DType.f32))


class CpuCostModel(CostModel[TiledDesign, StageCost | SparseCost]):
    def __init__(self, device: Device, threads: int, weights_level: int = 0) -> None:
        super().__init__(device, threads, weights_level)
        self.hertz = cycles_per_second(device.peak_flops, self.machine)
        self._caches = Caches(self.machine, self.calibration)
        l2, l3 = self.calibration.l2_bytes_per_cycle, self.calibration.l3_bytes_per_cycle
        memory = min(device.bandwidth / self.hertz / max(self.threads, device.cores / 2), l3)
        self._cycles_a_byte = (1 / l2, 1 / l3, 1 / memory)
        # Neighbouring designs share most of their stages.
        self._stage: Callable[[Tiling, Residence, float], StageCost] = lru_cache(4096)(self._stage_cost)

    def cost(self, stages: list[StageCost | SparseCost]) -> float:
        return (sum(stage.cycles for stage in stages) + self.calibration.block_cycles) / self.hertz

    def features(self, stages: list[StageCost | SparseCost]) -> Features:
        return tiled_features(stages, self.cost(stages))

    def stages(self, design: TiledDesign) -> list[StageCost | SparseCost]:
        placed = residences(design, self._caches, self.threads, self.weights_level)
        tiled = (self._stage(tiling, residence, self._imbalance(root)) for tiling, root, residence in placed)
        plans = (plan for plan in design.sparse if not plan.profile.prepared)
        return [*tiled, *(sparse_cost(plan, self.machine, self.calibration, self.threads) for plan in plans)]

    def _stage_cost(self, tiling: Tiling, residence: Residence, imbalance: float) -> StageCost:
        profile, site = tiling.profile, tiling.site
        threads = self.threads if tiling.threaded else 1
        homes = {access.tensor: home for access, home in zip(profile.accesses, residence.homes, strict=True)}
        repeats = (
            residence.blocks * prod(n for _, n in residence.box) / prod(n for _, n in site.extents) if site.host else 1
        )
        tiles = TileModel(profile, dict(site.extents), tiling.tile, self.machine, tiling, self.calibration)
        arithmetic = tiles.total() / threads
        # A producer in registers has no loops of its own, so its traffic and copies are counted by its host's blocks.
        blockwise = tiling if site.role is not Role.tile else _as_one_block(tiling, residence)
        moved = self._caches.traffic(blockwise, homes, threads)
        reload_cycles = self.calibration.reload_cycles[self._caches.level_for(moved.held[-1], threads)]
        arithmetic += _reloads(tiling) * reload_cycles / threads
        # A line from further out passes through the nearer caches, and those transfers partly overlap.
        waits = sorted(size * price for size, price in zip(moved.into, self._cycles_a_byte, strict=True))
        memory = (waits[2] + 0.3 * waits[1]) * residence.blocks
        runs = profile.runs_on_a_core(self.threads)
        if profile.step_axis:  # each step waits for the one before
            arithmetic = max(arithmetic, self.machine.arithmetic_latency * (2 + profile.result_operations / 2))
        copying, launches = 0.0, tiling.threaded * runs + (profile.batches > 1 and self.threads > 1)
        for operand in tiling.operands:
            if operand.is_copied and not operand.access.prepared:
                cycles = self._copy_cycles(blockwise, operand, homes[operand.access.tensor])
                is_whole = operand.copy_level is CopyLevel.root
                copying += cycles / self.threads if is_whole else cycles * residence.blocks * runs / threads
                launches += is_whole and self.threads > 1
        copying += self._first_use_cycles(tiling, arithmetic * repeats)
        blocks = prod(dim.blocks for dim in tiling.dims) * (site.role is not Role.tile)
        overhead = launches * self.calibration.fork_join_cycles + tiling.threaded * runs * self._crowding(
            tiling, arithmetic
        )
        overhead += (blocks - bool(profile.step_axis)) * runs * repeats * self.calibration.block_cycles / threads
        # Only measurement can tell whether a hint helps. A small charge keeps it from being chosen before then.
        hints = 1 + 0.003 * (tiling.prefetch != "none" and not self.weights_level) + 0.003 * tiling.streaming
        hints += statements_in(tiling) / _LONG_CODE
        scale = runs * hints
        return StageCost(tiling, arithmetic * repeats * scale, memory * scale, copying, overhead, imbalance, moved)

    def _crowding(self, tiling: Tiling, arithmetic: float) -> float:
        """The cycles that a launch loses to many threads: each worker is posted in turn, so small work gets fewer."""
        offered = min(self.threads, prod(dim.blocks for dim in tiling.dims))
        if offered <= 2:
            return 0
        tasks = min(offered, worthwhile_tasks(total := arithmetic * self.threads))
        return (tasks - 2) * TASK_CYCLES + total / tasks - total / offered

    def _first_use_cycles(self, tiling: Tiling, arithmetic: float) -> float:
        """Weights from afar come in while their first tile runs, or with a prefetch, while a block does."""
        waits, profile = 0.0, tiling.profile
        is_one_run = not tiling.depth or all(
            profile.extents[a] == 1 for a in takewhile(tiling.depth[0].__ne__, profile.reducing)
        )
        for operand in tiling.operands if self.weights_level and not profile.step_axis else ():
            if operand.access.prepared:
                size = operand.access.elements * (operand.dtype or operand.access.dtype).bytes / self.threads
                fetching = size * self._cycles_a_byte[self.weights_level - 1]
                is_early = tiling.prefetch == "weights" and operand.is_packed_weight and is_one_run
                uses = prod(
                    tiling.dims[n].blocks if is_early else tiling.dims[n].tiles for n in tiling.reusing(operand)
                )
                waits += max(min(fetching, arithmetic) - arithmetic / uses, 0)
        return waits

    def _copy_cycles(self, tiling: Tiling, operand: Operand, home: int) -> float:
        access, line = operand.access, self.machine.line_bytes
        if operand.copy_level is CopyLevel.root:
            box, copies = tiling.profile.extents, 1.0
        else:
            sizes = [
                d.tile if operand.copy_level is CopyLevel.panel and n == tiling.tile.column else d.block
                for n, d in enumerate(tiling.dims)
            ]
            box = tiling.box(sizes) | dict([tiling.depth] if tiling.depth else [])
            copies = prod(extent / box[axis] for axis, extent in tiling.site.extents)
        spans = [subscript.span(box) for subscript in access.subscripts]
        if operand.copy_level is CopyLevel.root and tiling.profile.step_axis:  # the box is only that of one step
            spans = [subscript.size for subscript in access.subscripts]
        width, price = spans[-1], 1.3
        if operand.packed_dim is not None:
            dim = tiling.dims[operand.packed_dim]
            width = dim.tile
            price = tiling.profile.lanes if tiling.tile.group > 1 else price if access.strides[dim.axes[0]] == 1 else 3
        vectors = prod(spans) / width * (-(-width // tiling.profile.lanes) + 0.5)
        fetching = self._caches.footprint(access, box, line).moved * (self._cycles_a_byte[home - 1] if home > 0 else 0)
        size = prod(spans) * (operand.dtype or access.dtype).bytes
        landing = self._caches.level_for(size, self.threads)
        if operand.copy_level is CopyLevel.root and self.threads > 1:
            landing = max(landing, 2)  # another core will read it
        storing = 2 * size * self._cycles_a_byte[landing - 1] if landing else 0
        return copies * (max(vectors * price, fetching + storing) + self.calibration.block_cycles)

    def _imbalance(self, root: Tiling) -> float:
        """The busiest core's work divided by the average. Finer blocks also even out cores of unequal speed."""
        if not root.threaded:
            return 1.0
        count = prod(dim.blocks for dim in root.dims)
        work = prod(dim.extent / min(dim.block, dim.extent) for dim in root.dims)  # in whole blocks
        rounds = -(-count // self.threads)
        busiest = min(rounds, max(work / count * rounds + (1 - work / count) / 2, 1))
        return busiest * self.threads / work * (1 + 0.02 / rounds)


def _reloads(tiling: Tiling) -> float:
    """How often a later pass waits to get its sums back. Along a wide block, the prefetcher hides most waits."""
    if not tiling.depth:
        return 0
    passes = (dict(tiling.site.extents)[tiling.depth[0]] - 1) // tiling.depth[1]
    last = tiling.dims[tiling.tile_order[-1]]
    in_a_row = last.block / last.tile if tiling.tile_order[-1] == tiling.tile.column else 1
    return passes * prod(dim.tiles for dim in tiling.dims) * min(2 / in_a_row, 1)


def _as_one_block(tiling: Tiling, residence: Residence) -> Tiling:
    dims = tuple(Dim((axis,), extent, extent, extent) for axis, extent in residence.box)
    return replace(tiling, site=replace(tiling.site, extents=residence.box), tile=replace(tiling.tile, dims=dims))
