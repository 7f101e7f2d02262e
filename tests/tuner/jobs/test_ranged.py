"""The search over a range: its cells, its choice of cases, and whole jobs on the real bench."""

from dataclasses import replace
from itertools import product

import numpy as np
import pytest

import compiler
import tilewright
from compiler.library import operators
from compiler.schedule.cases import cases_of
from tests.scheduling import step
from tests.tuner.jobs.test_kernel import Log
from tilewright.bundle import Bundle
from tuner.cells import cells_of, holds, likely_sizes
from tuner.jobs.kernel import kernel_key, run_job
from tuner.jobs.rebuild import rebuild
from tuner.measure.telling_sizes import telling_sizes
from tuner.records import Built, Candidate, Cost, History, KernelTask, Plan, TrialState
from tuner.search.crossings import Contender, best_cases
from tuner.search.shared_packing import SharedPacking
from tuner.targets.cpu.bench import CpuBench
from tuner.targets.cpu.rules import CpuSpace

ROWS = {"min": 1, "max": 200}
DENSE = KernelTask(operators()["dense"].source, {"M": ROWS, "K": 24, "N": 96}, threads=2)
WHOLE = {"M": (1, 200)}
CELLS = cells_of(WHOLE, likely_sizes(WHOLE, DENSE.params))
SCALE = KernelTask("def scale(X: f32[M]):\n    Y[i:M] = X[i] * 2\n    return Y", {"M": ROWS})
TWO_CASES = [
    {"op": "when", "sizes": {"M": [1, 77]}},
    {"op": "when", "sizes": {}},
    step("split", "Y", loop="i", factor=6),
    step("unroll", "Y", loop="i.i"),
]


@pytest.fixture(scope="module")
def bench():
    with CpuBench() as running:
        yield running


def contender(cost, high=200, packing="", packed_bytes=0):
    curve = tuple((cell.probe.sizes, cost(cell.probe.sizes["M"])) for cell in CELLS if cell.probe.sizes["M"] <= high)
    return Contender(Built([], Cost(1, curve=curve), b""), {"M": (1, high)}, packing, packed_bytes)


def chosen(cases, rows):
    return next(each for box, each in cases.parts if holds(box, {"M": rows}))


def test_cells_fill_their_ranges_and_typical_values_take_most_of_the_weight():
    params = {"B": {"min": 0, "max": 8}, "L": {"min": 1, "max": 90, "typical": [64]}}
    cells = cells_of(whole := {"B": (0, 8), "L": (1, 90)}, likely_sizes(whole, params))
    for b, length in product(range(9), range(1, 91)):
        assert sum(holds(cell.box, {"B": b, "L": length}) for cell in cells) == 1
    assert sum(cell.probe.weight for cell in cells) == pytest.approx(1)
    assert sum(cell.probe.weight for cell in cells if cell.probe.sizes["L"] == 64) > 0.7


def test_cases_change_where_the_measured_costs_cross():
    large, small, close = contender(lambda m: 20 + m), contender(lambda m: 3 * m, 60), contender(lambda m: 19.9 + m, 60)
    cases = best_cases([large, small, close], CELLS)
    assert [chosen(cases, rows) for rows in (1, 5, 30, 200)] == [small, small, large, large]
    assert len(cases.parts) == 2, "a gain within the noise gets no case"
    assert [each for _, each in best_cases([large, small], CELLS, most=1).parts] == [large]
    assert best_cases([small], CELLS) is None


def test_a_case_packs_its_own_weights_only_for_a_large_gain_and_a_small_copy():
    def count(factor, size, packing="other"):
        small = contender(lambda m: factor * (20 + m), 13, packing, size)
        return len(best_cases([contender(lambda m: 20 + m, 200, "first", size), small], CELLS).parts)

    assert [count(0.9, 1 << 30, "first"), count(0.9, 100), count(0.5, 100), count(0.5, 1 << 30)] == [2, 1, 2, 1]


def test_two_tiles_share_one_packed_copy(bench):
    def packing(width):
        return [step("cache_read", "Z", tensor="W", layout=f"lambda k, j: (j // {width}, k, j % {width})")]

    def packed_bytes(small):
        steps = [{"op": "when", "sizes": {"M": [1, 4]}}, *small, {"op": "when", "sizes": {}}, *packing(48)]
        return compiler.generate(DENSE.program(), steps, bench.device.machine, 1).manifest["packed_bytes"]

    shared = SharedPacking(DENSE.program(), packing(48)).applied_to(packing(32))
    assert (packed_bytes(shared), packed_bytes(packing(32))) == (24 * 96 * 4, 2 * 24 * 96 * 4)


def test_the_check_has_the_ends_the_boundaries_and_every_partial_tile():
    rows = [sizes["M"] for sizes in telling_sizes(SCALE.program(), TWO_CASES)]
    assert rows[:2] == [200, 1] and {77, 78} <= set(rows) and len(rows) < 20
    assert {m % 6 for m in rows if m > 77} == set(range(6))


