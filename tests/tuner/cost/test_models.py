import random
from dataclasses import replace

import numpy as np
import pytest

from compiler.frontend import parse
from compiler.machine import AVX2
from tests.scheduling import MATMUL, imagined_device
from tuner.calibration import Calibration
from tuner.cost.learned import LearnedModel
from tuner.search.ranking import Ranker
from tuner.targets.cpu.cost_model import CpuCostModel
from tuner.targets.cpu.rules import CpuSpace

GOOD = {"0 tile along axis 1": "0:6x2", "0 rows": 1026, "0 columns": 128, "0 depth": 256, "0 operand 1": "block"}


@pytest.fixture(scope="module")
def ranker():
    return Ranker(CpuSpace(parse(MATMUL, dict.fromkeys("MKN", 1024)), AVX2, 2), CpuCostModel(imagined_device(AVX2), 2))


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
    predicted = np.array([row["log_cost"] for row in unseen])
    analytic, learned = (np.abs(guess - np.log(costs)).mean() for guess in (predicted, model.predict(unseen)[0]))
    assert learned < analytic / 4


def test_a_slower_cache_makes_a_design_that_leans_on_it_cost_more(ranker):
    device = replace(imagined_device(AVX2), calibration=Calibration(l2_bytes_per_cycle=8))
    slow = Ranker(CpuSpace(parse(MATMUL, dict.fromkeys("MKN", 1024)), AVX2, 2), CpuCostModel(device, 2))
    assert slow.rank(GOOD).cost > ranker.rank(GOOD).cost


def test_features_are_matched_by_name(ranker):
    features = ranker.rank(GOOD).features
    cost = 3 * np.exp(features["log_cost"])
    reordered = dict(reversed(features.items())) | {"dropped since": 1}
    renamed = {name.replace("tails", "edges"): value for name, value in features.items()}
    for others, factor in ((reordered, 3), (renamed, 1)):
        [predicted], _ = LearnedModel([(others, cost)] * 40, seed=0).predict([features])
        assert predicted == pytest.approx(features["log_cost"] + np.log(factor))
