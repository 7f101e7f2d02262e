"""The bytes that a stage moves into each cache, from the footprints of its loops."""

from collections.abc import Mapping
from dataclasses import dataclass
from math import gcd

from compiler.machine import Machine
from tuner.calibration import Calibration
from tuner.space.profile import Access
from tuner.space.tiling import Operand, Tiling

IN_REGISTERS = -1  # the levels after it are L1, L2, L3 and memory

_MOST_REFETCHES = 4
_FULLNESS = (0.55, 0.85)  # a cache begins to miss well before it is full


@dataclass(frozen=True)
class Footprint:
    moved: float  # bytes, weighted by how hard they are to fetch
    held: float  # bytes of cache taken up, more than were moved if they crowd into few sets


@dataclass(frozen=True)
class Traffic:
    into: tuple[float, float, float]  # bytes into L1, L2 and L3, for one thread's share of the stage
    held: tuple[float, ...]  # bytes of cache taken by one tile, by the loop just outside it, and by a block


@dataclass(frozen=True)
class Caches:
    machine: Machine
    calibration: Calibration

    def level_for(self, size: float, threads: int) -> int:
        """The nearest level at which one thread can keep `size` bytes."""
        return sum(size > 0.75 * capacity for capacity in self._capacities(threads))

    def footprint(self, access: Access, box: Mapping[str, int], line: int, operand: Operand | None = None) -> Footprint:
        size = ((operand and operand.dtype) or access.dtype).bytes
        run, runs, stride, pitch = float(size), 1, size, 0
        is_whole = True
        for subscript in reversed(access.subscripts):
            span = subscript.span(box)
            if is_whole:
                run *= span
            elif span > 1:
                runs, pitch = runs * span, pitch or stride
            is_whole = is_whole and span == subscript.size
            stride *= subscript.size
        if operand and operand.is_compact:
            return Footprint(run * runs, run * runs)
        lines = -(-run // line) * line
        crowding = gcd(pitch, self.calibration.l2_way_bytes) if runs > self.calibration.l2_ways else 0
        # A neighbouring tile wants the rest of a partly used line, so the line is held whole but moved in part.
        moved = (run + lines) / 2 + self.calibration.run_start_bytes * (runs > 1)
        return Footprint(runs * moved, runs * max(lines, crowding))

    def traffic(self, tiling: Tiling, homes: Mapping[str, int], threads: int) -> Traffic:
        """`homes` gives the level that holds each tensor to begin with: 0 for L1, and up to 3 for memory."""
        operands = {operand.access.tensor: operand for operand in tiling.operands}
        accesses = [access for access in tiling.profile.accesses if homes[access.tensor] != IN_REGISTERS]
        levels = _levels(tiling, threads)
        line = self.machine.line_bytes
        prints = [[self.footprint(a, box, line, operands.get(a.tensor)) for a in accesses] for box, _ in levels]
        held = [sum(each.held for each in level) for level in prints]
        repeats = [1.0] * len(levels)
        for n in reversed(range(len(levels) - 1)):
            repeats[n] = repeats[n + 1] * levels[n + 1][1]

        into = []
        for cache, capacity in enumerate(self._capacities(threads)):
            moved = 0.0
            for fullness in _FULLNESS:
                # What one iteration of a loop touches is still there for the next, if it fits.
                level = min(sum(size <= capacity * fullness for size in held), len(levels) - 1)
                for n, access in enumerate(accesses):
                    total = prints[level][n].moved * repeats[level]
                    streams = access.written and tiling.streaming  # all the way to memory, however little there is
                    if streams or homes[access.tensor] > cache or held[-1] > capacity * fullness:
                        moved += total * (1.6 if access.written and not streams else 1) / len(_FULLNESS)
            into.append(moved)
        if not tiling.profile.reducing:  # a tile that overflows the nearest cache fetches each line several times
            into[0] *= min(max(held[0] / self.machine.l1_bytes / self.calibration.l2_ways, 1), _MOST_REFETCHES)
        block = min(len(levels) - 1, sum(dim.block > dim.tile for dim in tiling.dims))
        return Traffic((into[0], into[1], into[2]), (held[0], held[min(1, block)], held[block]))

    def _capacities(self, threads: int) -> tuple[int, int, int]:
        return self.machine.l1_bytes, self.machine.l2_bytes, self.machine.l3_bytes // threads


def _levels(tiling: Tiling, threads: int) -> list[tuple[dict[str, int], float]]:
    """From one tile outward: what each loop covers in one thread, and its number of iterations."""
    dims, sizes = tiling.dims, [dim.tile for dim in tiling.dims]
    one_pass = dict([tiling.depth] if tiling.depth else [])
    levels = [(tiling.box(sizes) | one_pass, 1.0)]

    def grow(n: int, size: float) -> None:
        if size > sizes[n]:
            trips, sizes[n] = size / sizes[n], round(size)
            levels.append((tiling.box(sizes) | one_pass, trips))

    for n in reversed(tiling.tile_order):
        grow(n, min(dims[n].block, dims[n].extent))
    if tiling.depth:
        one_pass = {}
        levels.append((tiling.box(sizes), dict(tiling.site.extents)[tiling.depth[0]] / tiling.depth[1]))
    shares, left = {}, float(threads if tiling.threaded else 1)
    for n in tiling.block_order:
        shares[n] = min(left, dims[n].blocks)
        left /= shares[n]
    for n in reversed(tiling.block_order):
        grow(n, dims[n].extent / shares[n])
    return levels
