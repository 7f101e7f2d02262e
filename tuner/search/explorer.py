"""Which schedules to measure next: seeds, then the neighbours of the best that the models favour."""

from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from math import exp, inf, log
from random import Random

import numpy as np

from compiler.schedule import Step
from tuner.cost.analytic import AnalyticModel
from tuner.cost.learned import LearnedModel, Row
from tuner.records import Cost, Trial
from tuner.search.ranking import Ranked, Ranker
from tuner.search.variations import variations
from tuner.space.choices import Choices
from tuner.space.design import Space
from tuner.space.steps import schedule_of

_FIRST_EFFORT = 2500  # in stages costed, of which a core does several thousand a second
_ROUND_EFFORT = 350
_PARENTS = 4
_POOL = 1500
_HOPELESS = 2.5  # times the best analytic time
_OPTIMISM = 0.7  # standard deviations
_SAME_QUESTION = 0.02  # discourages a batch from varying one thing only
_PATIENCE = 160  # trials without a gain of 1%
_FORKS = (" rewrite", " vector", " fuse", " inline", " parts")  # questions whose answers lead to different valleys


class Guidance(StrEnum):
    """What chooses among candidates. The first two exist to show what the last is worth."""

    random = "random"
    analytic = "analytic"
    full = "full"


@dataclass(frozen=True)
class Proposal:
    schedule: list[Step]
    choices: Choices = field(default_factory=dict)
    features: list[float] = field(default_factory=list)
    predicted: float | None = None


