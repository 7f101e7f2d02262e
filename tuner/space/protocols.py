"""What the search needs of a target: a space of designs, and a model of their cost."""

from collections.abc import Mapping
from random import Random
from typing import Any, Protocol

from compiler.schedule import Step
from tuner.space.choices import Answer, Point


class Designs(Protocol):
    """A target's space. `effort` counts what it has made so far: a measure of time that is the same on every run."""

    effort: int

    def design(self, given: Mapping[str, Answer], rng: Random | None = None) -> Point: ...

    def schedule(self, design: Any) -> list[Step]: ...


class CostModel(Protocol):
    """A target's analytic model. The first of the features is the logarithm of the cost."""

    def stages(self, design: Any) -> list[Any]: ...

    def cost(self, stages: list[Any]) -> float: ...

    def features(self, stages: list[Any]) -> list[float]: ...
