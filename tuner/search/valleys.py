"""Where to start: the bottom of each of the analytic model's valleys."""

from collections import deque
from random import Random

from tuner.search.ranking import Ranked, Ranker
from tuner.space.choices import Choices

_EFFORT = 2600  # about half a second
_RESTARTS = 6
_WORTH_DESCENDING = 5.0  # times the best so far
_WORTH_MEASURING = 1.6
_MOST = 6
_FORKS = (
    " rewrite",
    " vector",
    " fuse",
    " inline",
    " parts",
    " form",
    " instruction",
)  # questions whose answers lead to different valleys


def valleys(ranker: Ranker, rng: Random) -> list[Ranked]:
    """Best first."""
    limit = ranker.effort + _EFFORT

    def bottom(start: Ranked) -> Ranked:
        return ranker.descend(start, min(_EFFORT // 4, limit - ranker.effort), frozenset(_forks(start)))

    found = [bottom(ranker.rank({}))]
    pending, visited = deque(_branches(found[0])), [_forks(found[0])]
    while pending and ranker.effort < limit:
        start = ranker.rank(pending.popleft())
        if _forks(start) not in visited and start.cost < _WORTH_DESCENDING * found[0].cost:
            visited.append(_forks(start))
            found = sorted([*found, reached := bottom(start)], key=lambda ranked: ranked.cost)
            pending.extend(_branches(reached) if reached is found[0] else ())
    for _ in range(_RESTARTS):
        if ranker.effort < limit:
            found = sorted([*found, bottom(ranker.rank(_forks(found[0]), rng))], key=lambda ranked: ranked.cost)
    return [ranked for ranked in dict.fromkeys(found) if ranked.cost <= _WORTH_MEASURING * found[0].cost][:_MOST]


def _forks(ranked: Ranked) -> Choices:
    return {question: answer for question, answer in ranked.design.choices.items() if question.endswith(_FORKS)}


def _branches(ranked: Ranked) -> list[Choices]:
    forks = _forks(ranked)
    return [forks | {question: answer} for question in forks for answer in ranked.design.options[question]]
