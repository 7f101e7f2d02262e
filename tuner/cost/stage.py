"""What one stage of a design costs."""

from dataclasses import dataclass

from tuner.cost.memory import Traffic
from tuner.space.tiling import Tiling

_EXPOSED = 0.22  # the share of the lesser of arithmetic and traffic that the greater does not hide


@dataclass(frozen=True)
class StageCost:
    """Cycles on the busiest core, or on a simulator packets."""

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
