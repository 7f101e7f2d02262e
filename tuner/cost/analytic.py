"""The time of a design, from issue ports, cache traffic, tails and the balance between cores. Nothing is measured."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache
from math import prod

from compiler.ir.dtypes import DType
from tuner.cost.arithmetic import tile_cycles
from tuner.cost.memory import Traffic, footprint, traffic
from tuner.records import Device
from tuner.space.design import Design
from tuner.space.fusion import block_box
from tuner.space.tiling import Feed, Place, Role, Tiling

_L2_BYTES_A_CYCLE = 28
_L3_BYTES_A_CYCLE = 14
_EXPOSED = 0.22  # the share of the lesser of arithmetic and traffic that the greater does not hide
_LAUNCH_CYCLES = 2500
_BLOCK_CYCLES = 25
_IN_REGISTERS = -1


@dataclass(frozen=True)
class StageCost:
    """Cycles on the busiest core."""

    tiling: Tiling
    arithmetic: float
    memory: float
    copying: float
    overhead: float
    imbalance: float
    traffic: Traffic

    @property
    def cycles(self) -> float:
        hidden, exposed = sorted((self.arithmetic, self.memory))
        return (exposed + _EXPOSED * hidden + self.copying) * self.imbalance + self.overhead


class AnalyticModel:
    def __init__(self, device: Device, threads: int) -> None:
        self.machine, self.threads = device.machine, min(threads, device.cores)
        self.hertz = device.peak_flops / (2 * self.machine.arithmetic_ports * self.machine.lanes(DType.f32))
        memory = min(device.bandwidth / self.hertz / max(self.threads, device.cores / 2), _L3_BYTES_A_CYCLE)
        self._cycles_a_byte = (1 / _L2_BYTES_A_CYCLE, 1 / _L3_BYTES_A_CYCLE, 1 / memory)
        # Neighbouring designs share most of their stages.
        self._stage: Callable[[Tiling, tuple[int, ...], float, float], StageCost] = lru_cache(4096)(self._stage_cost)

    def seconds(self, costs: list[StageCost]) -> float:
        return (sum(cost.cycles for cost in costs) + _BLOCK_CYCLES) / self.hertz

    def stages(self, design: Design) -> list[StageCost]:
        tilings = {name: tiling for name, tiling in design.tilings.items() if not tiling.profile.prepared}
        roots = {name: _root_of(tiling, tilings) for name, tiling in tilings.items()}
        sizes = design.structure.tensor_bytes
        whole = {
            a.tensor
            for t in tilings.values()
            for a in t.profile.accesses
            if a.tensor not in roots or roots[a.tensor] is tilings[a.tensor]
        }
        homes = dict.fromkeys(whole, self._level(sum(sizes[name] for name in whole) / self.threads))
        boxes = {name: block_box(tiling, tilings) for name, tiling in tilings.items() if tiling.site.host}
        for name in boxes:
            # A block's buffers are all live at once, with the part of each whole tensor that passes through.
            members = [
                (other, boxes.get(n) or block_box(other, tilings))
                for n, other in tilings.items()
                if roots[n] is roots[name]
            ]
            touched = {
                a.tensor: footprint(a, box, 1).held
                for t, box in members
                for a in t.profile.accesses
                if not _in_registers(a.tensor, tilings)
            }
            homes[name] = _IN_REGISTERS if _in_registers(name, tilings) else self._level(sum(touched.values()))

        costs = []
        for name, tiling in tilings.items():
            root = roots[name]
            blocks = prod(dim.extent / min(dim.block, dim.extent) for dim in root.dims)
            repeats = (
                blocks * prod(boxes[name].values()) / prod(extent for _, extent in tiling.site.extents)
                if name in boxes
                else 1
            )
            threads = self.threads if root.threaded else 1
            where = tuple(homes[access.tensor] for access in tiling.profile.accesses)
            costs.append(self._stage(tiling, where, repeats / threads if name in boxes else 1, self._imbalance(root)))
        return costs

    def _stage_cost(self, tiling: Tiling, where: tuple[int, ...], repeats: float, imbalance: float) -> StageCost:
        """`repeats` is how often one thread computes a guest."""
        profile, site = tiling.profile, tiling.site
        threads = self.threads if tiling.threaded else 1
        homes = {access.tensor: home for access, home in zip(profile.accesses, where, strict=True)}
        arithmetic = tile_cycles(profile, dict(site.extents), tiling.tile, self.machine, tiling) / threads
        moved = traffic(tiling, homes, self.machine, threads)
        # A line from further out passes through the nearer caches, and those transfers partly overlap.
        waits = sorted(size * price for size, price in zip(moved.into, self._cycles_a_byte, strict=True))
        memory = waits[2] + 0.3 * waits[1]
        copying, launches = 0.0, int(tiling.threaded)
        for feed in tiling.feeds:
            if feed.is_copied and not feed.access.prepared:
                cycles = self._copy_cycles(tiling, feed, homes[feed.access.tensor])
                copying += cycles / self.threads if feed.place is Place.root else cycles * repeats / threads
                launches += feed.place is Place.root and self.threads > 1
        blocks = prod(dim.blocks for dim in tiling.dims) * (site.role is not Role.tile)
        overhead = launches * _LAUNCH_CYCLES + blocks * repeats * _BLOCK_CYCLES / threads
        # Hints are left to measurement. Costing a little keeps them from being taken on faith.
        hints = 1 + 0.003 * (tiling.prefetch != "none") + 0.003 * tiling.streaming
        return StageCost(
            tiling, arithmetic * repeats * hints, memory * repeats * hints, copying, overhead, imbalance, moved
        )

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
        landing = self._level(size)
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

    def _level(self, size: float) -> int:
        capacities = (self.machine.l1_bytes, self.machine.l2_bytes, self.machine.l3_bytes / self.threads)
        return sum(size > 0.75 * capacity for capacity in capacities)


def _root_of(tiling: Tiling, tilings: dict[str, Tiling]) -> Tiling:
    return _root_of(tilings[tiling.site.host], tilings) if tiling.site.host else tiling


def _in_registers(tensor: str, tilings: dict[str, Tiling]) -> bool:
    return tensor in tilings and tilings[tensor].site.role is Role.tile
