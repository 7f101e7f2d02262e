"""How well the cost model ranks random candidates: `python -m benchmarks.search.correlation`.

Each candidate is timed twice: once as a search times it, and once in rounds beside the others. The second time is what
the model is held against. How well the two agree shows how much of the model's error is the timer's.
"""

import argparse
import json
import tempfile
from collections.abc import Mapping
from dataclasses import asdict
from pathlib import Path
from random import Random
from statistics import median
from typing import Any

import numpy as np
from scipy.stats import spearmanr

import compiler
from benchmarks.rows import ROWS
from compiler.errors import ScheduleError
from compiler.library import operators
from tuner.cost.learned import LearnedModel
from tuner.records import Candidate, Device, KernelTask
from tuner.search.ranking import Ranked, Ranker
from tuner.targets.cpu.bench import CpuBench
from tuner.targets.table import space_and_model

# The model's constants were chosen with the benchmark's rows in view, and with none of these.
UNSEEN: dict[str, dict[str, int | float]] = {
    "conv1d": {},
    "conv3d": {},
    "conv2d_grouped": {},
    "conv2d_dilated": {},
    "max_pool2d": {"H": 112, "W": 112, "C": 64},
    "blur": {"H": 1024, "W": 1024, "R": 5},
    "rms_norm": {"M": 2048, "N": 512},
    "batch_matmul": {"B": 16, "M": 96, "K": 160, "N": 200},
    "quantised_dense": {"M": 96, "K": 512, "N": 384},
    "argmax": {"M": 1024, "N": 1000},
}
_SECONDS_A_CANDIDATE = 0.12  # in the rounds
_GOOD = 1.3  # times the best candidate's cost

Record = dict[str, Any]  # an operator, its parameters, and trials that each have choices and two times


def ranker_for(record: Record, device: Device) -> tuple[KernelTask, Ranker, Any]:
    task = KernelTask(operators()[record["operator"]].source, record["params"], threads=device.cores)
    space, model = space_and_model(task.program(), task, device)
    return task, Ranker(space, model), space


def measured(operator: str, params: Mapping[str, int | float], count: int, bench: CpuBench) -> Record:
    record: Record = {"operator": operator, "params": {**operators()[operator].defaults, **params}}
    (task, ranker, space), rng = ranker_for(record, bench.device), Random(0)
    drawn: dict[str, tuple[Ranked, Candidate]] = {}
    for ranked in (ranker.rank({}, rng) for _ in range(4 * count) if len(drawn) < count):
        try:
            steps = space.schedule(ranked.design)
            code = compiler.generate(task.program(), steps, bench.device.machine, task.threads)
        except ScheduleError:
            continue
        drawn[code.source] = ranked, Candidate(steps, code)
    designs, candidates = zip(*drawn.values(), strict=True)
    results = bench.measure(task, candidates, None, lambda: False)
    first = [(designs[n], result.cost, result.bundle) for n, result in results if result.cost and result.bundle]
    again = bench.compare(task, [bundle for *_, bundle in first], _SECONDS_A_CANDIDATE * len(first), lambda: False)
    record["trials"] = [
        {"choices": ranked.design.choices, "seconds": [float(f"{each.value:.4g}") for each in (cost, later)]}
        for (ranked, cost, _), later in zip(first, again, strict=True)
        if later
    ]
    return record


def correlations(records: list[Record], device: Device) -> list[dict[str, float]]:
    """For each record. Its trees are fitted only on the trials of other operators."""
    ranked = [list(map(ranker_for(r, device)[1].rank, (trial["choices"] for trial in r["trials"]))) for r in records]
    times = [np.array([trial["seconds"] for trial in record["trials"]]).T for record in records]
    found = []
    for record, own, (first, later) in zip(records, ranked, times, strict=True):
        others = (n for n, other in enumerate(records) if other["operator"] != record["operator"])
        rows = [(each.features, cost) for n in others for each, cost in zip(ranked[n], times[n][0], strict=True)]
        guesses = {
            "analytic": np.array([each.cost for each in own]),
            "with trees": LearnedModel(rows, 0).predict([each.features for each in own])[0],
            "timer": first,
        }
        good = later <= _GOOD * later.min()
        figures = {name: spearmanr(guess, later).statistic for name, guess in guesses.items()}
        for name in ("analytic", "timer") if good.sum() >= 6 else ():
            figures[f"{name}, good ones"] = spearmanr(guesses[name][good], later[good]).statistic
        found.append(figures)
    return found


def stored(path: Path) -> tuple[Device, list[Record]]:
    fields, *records = map(json.loads, path.read_text().splitlines())
    return Device.from_json(fields), records


def table(records: list[Record], found: list[dict[str, float]]) -> str:
    columns = list(max(found, key=len))
    lines = [["", *columns], ["---", *["---:"] * len(columns)]]
    for record, figures in zip(records, found, strict=True):
        lines.append([record["operator"], *(f"{figures[c]:.2f}" if c in figures else "" for c in columns)])
    for title, is_unseen in (("Median, benchmark's rows", False), ("Median, unseen", True)):
        own = [f for r, f in zip(records, found, strict=True) if (r["operator"] in UNSEEN) == is_unseen]
        lines.append([title, *(f"{median([f[c] for f in own if c in f] or [np.nan]):.2f}" for c in columns)])
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.search.correlation", description=__doc__)
    parser.add_argument("--candidates", type=int, default=30, help="for each operator")
    parser.add_argument("--save", type=Path, help="write the trials to this file")
    parser.add_argument("--load", type=Path, help="take the trials from such a file, and measure nothing")
    options = parser.parse_args()
    if options.load:
        device, records = stored(options.load)
    else:
        subjects = [*((row.operator, row.params) for row in ROWS if row.starred), *UNSEEN.items()]
        with tempfile.TemporaryDirectory() as home, CpuBench(folder=Path(home)) as bench:
            device, records = bench.device, [measured(*each, options.candidates, bench) for each in subjects]
    if options.save:
        options.save.write_text("".join(f"{json.dumps(line)}\n" for line in (asdict(device), *records)))
    print(f"{device.name}\n\n{table(records, correlations(records, device))}")


if __name__ == "__main__":
    main()
