"""The time of a design, from issue ports, cache traffic, tails and the balance between cores. Nothing is measured."""

from collections.abc import Callable
from dataclasses import replace
from functools import lru_cache
from math import prod

from compiler.ir.dtypes import DType
from compiler.lower.specialize_tiles import RARELY
from tuner.cost.arithmetic import TileModel
from tuner.cost.features import features
from tuner.cost.memory import footprint, level_for, traffic
from tuner.cost.residence import Setting, settings
from tuner.cost.stage import StageCost
from tuner.records import Device
from tuner.space.design import Design
from tuner.space.tiling import Dim, Feed, Place, Role, Tiling

_L2_BYTES_A_CYCLE = 32
_L3_BYTES_A_CYCLE = 20
_LAUNCH_CYCLES = 2500
_BLOCK_CYCLES = 25
_RELOAD_CYCLES = (20, 40, 170, 300)  # for a tile to get its sums back from each level, with nothing to do meanwhile
_LONG_CODE = 8_000  # statements that would double the cost: long code misses in the decoder's cache, and builds slowly


class AnalyticModel:
    def __init__(self, device: Device, threads: int) -> None:
        self.machine, self.threads = device.machine, min(threads, device.cores)
        self.hertz = device.peak_flops / (2 * self.machine.arithmetic_ports * self.machine.lanes(DType.f32))
        memory = min(device.bandwidth / self.hertz / max(self.threads, device.cores / 2), _L3_BYTES_A_CYCLE)
        self._cycles_a_byte = (1 / _L2_BYTES_A_CYCLE, 1 / _L3_BYTES_A_CYCLE, 1 / memory)
        # Neighbouring designs share most of their stages.
        self._stage: Callable[[Tiling, Setting, float], StageCost] = lru_cache(4096)(self._stage_cost)

    def cost(self, stages: list[StageCost]) -> float:
        return (sum(stage.cycles for stage in stages) + _BLOCK_CYCLES) / self.hertz

    def features(self, stages: list[StageCost]) -> list[float]:
        return features(stages, self.cost(stages))

    def stages(self, design: Design) -> list[StageCost]:
        placed = settings(design, self.machine, self.threads)
        return [self._stage(tiling, setting, self._imbalance(root)) for tiling, root, setting in placed]

    def _stage_cost(self, tiling: Tiling, setting: Setting, imbalance: float) -> StageCost:
        profile, site = tiling.profile, tiling.site
        threads = self.threads if tiling.threaded else 1
        homes = {access.tensor: home for access, home in zip(profile.accesses, setting.homes, strict=True)}
        repeats = (
            setting.blocks * prod(n for _, n in setting.box) / prod(n for _, n in site.extents) if site.host else 1
        )
        arithmetic = TileModel(profile, dict(site.extents), tiling.tile, self.machine, tiling).total() / threads
        # A guest in registers has no loops of its own, so its traffic and its copies go by its host's blocks.
        blockwise = tiling if site.role is not Role.tile else _as_one_block(tiling, setting)
        moved = traffic(blockwise, homes, self.machine, threads)
        arithmetic += _reload_cycles(tiling, level_for(moved.held[-1], self.machine, threads)) / threads
        # A line from further out passes through the nearer caches, and those transfers partly overlap.
        waits = sorted(size * price for size, price in zip(moved.into, self._cycles_a_byte, strict=True))
        memory = (waits[2] + 0.3 * waits[1]) * setting.blocks
        copying, launches = 0.0, int(tiling.threaded)
        for feed in tiling.feeds:
            if feed.is_copied and not feed.access.prepared:
                cycles = self._copy_cycles(blockwise, feed, homes[feed.access.tensor])
                copying += cycles / self.threads if feed.place is Place.root else cycles * setting.blocks / threads
                launches += feed.place is Place.root and self.threads > 1
        blocks = prod(dim.blocks for dim in tiling.dims) * (site.role is not Role.tile)
        overhead = launches * _LAUNCH_CYCLES + blocks * repeats * _BLOCK_CYCLES / threads
        # Hints are left to measurement. Costing a little keeps them from being taken on faith.
        hints = 1 + 0.003 * (tiling.prefetch != "none") + 0.003 * tiling.streaming
        hints += statements_in(tiling) / _LONG_CODE
        return StageCost(tiling, arithmetic * repeats * hints, memory * hints, copying, overhead, imbalance, moved)

    def _copy_cycles(self, tiling: Tiling, feed: Feed, home: int) -> float:
        access, line = feed.access, self.machine.line_bytes
        if feed.place is Place.root:
            box, copies = tiling.profile.extents, 1.0
        else:
            sizes = [
                d.tile if feed.place is Place.panel and n == tiling.tile.column else d.block
                for n, d in enumerate(tiling.dims)
            ]
            box = tiling.box(sizes) | dict([tiling.depth] if tiling.depth else [])
            copies = prod(extent / box[axis] for axis, extent in tiling.site.extents)
        spans = [subscript.span(box) for subscript in access.subscripts]
        width, price = spans[-1], 1.3
        if feed.packed_dim is not None:
            dim = tiling.dims[feed.packed_dim]
            width = dim.tile
            price = tiling.profile.lanes if tiling.tile.group > 1 else price if access.strides[dim.axes[0]] == 1 else 3
        vectors = prod(spans) / width * (-(-width // tiling.profile.lanes) + 0.5)
        fetching = footprint(access, box, line).moved * (self._cycles_a_byte[home - 1] if home > 0 else 0)
        size = prod(spans) * (feed.dtype or access.dtype).bytes
        landing = level_for(size, self.machine, self.threads)
        if feed.place is Place.root and self.threads > 1:
            landing = max(landing, 2)  # another core will read it
        storing = 2 * size * self._cycles_a_byte[landing - 1] if landing else 0
        return copies * (max(vectors * price, fetching + storing) + _BLOCK_CYCLES)

    def _imbalance(self, root: Tiling) -> float:
        """The busiest core's work against the average. Finer blocks also even out cores of unequal speed."""
        if not root.threaded:
            return 1.0
        count = prod(dim.blocks for dim in root.dims)
        work = prod(dim.extent / min(dim.block, dim.extent) for dim in root.dims)  # in whole blocks
        rounds = -(-count // self.threads)
        busiest = min(rounds, max(work / count * rounds + (1 - work / count) / 2, 1))
        return busiest * self.threads / work * (1 + 0.02 / rounds)


def _reload_cycles(tiling: Tiling, level: int) -> float:
    """For each later pass to get its sums back. Along a wide block the hardware's prefetcher hides most of it."""
    if not tiling.depth:
        return 0
    passes = (dict(tiling.site.extents)[tiling.depth[0]] - 1) // tiling.depth[1]
    last = tiling.dims[tiling.tile_order[-1]]
    in_a_row = last.block / last.tile if tiling.tile_order[-1] == tiling.tile.column else 1
    return passes * prod(dim.tiles for dim in tiling.dims) * _RELOAD_CYCLES[level] * min(2 / in_a_row, 1)


def statements_in(tiling: Tiling) -> float:
    """In the tile, over all of the versions that tails and borders give it."""
    padded = {axis for feed in tiling.feeds if feed.place is Place.interior for axis in feed.access.padded_axes}
    versions = prod(
        min(dim.tiles, 3 if padded & set(dim.axes) and dim.tiles < RARELY else 2 if dim.extent % dim.tile else 1)
        for dim in tiling.dims
    )
    vectors = prod(dim.tile for dim in tiling.dims) * tiling.tile.width / tiling.profile.lanes
    return versions * vectors * prod(count for _, count in tiling.unrolled)


def _as_one_block(tiling: Tiling, setting: Setting) -> Tiling:
    dims = tuple(Dim((axis,), extent, extent, extent) for axis, extent in setting.box)
    return replace(tiling, site=replace(tiling.site, extents=setting.box), tile=replace(tiling.tile, dims=dims))
