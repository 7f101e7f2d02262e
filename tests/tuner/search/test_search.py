"""The search's logic, with made-up costs. tests/tuner/cost/test_measured.py holds the model to real ones."""

import json
import zlib

from compiler.frontend import parse
from compiler.machine import AVX2
from tests.scheduling import MATMUL, definition, imagined_device, tiled_matmul
from tuner.records import Cost, Trial, TrialState
from tuner.search import Guidance, Search
from tuner.targets.cpu.cost_model import CpuCostModel
from tuner.targets.cpu.rules import CpuSpace

PROGRAM = parse(MATMUL, dict.fromkeys("MKN", 512))


def new_search(program=PROGRAM, **options):
    return Search(CpuSpace(program, AVX2, 2), CpuCostModel(imagined_device(AVX2), 2), **options)


def made_up(proposal):
    """The analytic time, with a little noise and two effects that the model knows nothing of."""
    noise = 1 + zlib.crc32(json.dumps(proposal.schedule).encode()) % 100 / 10_000
    hidden = (0.7 if proposal.choices["0 prefetch"] == "both" else 1) * (
        0.8 if proposal.choices.get("0 unroll") == 1 else 1
    )
    return Cost(2.718281828 ** proposal.features["log_cost"] * noise * hidden)


def explore(search, trials):
    seen = []
    while len(seen) < trials and (proposals := search.ask(4)):
        for proposal in proposals:
            search.tell(proposal, made_up(proposal))
        seen += proposals
    return seen


def test_the_same_seed_makes_the_same_choices_and_never_the_same_twice():
    first, again, other = ([json.dumps(p.schedule) for p in explore(new_search(seed=s), 24)] for s in (3, 3, 4))
    assert first == again != other and len(set(first)) == 24


def test_measurements_lead_to_what_the_analytic_model_cannot_see():
    best = {
        guidance: min(made_up(p).value for p in explore(new_search(guidance=guidance), 48)) for guidance in Guidance
    }
    assert best[Guidance.full] < min(best[Guidance.random], best[Guidance.analytic])


def test_what_won_on_a_similar_shape_is_tried_at_once():
    winner = min(explore(new_search(), 48), key=lambda proposal: made_up(proposal).value)
    seed = Trial(
        winner.schedule, "", TrialState.succeeded, made_up(winner), None, None, winner.choices, winner.features
    )
    search = new_search(parse(MATMUL, dict.fromkeys("MKN", 600)), seeds=[seed])
    hints = [(p.choices["0 prefetch"], p.choices["0 unroll"]) for p in search.ask(2)]
    assert hints[0] != hints[1] == (winner.choices["0 prefetch"], winner.choices["0 unroll"])


def test_a_trial_with_unnamed_features_is_not_learned_from_but_still_counts_as_measured():
    [first] = new_search().ask(1)
    old = Trial(first.schedule, "", TrialState.succeeded, Cost(1.0), None, None, first.choices, [0.5] * 48)
    search = new_search(training=[old] * 40)
    assert search.ask(1)[0].predicted == first.predicted
    assert next(search.first_choices()).predicted == next(new_search().first_choices()).predicted
    search = new_search()
    search.tell(old, old.cost)
    assert first.schedule not in [proposal.schedule for proposal in search.ask(4)]


def test_a_small_space_runs_out():
    search = new_search(parse(definition("X: f32[20]", "Y[i:20] = -X[i]"), {}))
    assert 0 < len(search.ask(50)) < 50 and search.ask(50) == []


def test_it_converges_when_nothing_gains():
    search = new_search()
    [proposal] = search.ask(1)
    for _ in range(400):
        search.tell(proposal, Cost(1.0))
    assert not search.has_converged  # however large, one batch is too little
    for _ in range(8):
        search.ask(1)
    assert search.has_converged
    search.tell(proposal, Cost(0.9))
    assert not search.has_converged


def test_a_users_schedule_comes_first_and_then_its_neighbours():
    search = new_search(start=tiled_matmul())
    start, _ = search.ask(2)
    search.tell(start, Cost(1e-9))
    neighbour, _ = search.ask(2)
    assert start.schedule == tiled_matmul()
    assert sum(step not in neighbour.schedule for step in start.schedule) == 1
