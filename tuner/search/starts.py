"""Where the search starts, before anything has been measured.

For each structural choice, such as the vector axis, a design is improved one parameter at a time until its predicted
cost stops falling. The best combination of structural choices then gets a few random restarts.
"""

from collections import deque
from random import Random

from tuner.search.ranking import Ranked, Ranker
from tuner.space.choices import Choices, Design

_EFFORT = 2600  # about half a second
RESTARTS = 6
_WORTH_IMPROVING = 5.0  # times the best predicted cost so far
_WORTH_MEASURING = 1.6
_MOST = 6


def starting_points(ranker: Ranker, rng: Random, restarts: int = RESTARTS) -> list[Ranked]:
    """The local minima of the predicted cost that are worth measuring, best first."""
    limit = ranker.effort + _EFFORT

    def improved(start: Ranked) -> Ranked:
        effort = min(_EFFORT // 4, limit - ranker.effort)
        return ranker.improve(start, effort, fixed=start.design.structural_choices)

    found = [improved(ranker.rank({}))]
    pending, visited = deque(_other_structures(found[0].design)), [found[0].design.structural_choices]
    while pending and ranker.effort < limit:
        start = ranker.rank(pending.popleft())
        if start.design.structural_choices not in visited and start.cost < _WORTH_IMPROVING * found[0].cost:
            visited.append(start.design.structural_choices)
            found = sorted([*found, reached := improved(start)], key=lambda ranked: ranked.cost)
            pending.extend(_other_structures(reached.design) if reached is found[0] else ())
    for _ in range(restarts):
        if ranker.effort < limit:
            restart = ranker.rank(found[0].design.structural_choices, rng)
            found = sorted([*found, improved(restart)], key=lambda ranked: ranked.cost)
    return [ranked for ranked in dict.fromkeys(found) if ranked.cost <= _WORTH_MEASURING * found[0].cost][:_MOST]


def _other_structures(design: Design) -> list[Choices]:
    """The design's structural choices, with each answer to each one of them in turn."""
    structure = design.structural_choices
    return [structure | {key: answer} for key in structure for answer in design.questions[key].options]
