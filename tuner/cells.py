"""Cuts a range of sizes into cells. Each has one probe, whose weight is the share of calls that the cell may expect.

Half of the calls are expected evenly over each range, and half evenly over its logarithm. Typical values, where a range
has any, take most of its weight.
"""

import json
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from math import exp, log, log2
from statistics import median

import numpy as np

from compiler.ir.program import Program
from compiler.ranges import Box, Params, Range, Sizes, ranges_of
from tuner.records import Cost, Probe

_SAMPLES = 1024
_TYPICAL_SHARE = 0.7
_PRIMES = 2, 3, 5, 7, 11, 13, 17, 19  # the square root of one spreads the samples of each range
_FEWEST, _MOST_ON_A_LINE, _MOST = 4, 8, 16  # cells


@dataclass(frozen=True, eq=False)
class Cell:
    box: Box
    probe: Probe


def whole_range(program: Program) -> Box:
    return {size.name: (size.low, size.high) for size in program.sizes}


def holds(box: Box, sizes: Sizes) -> bool:
    return all(low <= sizes[name] <= high for name, (low, high) in box.items())


def contains(box: Box, inner: Box) -> bool:
    return all(low <= inner[name][0] and inner[name][1] <= high for name, (low, high) in box.items())


def bounding_box(cells: Sequence[Cell]) -> Box:
    return {
        name: (min(cell.box[name][0] for cell in cells), max(cell.box[name][1] for cell in cells))
        for name in cells[0].box
    }


def octaves(box: Box) -> float:
    """How many times its sizes double, in all."""
    return sum(log2(high + max(1 - low, 0)) - log2(max(low, 1)) for low, high in box.values())


def scaled(value: float, low: int) -> float:
    """Where a value lies on a logarithmic scale, which is shifted if its range starts below 1."""
    return log(value + max(1 - low, 0))


def unscaled(position: float, low: int) -> float:
    return exp(position) - max(1 - low, 0)


def likely_sizes(whole: Box, params: Params) -> list[Probe]:
    """A fine sample of the sizes that calls will have, which is the same every time."""
    ranges = {name: ranges_of(params)[name] for name in whole}
    counts = Counter(
        tuple(_drawn(each, (n + 0.5) * prime**0.5 % 1) for each, prime in zip(ranges.values(), _PRIMES, strict=False))
        for n in range(_SAMPLES)
    )
    return [Probe(dict(zip(ranges, values, strict=True)), count / _SAMPLES) for values, count in counts.items()]


def cells_of(whole: Box, samples: Sequence[Probe], count: int | None = None) -> list[Cell]:
    """Up to `count` cells that fill the box, from low to high. A wide range has more of them than a narrow one."""
    if count is None:
        wanted, most = (octaves(whole), _MOST_ON_A_LINE) if len(whole) == 1 else (2 * octaves(whole), _MOST)
        count = max(min(round(wanted), most), _FEWEST)
    pieces, total = [_Piece(whole, whole, list(samples))], sum(sample.weight for sample in samples)
    while len(pieces) < count and (widest := max(pieces, key=_Piece.coarseness)).coarseness():
        position = pieces.index(widest)
        pieces[position : position + 1] = widest.halves()
    return [Cell(piece.box, Probe(piece.middle(), piece.weight / total)) for piece in pieces]


def probes_of(whole: Box, params: Params) -> list[Probe]:
    """With fixed sizes there is one, which names none."""
    return [cell.probe for cell in _usual_cells(tuple(whole.items()), json.dumps(params))] if whole else [Probe({})]


@lru_cache(64)
def _usual_cells(whole: tuple[tuple[str, tuple[int, int]], ...], params: str) -> list[Cell]:
    return cells_of(dict(whole), likely_sizes(dict(whole), json.loads(params)))


def over_probes(probes: Sequence[Probe], costs: Sequence[Cost]) -> Cost:
    """The weighted geometric mean, with the curve that it comes from."""
    if not probes[0].sizes:
        return costs[0]
    pairs = sorted(zip(probes, costs, strict=True), key=lambda pair: tuple(pair[0].sizes.values()))
    logs = sum(probe.weight * log(max(cost.value, 1e-12)) for probe, cost in pairs)
    spread, curve = median(cost.spread for cost in costs), tuple((probe.sizes, cost.value) for probe, cost in pairs)
    weights = np.array([probe.weight for probe in probes])
    value, shares = exp(logs / weights.sum()), [np.divide(cost.parts, cost.value or 1) for cost in costs]
    return Cost(value, costs[0].unit, spread, curve, tuple((value * weights @ shares / weights.sum()).tolist()))


def _drawn(values: Range, share: float) -> int:
    """Maps a number between 0 and 1 to a value of the range."""
    if values.typical:
        if share < _TYPICAL_SHARE:
            return values.typical[int(share / _TYPICAL_SHARE * len(values.typical))]
        share = (share - _TYPICAL_SHARE) / (1 - _TYPICAL_SHARE)
    low, high = values.low or 1, values.high  # a call with nothing to do says nothing about a schedule
    if share < 0.5:
        value = int(low + 2 * share * (high + 1 - low))
    else:
        start, stop = scaled(low, low), scaled(high + 1, low)
        value = int(unscaled(start + (2 * share - 1) * (stop - start), low) // 1)
    # Most sizes are not multiples of a tile, so a schedule should not be judged at one that is.
    return min(max(value | 1 if value > 8 else value, low), high)


@dataclass(eq=False)
class _Piece:
    whole: Box
    box: Box
    samples: list[Probe]

    def __post_init__(self) -> None:
        self.weight = sum(sample.weight for sample in self.samples)
        self.points = np.array(
            [[scaled(s.sizes[name], self.whole[name][0]) for name in self.box] for s in self.samples]
        )
        spreads = np.ptp(self.points, axis=0)
        self.widths: Mapping[str, float] = {
            name: self._width(name) if spread else 0 for name, spread in zip(self.box, spreads, strict=True)
        }

    def coarseness(self) -> float:
        return float(max(self.widths.values()) * self.weight**0.25)

    def halves(self) -> list["_Piece"]:
        """The cut is at the middle of the widest side, so that cuts in neighbouring pieces line up."""
        name = max(self.widths, key=self.widths.__getitem__)
        (low, high), origin = self.box[name], self.whole[name][0]
        values = [sample.sizes[name] for sample in self.samples]
        while True:
            middle = round(unscaled((scaled(low, origin) + scaled(high + 1, origin)) / 2, origin))
            cut = min(max(middle - 1, low), high - 1)
            if min(values) <= cut < max(values):
                break
            low, high = (low, cut) if max(values) <= cut else (cut + 1, high)
        boxes = ({**self.box, name: ends} for ends in ((self.box[name][0], cut), (cut + 1, self.box[name][1])))
        return [_Piece(self.whole, box, [s for s in self.samples if holds(box, s.sizes)]) for box in boxes]

    def middle(self) -> dict[str, int]:
        """The sample nearest to the others. Distances are flattened, so that a heavy sample wins over a central one."""
        distances = np.abs(self.points[:, None] - self.points[None]).sum(axis=2) ** 0.5
        return self.samples[int(np.argmin(distances @ [sample.weight for sample in self.samples]))].sizes

    def _width(self, name: str) -> float:
        (low, high), origin = self.box[name], self.whole[name][0]
        return scaled(high + 1, origin) - scaled(low, origin)
