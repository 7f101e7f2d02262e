"""The packets that a design takes, from the slots and units that its instructions compete for."""

from collections import Counter
from collections.abc import Callable
from functools import lru_cache
from math import log2, prod

from compiler.ir.instructions import DotInstruction
from tuner.cost.arithmetic import TileModel
from tuner.cost.features import tiled_features
from tuner.cost.memory import Traffic
from tuner.cost.model import CostModel, Features
from tuner.cost.sparse import SparseCost, sparse_cost
from tuner.cost.stage import StageCost, statements_in
from tuner.records import Device
from tuner.space.profile import Access
from tuner.space.spaces import TiledDesign
from tuner.space.tiling import Operand, Role, Tiling

_SLOTS = 3.5  # how many of a packet's four slots are filled in practice
_SCALAR_REGISTERS = 22  # those that are not taken by addresses
_LOOP_ENTRY, _LOOP_ITERATION = 3.0, 1.2
_ACROSS_LANES = 14  # packets to merge the lanes of one vector
_LONG_CODE = 40_000  # statements that would double the cost: long code takes no more packets, but builds slowly
_NO_TRAFFIC = Traffic((0, 0, 0), (0, 0, 0))


def _packets(demand: dict[str, float]) -> float:
    """A packet has one vector load, two accesses in all, one permutation and two multiplying units.

    `demand` counts instructions by kind. Its entry "packets" is for packets that overlap with nothing else.
    """
    used = Counter(demand)
    accesses = used["vector loads"] + used["scalar loads"] + used["stores"]
    instructions = accesses + used["permutes"] + used["multiplies"] + used["others"]
    limits = used["vector loads"], accesses / 2, used["permutes"], used["multiplying units"] / 2, instructions / _SLOTS
    return float(sum(limit**6 for limit in limits) ** (1 / 6)) + used["packets"]


class PacketTileModel(TileModel):
    def cycles(self, sizes: list[int]) -> float:
        profile = self.profile
        counts, vectors, results, _ = self._shape(sizes)
        finish = self._loading([a for a in profile.accesses[:-1] if not a.in_term], counts)
        narrowing = 0 if self.reduces_lanes else self._unpackings(profile.output)
        finish |= {"stores": results, "others": finish["others"] + results * profile.result_operations}
        finish["permutes"] += results * narrowing
        finish["packets"] += results * (self._price(profile.output, counts) - 1) * (not self.reduces_lanes)
        packets = _packets(finish) + _LOOP_ITERATION
        if not profile.reducing:
            return packets
        iterations = self.steps / prod(self.unrolled.values()) if self.loops else 0
        across = results * _ACROSS_LANES if self.reduces_lanes and profile.lanes > 1 else 0
        loops = self.loops * _LOOP_ENTRY + iterations * _LOOP_ITERATION
        return packets + self._step(counts, vectors) * self.steps + loops + across + vectors / 4

    def _step(self, counts: dict[str, int], vectors: int) -> float:
        profile, demand = self.profile, self._loading(self.profile.operands, counts)
        shared = sorted(n for access in profile.operands if (n := self._distinct(access, counts)) < vectors)
        dot = self.tile.dot
        if dot and self._takes_word(dot.instruction):  # nothing needs a splat then
            demand["multiplies"], demand["multiplying units"] = vectors, vectors * dot.instruction.word_cost
        elif dot:
            demand["multiplies"] += vectors
            demand["multiplying units"] += vectors * dot.instruction.cost
        elif profile.lanes == 1:
            demand["multiplying units"] = demand["multiplies"] = vectors * profile.term_operations
        elif profile.sums_narrow_integers:
            is_long = bool(self.operands) and all(operand.dtype for operand in self.operands.values())
            demand["multiplies"] += vectors * (1 + is_long)
            demand["multiplying units"] += 2 * vectors * (1 + is_long)
        else:
            demand["others"] += vectors * profile.term_operations
        registers = _SCALAR_REGISTERS if profile.lanes == 1 else self.machine.vector_registers - 2
        demand["packets"] += 1.5 * max(vectors + sum(shared[:1]) + 1 - registers, 0)
        return _packets(demand)

    def _loading(self, accesses: list[Access], counts: dict[str, int]) -> dict[str, float]:
        kinds = ("vector loads", "scalar loads", "permutes", "multiplies", "multiplying units", "others", "packets")
        demand = dict.fromkeys(kinds, 0.0)
        for access in accesses:
            price = self._price(access, counts)
            loads = self._loads(access, counts) / price
            demand["packets"] += loads * (price - 1) * (1 if price > 4 else 0.25)
            if self.profile.lanes > 1 and self.tile.vector in access.strides:
                demand["vector loads"] += loads
                demand["permutes"] += loads * 1.2 * self._unpackings(access)
            else:
                demand["scalar loads"] += loads
                splats = loads * (self.profile.lanes > 1)
                demand["multiplies"] += splats
                demand["multiplying units"] += splats
        return demand

    def _unpackings(self, access: Access) -> float:
        operand = self.operands.get(access.tensor)
        size = ((operand and operand.dtype) or access.dtype).bytes * (self.tile.group if access.in_term else 1)
        return max(log2(self.machine.vector_bytes / self.profile.lanes / size), 0) if self.profile.lanes > 1 else 0

    def _takes_word(self, dot: DotInstruction) -> bool:
        shared = [access.dtype for access in self.profile.operands if self.tile.vector not in access.strides]
        return bool(dot.word_spelling) and shared == [dot.b]


class HexagonCostModel(CostModel[TiledDesign, StageCost | SparseCost]):
    def __init__(self, device: Device, threads: int, weights_level: int = 0) -> None:
        super().__init__(device, threads)
        self._stage: Callable[[Tiling], StageCost] = lru_cache(4096)(self._stage_cost)

    def stages(self, design: TiledDesign) -> list[StageCost | SparseCost]:
        tiled = (self._stage(tiling) for tiling in design.tilings.values() if not tiling.profile.prepared)
        plans = (plan for plan in design.sparse if not plan.profile.prepared)
        return [*tiled, *(sparse_cost(plan, self.machine, self.calibration, 1) for plan in plans)]

    def cost(self, stages: list[StageCost | SparseCost]) -> float:
        return sum(stage.cycles for stage in stages) + 2 * _LOOP_ENTRY

    def features(self, stages: list[StageCost | SparseCost]) -> Features:
        return tiled_features(stages, self.cost(stages))

    def _stage_cost(self, tiling: Tiling) -> StageCost:
        profile, extents = tiling.profile, dict(tiling.site.extents)
        repeats = prod(profile.extents.values()) / prod(extents.values()) if tiling.site.role is Role.tile else 1
        packets = PacketTileModel(profile, extents, tiling.tile, self.machine, tiling).total() * repeats * profile.steps
        copied = [operand for operand in tiling.operands if operand.is_copied and not operand.access.prepared]
        copying = sum(map(self._copy_packets, copied))
        return StageCost(tiling, packets * (1 + statements_in(tiling) / _LONG_CODE), 0, copying, 1, 1, _NO_TRAFFIC)

    def _copy_packets(self, operand: Operand) -> float:
        row = operand.access.subscripts[-1].size or 1
        lanes = min(self.machine.lanes(operand.dtype or operand.access.dtype), operand.vector_length or row)
        return operand.access.elements / row * (-(-row // lanes) * (3 if operand.dtype else 1.5) + _LOOP_ITERATION)