class Search:
    """The same seed, told the same costs, makes the same choices."""

    def __init__(
        self,
        space: Space,
        model: AnalyticModel,
        seed: int = 0,
        seeds: Sequence[Trial] = (),
        training: Sequence[Trial] = (),
        start: list[Step] | None = None,
        guidance: Guidance = Guidance.full,
    ) -> None:
        self._space, self._ranker, self._rng, self._guidance = space, Ranker(space, model), Random(seed), guidance
        self._learned = LearnedModel([(t.features, t.cost.value) for t in training if t.cost and t.features], seed)
        self._seeds = [trial.choices for trial in seeds if trial.choices]
        self._proposed: set[object] = set()
        self._measured: dict[object, tuple[Row, Choices]] = {}
        self._fitted = 0
        self._pool: dict[object, Ranked] = {}
        self._queue: deque[Ranked] | None = None
        self._unmade: deque[list[Step]] = deque([] if start is None else [start])  # schedules from outside the space
        self._best, self._best_unmade, self._since_gain = inf, inf, 0

    @property
    def has_converged(self) -> bool:
        return self._since_gain >= _PATIENCE

    def first_choice(self) -> Proposal:
        """The best guess, with no measurement."""
        starts = self._starting_points()
        return self._propose(starts[int(np.argmin(self._predict(starts)[0]))])

    def ask(self, count: int) -> list[Proposal]:
        """Fewer only if the space is exhausted."""
        proposals = [Proposal(self._unmade.popleft()) for _ in range(min(len(self._unmade), -(-count // 2)))]
        if self._queue is None:
            self._queue = deque(self._starting_points() if self._guidance is not Guidance.random else ())
        while self._queue and len(proposals) < count:
            if (ranked := self._queue.popleft()).design.key not in self._proposed:
                proposals.append(self._propose(ranked))
        if len(proposals) < count:
            proposals += map(self._propose, self._next_designs(count - len(proposals)))
        return proposals

    def tell(self, proposal: Proposal | Trial, measured: Cost | None) -> None:
        """`None` is a failure. Trials of earlier jobs are told in the same way."""
        cost = measured.value if measured else None
        self._since_gain = 0 if cost is not None and cost < 0.99 * self._best else self._since_gain + 1
        self._best = min(self._best, cost or inf)
        if proposal.features:
            ranked = self._ranker.rank(proposal.choices)
            self._proposed.add(ranked.design.key)
            self._pool.pop(ranked.design.key, None)
            if cost is not None:
                self._measured[ranked.design.key] = (ranked.features, cost), ranked.design.choices
        elif cost is not None and cost < self._best_unmade:
            self._best_unmade, nearby = cost, list(variations(proposal.schedule))
            self._rng.shuffle(nearby)
            self._unmade = deque([*self._unmade, *nearby] if cost > self._best * 1.5 else nearby)
        if self._best_unmade < inf and self._best_unmade > 1.5 * self._best and len(self._measured) > 8:
            self._unmade.clear()

    def renew_patience(self) -> None:
        self._since_gain = 0

    def _starting_points(self) -> list[Ranked]:
        """What won on similar shapes, and the bottom of each of the analytic model's valleys, best first."""
        ranker, limit = self._ranker, self._ranker.effort + _FIRST_EFFORT
        found = [ranker.descend(ranker.rank({}), _FIRST_EFFORT // 3, self._forks(ranker.rank({})))]
        forks = deque(
            (question, move) for question in self._forks_in_order(found[0]) for move in found[0].design.moves(question)
        )
        while forks and ranker.effort < limit:
            question, move = forks.popleft()
            start = ranker.rank({fork: answer for fork, answer in move.items() if fork.endswith(_FORKS)})
            if start.seconds < 2 * _HOPELESS * found[0].seconds:
                bottom = ranker.descend(start, _FIRST_EFFORT // 4, self._forks(start))
                if bottom.seconds < found[0].seconds:
                    later = [
                        other
                        for other in self._forks_in_order(bottom)
                        if other != question and not other.endswith(" rewrite")
                    ]
                    kept = [entry for entry in forks if entry[0].endswith(" rewrite")]
                    forks = deque(kept + [(other, move) for other in later for move in bottom.design.moves(other)])
                found = sorted([*found, bottom], key=lambda ranked: ranked.seconds)
        for _ in range(6):
            if ranker.effort < limit:
                forked = {question: found[0].design.choices[question] for question in self._forks_in_order(found[0])}
                found.append(ranker.descend(ranker.rank(forked, self._rng), limit - ranker.effort, frozenset(forked)))
        found.sort(key=lambda ranked: ranked.seconds)
        valleys = [ranked for ranked in found if ranked.seconds <= 1.6 * found[0].seconds][:6]
        carried = [
            ranked for ranked in map(ranker.rank, self._seeds[:4]) if ranked.seconds <= _HOPELESS * found[0].seconds
        ]
        return list(dict.fromkeys(valleys[:1] + carried + valleys[1:]))

    def _next_designs(self, count: int) -> list[Ranked]:
        if self._guidance is Guidance.random:
            return list(
                {
                    r.design.key: r for r in self._fresh(self._ranker.rank({}, self._rng) for _ in range(4 * count))
                }.values()
            )[:count]
        if self._guidance is Guidance.full and len(self._measured) > self._fitted * 1.05:
            self._fitted = len(self._measured)
            self._learned.fit([row for row, _ in self._measured.values()])
        parents = self._parents()
        self._pool |= {ranked.design.key: ranked for ranked in self._fresh(self._offspring(parents))}
        pool = list(self._pool.values())
        if not pool:
            return []
        mean, doubt = self._predict(pool)
        # Other things being equal, stay near the best: the models know least about what is far from it.
        changed = [
            {q for q, answer in r.design.choices.items() if parents[0].design.choices.get(q) != answer} for r in pool
        ]
        scores = (
            mean - _OPTIMISM * doubt + [0.004 * len(questions) + self._rng.gauss(0, 0.015) for questions in changed]
        )
        self._pool = {pool[n].design.key: pool[n] for n in np.argsort(scores)[:_POOL]}
        chosen = []
        for _ in range(min(count, len(pool))):
            best = int(np.argmin(scores))
            chosen.append(pool[best])
            scores += [_SAME_QUESTION * (questions == changed[best]) for questions in changed]
            scores[best] = inf
        return chosen

    def _parents(self) -> list[Ranked]:
        by_model = self._guidance is Guidance.analytic
        leaders = sorted(self._measured.values(), key=lambda entry: entry[0][0][0] if by_model else entry[0][1])
        return [self._ranker.rank(choices) for _, choices in leaders[:_PARENTS]] or [self._ranker.rank({})]

    def _offspring(self, parents: list[Ranked]) -> Iterator[Ranked]:
        """The best design's neighbours, then crosses and leaps of several changes, which cross ridges."""
        ranker, rng, limit = self._ranker, self._rng, self._ranker.effort + _ROUND_EFFORT
        moves = [move for question in parents[0].design.choices for move in parents[0].design.moves(question)]
        rng.shuffle(moves)
        for move in moves:
            if ranker.effort < limit - _ROUND_EFFORT // 3:
                yield ranker.rank(move)
        for _ in range(_ROUND_EFFORT // 2):
            if ranker.effort >= limit:
                break
            mother, father = rng.choice(parents).design.choices, rng.choice(parents).design.choices
            mixed = {
                question: rng.choice([answer, father.get(question, answer)]) for question, answer in mother.items()
            }
            dropped = rng.sample(sorted(mixed), min(rng.choice([1, 2, 2, 3, 5]), len(mixed)))
            yield ranker.rank({question: answer for question, answer in mixed.items() if question not in dropped}, rng)

    def _fresh(self, designs: Iterator[Ranked]) -> Iterator[Ranked]:
        return (ranked for ranked in designs if ranked.design.key not in self._proposed)

    def _predict(self, designs: Sequence[Ranked]) -> tuple[np.ndarray, np.ndarray]:
        if self._guidance is Guidance.full and all(ranked.stages for ranked in designs):
            return self._learned.predict([ranked.features for ranked in designs])
        return np.array([log(ranked.seconds) for ranked in designs]), np.zeros(len(designs))

    def _propose(self, ranked: Ranked) -> Proposal:
        self._proposed.add(ranked.design.key)
        self._pool.pop(ranked.design.key, None)
        schedule = schedule_of(ranked.design, self._space.threads)
        return Proposal(schedule, ranked.design.choices, ranked.features, exp(self._predict([ranked])[0][0]))

    def _forks(self, ranked: Ranked) -> frozenset[str]:
        return frozenset(self._forks_in_order(ranked))

    @staticmethod
    def _forks_in_order(ranked: Ranked) -> list[str]:
        return [question for question in ranked.design.choices if question.endswith(_FORKS)]
