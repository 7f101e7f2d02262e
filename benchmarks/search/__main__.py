"""How fast a kernel the search finds, against the best of a long search: `python -m benchmarks.search`."""

import argparse
import json
import statistics
import sys
import tempfile
from pathlib import Path
from typing import Any

from scipy.stats import spearmanr

from benchmarks.rows import Row, select
from benchmarks.search.correlation import UNSEEN
from benchmarks.search.runs import Run, from_nothing, on_a_server, ranked_a_second, resident_megabytes, task_of
from benchmarks.turns import BUNDLE, Contender, take_turns
from compiler.library import operators
from tuner.cost.learned import LearnedModel
from tuner.cost.model import LOG_COST
from tuner.records import Plan
from tuner.search import Guidance
from tuner.targets.cpu.bench import CpuBench

_BUDGETS = (10, 30)
_SECONDS_A_KERNEL = 0.3  # in the closing comparison


def named(name: str) -> list[Row]:
    return [Row(name, name, name, operators()[name].defaults | UNSEEN[name])] if name in UNSEEN else select([name])


def study(row: Row, runs: dict[str, Run], bench: CpuBench, options: argparse.Namespace) -> dict[str, Any]:
    """Add the row's searches to `runs`, and then time all of their kernels in turns."""
    for guidance in Guidance:
        for seed in range(options.seeds):
            runs[f"{guidance} {seed}"] = from_nothing(row, Plan(options.trials, None, seed), bench, guidance)
    runs["long"] = from_nothing(row, Plan(None, options.long, seed=100), bench)
    for seconds in _BUDGETS:
        runs[f"{seconds} s"] = last = from_nothing(row, Plan(None, seconds, seed=seconds), bench)
    with Contender(BUNDLE, bench.device.cores) as fresh:
        fresh.enter(row.case(), last.bundle)
        shown = take_turns({"fresh": fresh})["fresh"].seconds
    bundles = [run.bundle for run in runs.values()]
    costs = bench.compare(task_of(row, bench.device), bundles, _SECONDS_A_KERNEL * len(bundles), lambda: False)
    times = {name: cost.value for name, cost in zip(runs, costs, strict=True) if cost}
    shares = {name: times["long"] / seconds for name, seconds in times.items()}
    for guidance in Guidance:
        shares[guidance] = statistics.geometric_mean(shares.pop(f"{guidance} {n}") for n in range(options.seeds))
    return {
        "long search, ms": times["long"] * 1e3,
        "long search, seconds": runs["long"].seconds,
        "long search, trials": len(runs["long"].trials),
        **{f"{name}, %": 100 * share for name, share in shares.items() if name != "long"},
        "trials 0, seconds": runs["trials 0"].seconds,
        "trials a second": len(last.trials) / last.seconds,
        "ranked a second": ranked_a_second(row, bench.device),
        "reported over fresh": last.reported / shown,
    }


def correlations(row: Row, samples: dict[str, list[tuple[list[float], float]]], rows: list[Row]) -> dict[str, float]:
    """Spearman's, on all of the row's trials, for trees that were fitted only on other operators."""
    others = [sample for other in rows if other.operator != row.operator for sample in samples[other.name]]
    features, costs = zip(*samples[row.name], strict=True)
    return {
        "rank correlation, analytic": spearmanr([row[LOG_COST] for row in features], costs).statistic,
        "rank correlation, with trees": spearmanr(LearnedModel(others, 0).predict(features)[0], costs).statistic,
    }


def table(results: dict[str, dict[str, float]]) -> str:
    lines = [["", *results, "Geometric mean"], ["---", *["---:"] * (len(results) + 1)]]
    for measure in next(iter(results.values())):
        values = [figures[measure] for figures in results.values()]
        mean = [statistics.geometric_mean(values)] if min(values) > 0 else []
        lines.append([measure, *(f"{value:.0f}" if value >= 20 else f"{value:.3g}" for value in values + mean)])
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.search", description=__doc__)
    parser.add_argument("--rows", nargs="+", default=["starred"], help=f"the benchmark's, or {', '.join(UNSEEN)}")
    parser.add_argument(
        "--long", type=float, default=180, help="seconds for the search that the others are held against"
    )
    parser.add_argument("--trials", type=int, default=20, help="for each search in the comparison of guidance")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--out", type=Path, default=Path("build/benchmarks"))
    options = parser.parse_args()
    options.out.mkdir(parents=True, exist_ok=True)
    rows = [row for name in options.rows for row in named(name)]
    results, samples, memory, trials = {}, {}, {}, 0
    with tempfile.TemporaryDirectory() as home, CpuBench(folder=Path(home)) as bench:
        guesses, transfers = on_a_server(rows, Path(home))
        for row in rows:
            runs = {"trials 0": guesses[row.name], "10 trials after similar shapes": transfers[row.name]}
            results[row.title] = study(row, runs, bench, options)
            distinct = {trial.source_digest: trial for run in runs.values() for trial in run.trials}
            samples[row.name] = [(trial.features, trial.cost.value) for trial in distinct.values() if trial.cost]
            trials += sum(len(run.trials) for run in runs.values())
            memory[trials] = round(resident_megabytes())
            print(row.title, json.dumps(results[row.title]), file=sys.stderr, flush=True)
    for row in rows:
        results[row.title] |= correlations(row, samples, rows)
    report = f"{table(results)}\n\n{bench.device.name}. Megabytes resident, by trials so far: {memory}\n"
    (options.out / "search.md").write_text(report, encoding="utf-8")
    print(report)


if __name__ == "__main__":
    main()
