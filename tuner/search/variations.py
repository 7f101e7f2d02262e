"""Local search from a schedule that the rules did not make, such as a user's."""

from collections.abc import Iterator
from math import inf
from random import Random

from compiler.schedule import Step

_OPTIONAL = ("unroll", "partition", "prefetch", "stream")
_IN_THE_RACE = 1.5  # it gives up, after its free tries, if it is this many times slower than the search's best
_FREE_TRIES = 8


class Variations:
    """Offers the start, and then the neighbours of the best schedule that it has been told about."""

    def __init__(self, start: list[Step] | None, rng: Random) -> None:
        self._waiting = [] if start is None else [start]
        self._rng, self._best, self._taken = rng, inf, 0

    def take(self, count: int, best_cost: float) -> list[list[Step]]:
        if self._taken >= _FREE_TRIES and self._best > _IN_THE_RACE * best_cost:
            return []
        taken, self._waiting = self._waiting[:count], self._waiting[count:]
        self._taken += len(taken)
        return taken

    def tell(self, schedule: list[Step], cost: float) -> None:
        if self._taken and cost < self._best:
            self._best, self._waiting = cost, list(_neighbours(schedule))
            self._rng.shuffle(self._waiting)


def _neighbours(schedule: list[Step]) -> Iterator[list[Step]]:
    """The schedule with one factor changed or one hint left out. Some may be illegal."""
    for position, step in enumerate(schedule):
        before, after = schedule[:position], schedule[position + 1 :]
        if step["op"] == "split":
            factor = step["factor"]
            for other in sorted({factor * 2, factor // 2, factor * 3 // 2, factor * 2 // 3} - {0, factor}):
                yield [*before, step | {"factor": other}, *after]
        elif step["op"] in _OPTIONAL:
            yield before + after
