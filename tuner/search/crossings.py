"""Where one schedule gives way to another. Each has a measured cost at some probes, and the cases follow the lowest.

Starting from one schedule for all sizes, the case that gains most is put in front, again and again. A case makes the
bundle larger and slower to build, so each must gain something. One that needs its own packed weights must gain more.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations_with_replacement
from math import inf, log

import numpy as np

from compiler.ranges import Box
from tuner.cells import Cell, bounding_box, contains, holds
from tuner.records import Built

MOST_CASES = 6
# These are shares of the weighted mean cost.
_WORTH_A_CASE = 0.007
_WORTH_A_PACKING = 0.04
_MOST_EXTRA_PACKED_BYTES = 4 << 20
_UNMEASURED = 1e3  # a logarithm of cost that never wins


@dataclass(frozen=True, eq=False)
class Contender:
    """A schedule with no cases, which was built for the sizes in `box`. Equal `packing`s share their memory."""

    built: Built
    box: Box
    packing: str
    packed_bytes: int


@dataclass(frozen=True)
class Cases:
    """The first whose box holds a call's sizes serves it. `log_cost` is the weighted mean over the cells."""

    parts: list[tuple[Box, Contender]]
    log_cost: float


def log_costs(built: Built, cells: Sequence[Cell]) -> list[float]:
    curve = {tuple(sorted(sizes.items())): log(max(value, 1e-12)) for sizes, value in built.cost.curve}
    return [curve.get(tuple(sorted(cell.probe.sizes.items())), _UNMEASURED) for cell in cells]


def best_cases(contenders: Sequence[Contender], cells: Sequence[Cell], most: int = MOST_CASES) -> Cases | None:
    """Gives none unless some contender was built for all sizes."""
    chooser, whole = _Chooser(contenders, cells), bounding_box(cells)
    found = (chooser.over(base, most) for base, each in enumerate(contenders) if contains(each.box, whole))
    return min((pair for pair in found if pair[0] < _UNMEASURED / 2), key=lambda pair: pair[0], default=(0, None))[1]


class _Chooser:
    def __init__(self, contenders: Sequence[Contender], cells: Sequence[Cell]) -> None:
        self._contenders, self._cells = contenders, cells
        self._weights = np.array([cell.probe.weight for cell in cells])
        self._costs = np.array([log_costs(each.built, cells) for each in contenders])
        spans = {str(box): box for box in map(bounding_box, combinations_with_replacement(cells, 2))}
        self._boxes = [box for box in spans.values() if self._is_of_whole_cells(box)]
        self._inside = np.array([[holds(box, cell.probe.sizes) for cell in cells] for box in self._boxes])
        self._serves = np.array([[contains(each.box, box) for box in self._boxes] for each in contenders])

    def over(self, base: int, most: int) -> tuple[float, Cases]:
        """The cases that go in front of this contender, and their cost with the price of each added."""
        owners, order, prices = np.zeros(len(self._cells), int), [base], 0.0
        current = self._costs[base].copy()
        while len(order) < most:
            price = np.array([self._price(each, order) for each in self._contenders])
            gains = ((current - self._costs) * self._weights) @ self._inside.T - price[:, None]
            chosen, box = np.unravel_index(np.argmax(np.where(self._serves, gains, -inf)), gains.shape)
            if gains[chosen, box] <= 0:
                break
            inside = self._inside[box]
            current[inside], owners[inside], prices = self._costs[chosen][inside], len(order), prices + price[chosen]
            order.append(int(chosen))
        # Each case shrinks to the cells that no case in front of it has taken.
        won = [[cell for cell, owner in zip(self._cells, owners, strict=True) if owner == n] for n in range(len(order))]
        parts = [(bounding_box(cells), self._contenders[n]) for cells, n in zip(won, order, strict=True) if cells]
        log_cost = float(current @ self._weights)
        return log_cost + prices + _UNMEASURED * (current >= _UNMEASURED).any(), Cases(parts[::-1], log_cost)

    def _price(self, new: Contender, taken: Sequence[int]) -> float:
        packed = {each.packing: each.packed_bytes for each in (self._contenders[n] for n in taken) if each.packing}
        if not new.packing or not packed or new.packing in packed:
            return _WORTH_A_CASE
        sizes = [*packed.values(), new.packed_bytes]
        return _WORTH_A_PACKING if sum(sizes) - max(sizes) <= _MOST_EXTRA_PACKED_BYTES else inf

    def _is_of_whole_cells(self, box: Box) -> bool:
        def meets(other: Box) -> bool:
            return all(low <= other[name][1] and other[name][0] <= high for name, (low, high) in box.items())

        return all(contains(box, cell.box) or not meets(cell.box) for cell in self._cells)
