"""What one stage of a design costs."""

from dataclasses import dataclass
from math import prod

from compiler.lower.specialize_tiles import RARELY
from tuner.cost.memory import Traffic
from tuner.space.tiling import Tiling

_EXPOSED = 0.22  # the share of the lesser of arithmetic and traffic that the greater does not hide


@dataclass(frozen=True)
class StageCost:
    """Each part is in cycles on the busiest core, or on a simulator in packets."""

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


def statements_in(tiling: Tiling) -> float:
    """The number of statements in the tile, over all of the versions that tails and borders give it."""
    padded = tiling.partitioned_axes
    versions = prod(
        min(dim.tiles, 3 if padded & set(dim.axes) and dim.tiles < RARELY else 2 if dim.extent % dim.tile else 1)
        for dim in tiling.dims
    )
    vectors = prod(dim.tile for dim in tiling.dims) * tiling.tile.width / tiling.profile.lanes
    return versions * vectors * prod(count for _, count in tiling.unrolled)
