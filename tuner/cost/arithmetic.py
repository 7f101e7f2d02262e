"""The cycles that a stage's tiles take if all their data is in the nearest cache."""

from collections.abc import Mapping
from itertools import product
from math import prod

from compiler.machine import Machine
from tuner.calibration import TYPICAL, Calibration
from tuner.space.profile import HALVES, Access, Profile
from tuner.space.tiling import CopyLevel, Tile, Tiling

_LOOP_INSTRUCTIONS = 3
# These three are in units of one aligned vector load.
_TRANSPOSED_LOAD = 3.0
_STRADDLING_LOAD = 2.0
_WIDENING_LOAD = 1.0  # more, to make an f32 of a 16-bit float
_EDGE = 1.1  # tiles on the edge of a mask are computed whole


class TileModel:
    """If there is no `tiling` yet, it assumes that whatever can be packed or unrolled will be."""

    def __init__(
        self,
        profile: Profile,
        extents: Mapping[str, int],
        tile: Tile,
        machine: Machine,
        tiling: Tiling | None = None,
        calibration: Calibration = TYPICAL,
    ) -> None:
        self.profile, self.tile, self.machine, self.calibration = profile, tile, machine, calibration
        self.reduces_lanes = tile.vector in profile.reducing
        self.steps = (
            prod(-(-extents[a] // tile.width) if a == tile.vector else extents[a] for a in profile.reducing)
            / tile.group
        )
        self.steps *= min(profile.share * _EDGE, 1)
        self.passes = -(-extents[tiling.depth[0]] // tiling.depth[1]) if tiling and tiling.depth else 1
        short = {axis: extents[axis] for axis in profile.reducing[-1:] if extents[axis] <= 8 and axis != tile.vector}
        self.unrolled = dict(tiling.unrolled) if tiling else short
        self.operands = {operand.access.tensor: operand for operand in tiling.operands} if tiling else {}
        innermost = [axis for axis in profile.reducing if extents[axis] > self.unrolled.get(axis, 1)][-1:]
        trips = prod(extents[axis] / (tile.width if axis == tile.vector else 1) for axis in innermost)
        self.loops = (
            max(self.steps / trips / prod(n for a, n in self.unrolled.items() if a not in innermost), 1)
            if innermost
            else 0
        )

    @classmethod
    def estimate(cls, profile: Profile, extents: Mapping[str, int], tile: Tile, machine: Machine) -> float:
        """What the rules rank tiles by. It ignores measurements, so that like machines are offered the same tiles."""
        return cls(profile, extents, tile, machine).total()

    def total(self) -> float:
        """The cycles for all tiles, tails included."""
        pieces = [
            [(size, count) for size, count in ((d.tile, d.extent // d.tile), (d.extent % d.tile, 1)) if size and count]
            for d in self.tile.dims
        ]
        return sum(self.cycles([size for size, _ in shape]) * prod(n for _, n in shape) for shape in product(*pieces))

    def cycles(self, sizes: list[int]) -> float:
        """The cycles for one tile of the given sizes."""
        profile, machine, vector = self.profile, self.machine, self.tile.vector
        counts, vectors, results, partial = self._shape(sizes)
        stores = results * (1 if self.reduces_lanes else self._price(profile.output, counts)) * (1 + partial / 2)
        loads = sum(self._loads(access, counts) for access in profile.accesses[:-1] if not access.in_term)
        operations = results * profile.result_operations * min(profile.result_share * _EDGE, 1)
        finish = max(operations / (machine.arithmetic_ports + 0.5), loads / machine.load_ports, stores)
        finish += 0.1 * (operations + loads + stores) + self.calibration.tile_cycles
        if not profile.reducing:
            return finish
        exits = 1 + (self.loops / self.passes - 1) / 3 if self.loops else 0
        per_pass = vectors / 2 + self.calibration.loop_exit_cycles * exits
        per_pass += self.calibration.division_cycles * sum(
            size for dim, size in zip(self.tile.dims, sizes, strict=True) if dim.axes[1:] and vector not in dim.axes
        )
        per_pass += results * 4 + 6 if self.reduces_lanes else 0
        return (
            self._step(counts, vectors) * self.steps
            + finish
            + self.passes * per_pass
            + (self.passes - 1) * 1.5 * stores
        )

    def _shape(self, sizes: list[int]) -> tuple[dict[str, int], int, float, bool]:
        """A tile's vectors along each axis and in all, its results, and whether its last vector is partly empty."""
        counts, lanes = (
            {dim.axes[-1]: size for dim, size in zip(self.tile.dims, sizes, strict=True)},
            self.profile.lanes,
        )
        partial = False
        if vector := self.tile.vector:
            elements = self.tile.width if self.reduces_lanes else counts[vector]
            counts[vector], partial = -(-elements // lanes), bool(elements % lanes)
        vectors = prod(counts.values())
        return counts, vectors, vectors / counts[vector] if vector and self.reduces_lanes else vectors, partial

    def _step(self, counts: dict[str, int], vectors: int) -> float:
        """The cycles to add one term to every accumulator."""
        machine, operands, dot = self.machine, self.profile.operands, self.tile.dot
        operations = vectors * (dot.instruction.cost if dot else self.profile.term_operations)
        for axes, count in (
            () if dot else self.profile.factor_operations
        ):  # accumulators that share a factor make it once
            sharing = prod(counts[dim.axes[-1]] for dim in self.tile.dims if axes.isdisjoint(dim.axes))
            operations -= count * (vectors - vectors / sharing)
        operations = max(operations, vectors * bool(self.profile.factor_operations))
        loads = sum(self._loads(access, counts) for access in operands)
        # An operand that several accumulators use needs registers: the smaller is held, the larger streams past it.
        shared = sorted(count for access in operands if (count := self._distinct(access, counts)) < vectors)
        scratch = 1 if dot else min(self.profile.term_operations // 3, 6)
        held = sum(shared[:-1]) + bool(shared)
        for access in operands:
            if window := self._window(access, counts):
                # In a sliding window one load serves several taps, so all of their weights are held at once.
                weights = 1 if self.tile.vector in access.strides else counts.get(self.tile.vector or "", 1)
                held = min(window[2] * weights, (window[0] - 1) * window[1] + window[2]) + 1
        spilled = max(vectors + held + scratch - machine.vector_registers, 0)
        loads += 2 * spilled
        instructions = operations * (2 if dot else 1) + loads + _LOOP_INSTRUCTIONS / prod(self.unrolled.values())
        latency = 1 if self.profile.sums_narrow_integers else machine.arithmetic_latency
        issuing = instructions / self.calibration.issue_width
        limits = operations / machine.arithmetic_ports, loads / machine.load_ports, issuing, latency
        # This is a soft maximum, since limits that are nearly reached still get in each other's way.
        return float(sum(limit**6 for limit in limits) ** (1 / 6)) + spilled

    def _distinct(self, access: Access, counts: dict[str, int]) -> int:
        """How many different values of the access one step of the tile uses."""
        return prod(
            counts[dim.axes[-1]] for dim in self.tile.dims if not access.strides.keys().isdisjoint(dim.axes)
        ) * (counts[self.tile.vector] if self.reduces_lanes and self.tile.vector in access.strides else 1)

    def _loads(self, access: Access, counts: dict[str, int]) -> float:
        loads = self._distinct(access, counts) * access.count * self._price(access, counts)
        window = self._window(access, counts)
        return loads * min(((window[0] - 1) * window[1] + window[2]) / (window[0] * window[2]), 1) if window else loads

    def _window(self, access: Access, counts: dict[str, int]) -> tuple[int, int, int] | None:
        """The rows, their stride and the taps, if an unrolled window makes neighbouring rows read the same elements."""
        for subscript in access.subscripts if self.unrolled else ():
            taps = [self.unrolled[axis] for axis in subscript.axes if axis in self.unrolled]
            for axis, stride, _, _ in subscript.parts:
                is_own_dim = any(dim.axes == (axis,) for dim in self.tile.dims)
                if taps and taps[0] > stride and is_own_dim and counts[axis] > 1 and axis != self.tile.vector:
                    return counts[axis], stride, taps[0]
        return None

    def _is_misaligned(self, access: Access) -> bool:
        others = (stride for axis, stride in access.strides.items() if axis != self.tile.vector)
        return any((stride or 0) % self.profile.lanes for stride in others)

    def _price(self, access: Access, counts: dict[str, int]) -> float:
        """The cost of one load or store in the tile, in units of one aligned vector load."""
        vector, operand = self.tile.vector or "", self.operands.get(access.tensor)
        stride, price = access.strides.get(vector, 0), 1.0
        can_pack = access.in_term and not self.reduces_lanes and access.subscript_of(vector) is not None
        is_reused = access.prepared or not access.strides.keys() >= {
            dim.axes[-1] for dim in self.tile.dims if dim.extent > 1
        }
        if stride not in (0, 1) and not (operand.packed_dim is not None if operand else can_pack and is_reused):
            across = max((count for axis, count in counts.items() if access.strides.get(axis) == 1), default=1)
            is_transposed = not access.written and stride is not None and across >= 4
            price = (
                _TRANSPOSED_LOAD
                if is_transposed or (stride == 2 and not access.written)
                else self.profile.lanes * (1.5 if stride else 4)
            )
        elif stride == 1 and operand and not operand.is_copied and is_reused and self._is_misaligned(access):
            price = _STRADDLING_LOAD
        if access.dtype in HALVES and not access.written and not self.tile.dot:
            is_widened = operand.dtype is not None if operand else is_reused and not access.prepared
            price += 0 if is_widened else _WIDENING_LOAD * (1 if stride else 2)
        if access.padded_axes and operand and not operand.is_copied:
            is_merged = any(len(dim.axes) > 1 and not access.padded_axes.isdisjoint(dim.axes) for dim in self.tile.dims)
            interior = prod(
                max(1 - 2 / dim.tiles, 0)
                for dim in self.tile.dims
                if dim.extent > 1 and not access.padded_axes.isdisjoint(dim.axes)
            )
            tested = 1 if is_merged or operand.copy_level is CopyLevel.nowhere else 1 - interior
            settled = not is_merged and access.padded_axes.intersection(self.profile.reducing) <= self.unrolled.keys()
            price += (
                tested
                * (0.3 if settled and operand.copy_level is CopyLevel.interior else 4)
                * (4 if vector in access.padded_axes else 1)
            )
        return price
