"""Which schedules to measure next: first the starting points, then variants of the best that the models favour."""

from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from functools import cached_property
from itertools import islice
from math import exp, inf, log
from random import Random
from typing import Any

import numpy as np
from numpy.typing import NDArray

from compiler.errors import ScheduleError
from compiler.schedule import Step
from tuner.cost.learned import LearnedModel
from tuner.cost.model import LOG_COST, CostModel, Features
from tuner.records import Cost, Trial
from tuner.search.ranking import Ranked, Ranker
from tuner.search.starts import RESTARTS, starting_points
from tuner.search.variations import Variations
from tuner.space.choices import Choices
from tuner.space.spaces import Space

_ROUND_EFFORT = 500  # spent on making candidates for each batch: about a tenth of a second
_PARENTS = 4
_POOL = 600
_SEEDS = 4
_HOPELESS = 2.5  # a seed predicted to cost more than this times the best is not measured
_PATIENCE, _PATIENT_BATCHES = 150, 8  # trials without a gain of 1%, and the fewest batches that they must span

# These four adjust the logarithm of a candidate's predicted cost.
_OPTIMISM = 0.7  # subtracted for each standard deviation by which the trees disagree
_DISTANCE = 0.004  # for each answer that differs from the best design's: the models know least about what is far
_SAMENESS = 0.02  # for varying the same things as another of the batch
_JITTER = 0.015


class Guidance(StrEnum):
    """What chooses among candidates. The first two exist so that benchmarks can show what the last is worth."""

    random = "random"
    analytic = "analytic"
    full = "full"


@dataclass(frozen=True)
class Proposal:
    """A schedule to measure. If the rules did not make it, the other fields are empty."""

    schedule: list[Step]
    choices: Choices = field(default_factory=dict)
    features: Features = field(default_factory=dict)
    predicted: float | None = None


@dataclass(frozen=True)
class _Result:
    choices: Choices
    features: Features
    cost: float


