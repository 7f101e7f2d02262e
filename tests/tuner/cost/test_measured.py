"""The cost model against trials that were really timed, on a Zen 3. Nothing is timed here.

`python -m benchmarks.search.correlation --save tests/tuner/cost/measured.jsonl` takes them again. That is needed once
the search offers other choices.
"""

from pathlib import Path
from statistics import median

from benchmarks.search.correlation import UNSEEN, correlations, ranker_for, stored

DEVICE, RECORDS = stored(Path(__file__).with_name("measured.jsonl"))


def test_the_trials_are_still_designs_of_the_search():
    for record in RECORDS:
        ranker = ranker_for(record, DEVICE)[1]
        assert all(ranker.rank(trial["choices"]).design.choices == trial["choices"] for trial in record["trials"])


def test_the_model_ranks_operators_that_it_was_not_fitted_on():
    found = zip(RECORDS, correlations(RECORDS, DEVICE), strict=True)
    unseen = [figures for record, figures in found if record["operator"] in UNSEEN]
    assert len(unseen) == len(UNSEEN)
    for model in ("analytic", "with trees"):
        assert median(figures[model] for figures in unseen) > 0.77
