"""What the search needs of every target's analytic cost model."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Generic, TypeVar

from tuner.records import Device

Features = dict[str, float]  # a design as named numbers that mean the same for any operator
LOG_COST = "log_cost"  # the one feature that every model gives: the logarithm of its own prediction

_Design = TypeVar("_Design")
_Part = TypeVar("_Part")


class CostModel(ABC, Generic[_Design, _Part]):
    """Predicts a design's cost without running it, in the target's unit."""

    def __init__(self, device: Device, threads: int, weights_level: int = 0) -> None:
        self.device, self.machine, self.calibration = device, device.machine, device.calibration
        self.threads, self.weights_level = min(threads, device.cores), weights_level

    @abstractmethod
    def stages(self, design: _Design) -> list[_Part]:
        """What each stage or launch of the design costs, in the detail that the other two methods need."""

    @abstractmethod
    def cost(self, stages: list[_Part]) -> float: ...

    @abstractmethod
    def features(self, stages: list[_Part]) -> Features: ...


def combined(whole: Features, parts: Sequence[Features], shares: Sequence[float]) -> Features:
    """The features of the whole design, and then those of its parts, averaged by each part's share of the cost."""
    features = dict(whole)
    for part, share in zip(parts, shares, strict=True):
        for name, value in part.items():
            features[name] = features.get(name, 0) + value * share
    return {name: round(value, 4) for name, value in features.items()}
