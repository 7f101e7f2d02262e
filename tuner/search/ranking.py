"""Designs with their predicted costs, and coordinate descent on those costs. Nothing is measured."""

from collections.abc import Container, Mapping
from dataclasses import dataclass
from functools import cached_property
from random import Random
from typing import Any

from tuner.cost.model import CostModel, Features
from tuner.space.choices import Answer, Design
from tuner.space.spaces import Space

_SWEEPS = 3
_REMEMBERED = 4096


@dataclass(frozen=True, eq=False)
class Ranked:
    design: Design
    stages: list[Any]
    cost: float
    model: CostModel[Any, Any]

    @cached_property
    def features(self) -> Features:
        return self.model.features(self.stages)


class Ranker:
    def __init__(self, space: Space[Any], model: CostModel[Any, Any]) -> None:
        self._space, self._model = space, model
        self._known: dict[object, Ranked] = {}

    @property
    def effort(self) -> int:
        return self._space.effort

    def rank(self, choices: Mapping[str, Answer], rng: Random | None = None) -> Ranked:
        asked = tuple(choices.items())
        if rng is None and asked in self._known:
            return self._known[asked]
        if len(self._known) > _REMEMBERED:
            self._known.clear()
        design = self._space.design(choices, rng)
        if design.key not in self._known:
            stages = self._model.stages(design)
            self._known[design.key] = Ranked(design, stages, self._model.cost(stages), self._model)
        if rng is None:
            self._known[asked] = self._known[design.key]
        return self._known[design.key]

    def improve(self, start: Ranked, effort: int, fixed: Container[str]) -> Ranked:
        """Take the best answer to each question but the `fixed` ones, until none changes or the effort is spent."""
        best, limit = start, self.effort + effort
        for _ in range(_SWEEPS):
            before = best
            for question in [*best.design.choices]:
                if question in best.design.choices and question not in fixed and self.effort < limit:
                    neighbours = map(self.rank, best.design.neighbours(question))
                    best = min([best, *neighbours], key=lambda ranked: ranked.cost)
            if best is before:
                break
        return best
