"""Tune real models from an empty database, and time them beside other runtimes: `python -m benchmarks.models`."""

import argparse
import json
import sys
from contextlib import ExitStack
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import numpy as np

import tilewright
from benchmarks.case import Case
from benchmarks.kernels.peers import roofline
from benchmarks.kernels.tuning import tuned_by_command
from benchmarks.models.answers import case_of, errors
from benchmarks.models.peers import Entry
from benchmarks.models.report import PEERS, table
from benchmarks.models.zoo import MODELS, files_of
from benchmarks.turns import ATTEMPTS, OPENBLAS_OVERRIDES, Contender, take_quiet_turns
from tuner.targets.cpu.host import cpu_name

_TURN_SECONDS = 0.15
_COPIED_BYTES = 256 << 20  # more than any cache holds


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser("python -m benchmarks.models", description=__doc__)
    add = parser.add_argument
    add("--models", nargs="+", choices=MODELS, default=list(MODELS))
    add("--seconds", type=float, default=60, help="of tuning, beside `--trials 0`; 0 leaves that row out")
    add("--peers", nargs="+", choices=PEERS, default=list(PEERS))
    add("--threads", type=int, default=tilewright.available_cores())
    add("--rounds", type=int, default=15, help="of turns; at least 5 (default 15)")
    add("--attempts", type=int, default=ATTEMPTS, help="at timing a model undisturbed (default %(default)s)")
    add("--out", type=Path, default=Path("build/models"), help="for the results; bundles that are here are reused")
    options = parser.parse_args()
    if options.rounds < 5:
        parser.error("--rounds must be at least 5")
    options.out = options.out.absolute()
    return options


def tune(name: str, path: Path, options: argparse.Namespace) -> dict[str, tuple[Path, dict[str, Any]]]:
    """By budget: the bundle, and the record of its tuning."""
    budgets, tuned = {"`--trials 0`": ["--trials", "0"]}, {}
    if options.seconds:
        budgets[f"{options.seconds:g} s"] = ["--seconds", f"{options.seconds:g}"]
    for label, budget in budgets.items():
        print(f"tuning {MODELS[name].title}, {label}", file=sys.stderr)
        stem = options.out / f"{name}-{options.threads}t{''.join(budget)[1:]}"
        tuned[label] = tuned_by_command(str(path), MODELS[name].params, budget, options.threads, stem)
    return tuned


def measure(name: str, options: argparse.Namespace) -> dict[str, Any]:
    subject, (path, original) = MODELS[name], files_of(name, options.out)
    peers = [peer for peer in options.peers if subject.module or peer != "torch"]
    inputs, tuned = subject.inputs(np.random.default_rng(0)), tune(name, path, options)
    case = case_of(name, subject.params, inputs, path, original)
    entry = Entry(path, list(inputs), subject.is_transformer)
    limits = {"flops": roofline.PEAK_FLOPS_A_THREAD * options.threads, "bytes": _COPIED_BYTES}
    entries: dict[str, tuple[Any, ...]] = {
        **{peer: (f"{__package__}.peers.{peer}", case, entry) for peer in peers},
        **{label: (f"{__package__}.peers.bundle", case, replace(entry, file=tuned[label][0])) for label in tuned},
        **{unit: (roofline.__name__, None, unit, amount) for unit, amount in limits.items()},
    }
    print(f"timing {subject.title}", file=sys.stderr)
    with ExitStack() as stack:
        contenders = {
            who: stack.enter_context(Contender(module, options.threads, unset=OPENBLAS_OVERRIDES))
            for who, (module, *_) in entries.items()
        }
        try:
            versions = {who: contender.version() for who, contender in contenders.items()}
        except RuntimeError as error:
            sys.exit(f"{error}. Install the peers with `pip install '.[bench]'`, or leave that one out of --peers.")
        for who, (_, *arguments) in entries.items():
            contenders[who].enter(*arguments)
        sides = [peers, *([label] for label in tuned)]
        timings = take_quiet_turns(contenders, sides, options.rounds, _TURN_SECONDS, options.attempts) or {}
    return {
        "title": subject.title,
        "busy": not timings,
        "versions": {peer: versions.get(peer) for peer in options.peers},
        "timings": {who: asdict(timing) | {"way": contenders[who].way} for who, timing in timings.items()},
        "limits": {unit: amount / timings[unit].seconds for unit, amount in limits.items() if timings},
        "ways": {who: contender.auditioned for who, contender in contenders.items()},
        "faults": {who: contender.faults for who, contender in contenders.items()},
        "tuning": {
            label: record
            | {"difference": _difference(bundle, case), "errors": original and errors(case, inputs, path, bundle)}
            for label, (bundle, record) in tuned.items()
        },
    }


def _difference(bundle: Path, case: Case) -> float:
    [output] = tilewright.load(bundle)(*case.inputs).values()
    return float(np.abs(output - case.expected).max())


def main() -> int:
    options = parse_options()
    options.out.mkdir(parents=True, exist_ok=True)
    command = " ".join(["python -m benchmarks.models", *sys.argv[1:]])
    results: dict[str, Any] = {"command": command, "cpu": cpu_name(), "threads": options.threads, "models": []}
    for name in options.models:
        results["models"].append(measure(name, options))
        (options.out / "results.json").write_text(json.dumps(results, indent=1))
        (options.out / "results.md").write_text(table(results) + "\n", encoding="utf-8")
    print(table(results))
    return 0 if all(label in model["timings"] for model in results["models"] for label in model["tuning"]) else 1


if __name__ == "__main__":
    sys.exit(main())