@pytest.mark.parametrize(
    ("fault", "state", "message"),
    [
        ("0", TrialState.succeeded, None),
        ("m == 200 ? y[199] = 0 : 0", TrialState.wrong, "at M=200, Y[199]"),
        ("m == 1 ? y[0] = 0 : 0", TrialState.wrong, "at M=1, Y[0]"),
        ("m == 78 ? y[5] = 0 : 0", TrialState.wrong, "at M=78, Y[5]"),
        ("m > 77 && m % 6 == 3 ? y[m - 1] = 0 : 0", TrialState.wrong, "expected"),
        ("m > 77 && m % 6 == 5 ? *(volatile float *)&x[m] : 0", TrialState.crashed, "outside its buffers"),
    ],
)
def test_a_fault_at_only_some_sizes_is_caught(bench, fault, state, message):
    code = compiler.generate(SCALE.program(), TWO_CASES, bench.device.machine, 1)
    planted = f"float *x = args[0], *y = args[1]; i64 m = sizes[0]; (void)({fault}); }}"
    source = code.source.rstrip().removesuffix("}") + planted
    [(_, result)] = bench.measure(SCALE, [Candidate(TWO_CASES, replace(code, source=source))], None, lambda: False)
    assert result.state is state and (message or "") in (result.error or "")


def test_a_job_searches_each_region_and_gives_one_kernel_for_all_sizes(bench):
    outcome = run_job(DENSE, Plan(trials=8, seconds=None), bench, History(), log := Log())
    assert [trial.error for trial in log.trials] == [None] * 8 and outcome.stopped == "trials"
    assert log.trials[0].box is None and len({str(trial.box) for trial in log.trials[1:]}) == 3
    assert [sizes for sizes, _ in outcome.best.cost.curve] == [cell.probe.sizes for cell in CELLS]

    bundle, rng = Bundle.read(outcome.best.bundle), np.random.default_rng(0)
    x, w, bias = (rng.integers(-9, 9, shape).astype("f4") for shape in ((200, 24), (24, 96), 96))
    for each in bundle, rebuild(bundle.renamed(["X", "W", "bias"], ["rows"]), bench, threads=1):
        kernel = tilewright.load(each).bind(W=w, bias=bias)
        for rows in range(1, 201):
            np.testing.assert_array_equal(kernel(x[:rows]), x[:rows] @ w + bias, strict=True)
    assert kernel.sizes == {"rows": range(1, 201)}

    resumed = run_job(DENSE, Plan(trials=10, seconds=None), bench, History(log.trials), more := Log())
    assert resumed.best and len(more.trials) == 2
    assert {trial.source_digest for trial in more.trials}.isdisjoint(trial.source_digest for trial in log.trials)

    again = run_job(
        DENSE, Plan(trials=1, seconds=None), bench, History(earlier=log.trials, incumbent=outcome.best), Log()
    )
    assert again.best and not again.error


def test_cases_that_fail_the_full_check_are_never_offered(bench, monkeypatch):
    def measure(task, candidates, *rest):
        def spoiled(candidate):
            has_cases = len(cases_of(DENSE.program(), candidate.schedule)) > 1
            source = candidate.code.source.rstrip().removesuffix("}") + "((float *)args[3])[0] += 1; }"
            return replace(candidate, code=replace(candidate.code, source=source)) if has_cases else candidate

        return CpuBench.measure(bench, task, map(spoiled, candidates), *rest)

    def with_two_cases(contenders, cells, most):
        found = best_cases(contenders, cells, 1)
        return found and (
            replace(found, parts=[({"M": (1, 9)}, found.parts[0][1]), *found.parts]) if most > 1 else found
        )

    monkeypatch.setattr(bench, "measure", measure)
    monkeypatch.setattr("tuner.jobs.ranged.best_cases", with_two_cases)  # whatever the timings
    monkeypatch.setattr("tuner.jobs.ranged._WORTH_BUILDING", -1e9)
    outcome = run_job(DENSE, Plan(trials=2, seconds=None), bench, History(), log := Log())
    assert len(cases_of(DENSE.program(), outcome.best.schedule)) == 1
    assert [trial.state for trial in log.trials[2:]] == [TrialState.wrong]


def test_a_window_that_varies_is_offered_no_rewrite(bench):
    def rewrites(window):
        conv = operators()["conv2d"]
        program = KernelTask(conv.source, conv.defaults | {"H": {"min": 8, "max": 28}, "R": window}).program()
        return [key for key in CpuSpace(program, bench.device.machine, 2).design({}).choices if "rewrite" in key]

    assert rewrites(3) and not rewrites({"min": 1, "max": 3})


def test_typical_values_are_part_of_the_key(bench):
    weighted = replace(DENSE, params=DENSE.params | {"M": ROWS | {"typical": [8]}})
    assert kernel_key(weighted, bench.device) != kernel_key(DENSE, bench.device)