class Search:
    """The same seed, told the same costs, makes the same choices."""

    def __init__(
        self,
        space: Space[Any],
        model: CostModel[Any, Any],
        seed: int = 0,
        seeds: Sequence[Trial] = (),
        training: Sequence[Trial] = (),
        start: list[Step] | None = None,
        guidance: Guidance = Guidance.full,
    ) -> None:
        self._space, self._ranker, self._rng, self._guidance = space, Ranker(space, model), Random(seed), guidance
        # Features without names are an older model's, so nothing can be learned from them. Their choices still serve.
        rows = [(t.features, t.cost.value) for t in training if t.cost and isinstance(t.features, dict)]
        self._learned = LearnedModel(rows, seed)
        self._seeds = [trial.choices for trial in seeds if trial.choices][:_SEEDS]
        self._variations = Variations(start, self._rng)
        self._proposed: set[object] = set()
        self._results: dict[object, _Result] = {}
        self._pool: dict[object, Ranked] = {}
        self._fitted, self._best, self._since_gain, self._batches_since_gain = 0, inf, 0, 0
        self._bred_from: Choices | None = None  # the best design, if the pool has its offspring for the next batch

    @property
    def has_converged(self) -> bool:
        return self._since_gain >= _PATIENCE and self._batches_since_gain >= _PATIENT_BATCHES

    def first_choices(self) -> Iterator[Proposal]:
        """The starting points, in order of predicted cost. It is for jobs that do not search.

        Random restarts are left out. They double the time, and seldom lower the best predicted cost by even 1%.
        """
        starts = self._starting_points(restarts=0)
        yield from self._propose(starts[n] for n in np.argsort(self._predict(starts)[0]))

    def ask(self, count: int) -> list[Proposal]:
        """Gives up to `count` proposals. If there are none several times in a row, the space is exhausted."""
        self._batches_since_gain += 1
        proposals = [Proposal(schedule) for schedule in self._variations.take(-(-count // 2), self._best)]
        waiting = (self._starts.popleft() for _ in range(len(self._starts)))
        proposals += islice(self._propose(waiting), count - len(proposals))
        if len(proposals) < count:
            proposals += islice(self._propose(self._next_designs(count)), count - len(proposals))
        return proposals

    def look_ahead(self) -> None:
        """Rank the next batch's candidates now. That work is repeated only if this batch finds a new best."""
        if not self._starts and self._guidance is not Guidance.random:
            self._breed(self._parents())

    def tell(self, proposal: Proposal | Trial, measured: Cost | None) -> None:
        """Report what a proposal cost, or `None` if it failed. Earlier jobs' trials are reported in the same way."""
        cost = measured.value if measured else inf
        self._since_gain = 0 if cost < 0.99 * self._best else self._since_gain + 1
        self._batches_since_gain *= self._since_gain > 0
        self._best = min(self._best, cost)
        if not proposal.features:
            self._variations.tell(proposal.schedule, cost)
            return
        ranked = self._ranker.rank(proposal.choices)
        self._proposed.add(ranked.design.key)
        if measured:
            self._results[ranked.design.key] = _Result(ranked.design.choices, ranked.features, cost)

    def renew_patience(self) -> None:
        self._since_gain = self._batches_since_gain = 0

    @cached_property
    def _starts(self) -> deque[Ranked]:
        return self._starting_points(RESTARTS)

    def _starting_points(self, restarts: int) -> deque[Ranked]:
        """The analytic model's favourite, then what won on similar shapes, then the model's other local minima."""
        if self._guidance is Guidance.random:
            return deque()
        best, *others = starting_points(self._ranker, self._rng, restarts)
        carried = [r for r in map(self._ranker.rank, self._seeds) if r.cost <= _HOPELESS * best.cost]
        return deque(dict.fromkeys([best, *carried, *others]))

    def _next_designs(self, count: int) -> Iterator[Ranked]:
        if self._guidance is Guidance.random:
            yield from (self._ranker.rank({}, self._rng) for _ in range(4 * count))
            return
        if self._guidance is Guidance.full and len(self._results) > self._fitted * 1.05:
            self._fitted = len(self._results)
            self._learned.fit([(result.features, result.cost) for result in self._results.values()])
        parents = self._parents()
        if self._bred_from != parents[0]:
            self._breed(parents)
        self._bred_from = None
        pool = [ranked for key, ranked in self._pool.items() if key not in self._proposed]
        if not pool:
            return
        mean, doubt = self._predict(pool)
        changes = [{q for q, answer in r.design.choices.items() if parents[0].get(q) != answer} for r in pool]
        scores = mean - _OPTIMISM * doubt + [_DISTANCE * len(c) + self._rng.gauss(0, _JITTER) for c in changes]
        self._pool = {pool[n].design.key: pool[n] for n in np.argsort(scores)[:_POOL]}
        for _ in pool:
            best = int(np.argmin(scores))
            yield pool[best]
            scores += [_SAMENESS * (change == changes[best]) for change in changes]
            scores[best] = inf

    def _breed(self, parents: list[Choices]) -> None:
        self._pool |= {ranked.design.key: ranked for ranked in self._offspring(parents)}
        self._bred_from = parents[0]

    def _parents(self) -> list[Choices]:
        by_model = self._guidance is Guidance.analytic
        leaders = sorted(self._results.values(), key=lambda each: each.features[LOG_COST] if by_model else each.cost)
        return [result.choices for result in leaders[:_PARENTS]] or [self._ranker.rank({}).design.choices]

    def _offspring(self, parents: list[Choices]) -> Iterator[Ranked]:
        """The best design's neighbours, then crossovers with random mutations, which can leave a local minimum."""
        ranker, rng, limit = self._ranker, self._rng, self._ranker.effort + _ROUND_EFFORT
        best = ranker.rank(parents[0]).design
        moves = [move for question in best.choices for move in best.neighbours(question)]
        rng.shuffle(moves)
        yield from (ranker.rank(move) for move in moves if ranker.effort < limit - _ROUND_EFFORT // 3)
        while ranker.effort < limit:
            mother, father = rng.choice(parents), rng.choice(parents)
            dropped = rng.sample(list(mother), min(rng.choice([1, 2, 2, 3, 5]), len(mother)))
            mixed = {q: rng.choice([answer, father.get(q, answer)]) for q, answer in mother.items() if q not in dropped}
            yield ranker.rank(mixed, rng)

    def _predict(self, designs: Sequence[Ranked]) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
        if self._guidance is Guidance.full:
            return self._learned.predict([ranked.features for ranked in designs])
        return np.array([log(ranked.cost) for ranked in designs]), np.zeros(len(designs))

    def _propose(self, designs: Iterable[Ranked]) -> Iterator[Proposal]:
        for ranked in designs:
            if ranked.design.key not in self._proposed:
                self._proposed.add(ranked.design.key)
                try:
                    schedule = self._space.schedule(ranked.design)
                except ScheduleError:  # the rules reason about sizes only roughly, so a step may refuse
                    continue
                yield Proposal(schedule, ranked.design.choices, ranked.features, exp(self._predict([ranked])[0][0]))
