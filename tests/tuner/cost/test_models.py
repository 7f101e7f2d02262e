import random

import numpy as np
import pytest

from compiler.frontend import parse
from compiler.machine import AVX2
from tests.scheduling import MATMUL, imagined_device
from tuner.cost.analytic import AnalyticModel
from tuner.cost.learned import LearnedModel
from tuner.search.ranking import Ranker
from tuner.space.design import Space

GOOD = {"0 tile along axis 1": "0:6x2", "0 rows": 1026, "0 columns": 128, "0 depth": 256, "0 operand 1": "block"}


@pytest.fixture(scope="module")
def ranker():
    return Ranker(Space(parse(MATMUL, dict.fromkeys("MKN", 1024)), AVX2, 2), AnalyticModel(imagined_device(AVX2), 2))


def test_a_good_matmul_is_near_the_peak_and_never_past_it(ranker):
    assert 0.75 < 2 * 1024**3 / ranker.rank(GOOD).cost / 2e11 < 1


@pytest.mark.parametrize(
    "change",
    [{"0 columns": 1024}, {"0 rows": 6}, {"0 operand 1": "nowhere"}],
    ids=["one core idle", "packing is not reused", "panels crowd the cache"],
)
def test_known_mistakes_cost_more(ranker, change):
    assert ranker.rank(GOOD | change).cost > 1.1 * ranker.rank(GOOD).cost


@pytest.mark.parametrize("source", ["own", "others"])
def test_trees_learn_what_the_analytic_model_misses(ranker, source):
    rng = random.Random(1)
    designs = [ranker.rank(GOOD | {"0 unroll": None, "0 prefetch": None, "0 depth": None}, rng) for _ in range(120)]
    rows = [(r.features, r.cost * {"none": 1, "operands": 0.5}.get(r.design.choices["0 prefetch"], 2)) for r in designs]
    model = LearnedModel(rows[:80] if source == "others" else [], seed=0)
    model.fit(rows[:80] if source == "own" else [])
    unseen, costs = zip(*rows[80:], strict=True)
    analytic, learned = (
        np.abs(guess - np.log(costs)).mean() for guess in (np.array(unseen)[:, 0], model.predict(unseen)[0])
    )
    assert learned < analytic / 4
