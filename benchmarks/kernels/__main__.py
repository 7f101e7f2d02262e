"""Tune each row, then time its bundle against the libraries: `python -m benchmarks.kernels`."""

import argparse
import json
import platform
import sys
import tempfile
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import asdict
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from benchmarks.kernels.peers.roofline import PEAK_FLOPS_A_THREAD
from benchmarks.kernels.report import LIBRARIES, OURS, draw_charts, summary, table
from benchmarks.kernels.tuning import TVM_OPERATORS, tuned_bundle, tuned_tvm
from benchmarks.rows import ROWS, Row, random_rows, select
from benchmarks.turns import ATTEMPTS, BUNDLE, OPENBLAS_OVERRIDES, Contender, take_quiet_turns
from tilewright import available_cores
from tuner.targets.cpu.host import cpu_name, host_machine

_PEERS = "benchmarks.kernels.peers"

Tuned = dict[str, tuple[Path, dict[str, Any]]]  # by contender: its kernel, and the record of its tuning


def parse_options() -> tuple[argparse.Namespace, list[Row]]:
    parser = argparse.ArgumentParser("python -m benchmarks.kernels", description=__doc__)
    add = parser.add_argument
    add("--rows", nargs="+", metavar="ROW", help=f"all, starred, {', '.join(row.name for row in ROWS)}")
    add(
        "--random",
        type=int,
        default=0,
        metavar="N",
        help="N random shapes, in place of the rows unless --rows is given",
    )
    add("--seed", type=int, default=0, help="of the random shapes")
    add("--seconds", type=float, default=60, help="of tuning for each row (default 60)")
    add("--threads", type=int, default=available_cores(), help="for every contender (default: every available core)")
    add("--bundles", type=Path, metavar="DIR", help="keep tuned kernels here, and reuse those already here")
    add("--peers", nargs="*", choices=[*LIBRARIES, "tvm"], default=list(LIBRARIES), help="default: all but tvm")
    add("--rounds", type=int, default=7, help="of turns; at least 5 (default 7)")
    add("--attempts", type=int, default=ATTEMPTS, help="at timing a row undisturbed (default %(default)s)")
    add("--tvm-python", metavar="PATH", help="the interpreter that has TVM; giving it adds tvm to the peers")
    add("--tvm-trials", type=int, default=256, metavar="N", help="default 256")
    add("--out", type=Path, default=Path("build/benchmarks"), metavar="DIR", help="for results.json, table and charts")
    options = parser.parse_args()
    if options.rounds < 5:
        parser.error("--rounds must be at least 5")
    options.peers = list(dict.fromkeys(options.peers + ["tvm"] * bool(options.tvm_python)))
    options.tvm_python = options.tvm_python or sys.executable
    try:
        rows = select(options.rows or ([] if options.random else ["all"]))
    except ValueError as error:
        parser.error(str(error))
    return options, rows + random_rows(options.random, options.seed)


def tune(row: Row, options: argparse.Namespace, folder: Path) -> Tuned:
    """A tuner that fails leaves a gap in the table, and the other rows go on."""
    tuners: dict[str, Callable[[], tuple[Path, dict[str, Any]]]] = {
        OURS: lambda: tuned_bundle(row, options.seconds, options.threads, folder)
    }
    if "tvm" in options.peers and row.operator in TVM_OPERATORS:
        tuners["tvm"] = lambda: tuned_tvm(row, options.tvm_trials, options.threads, folder, options.tvm_python)
    tuned = {}
    for name, tuner in tuners.items():
        print(f"tuning {row.title} with {name}", file=sys.stderr)
        try:
            tuned[name] = tuner()
        except RuntimeError as error:
            print(error, file=sys.stderr)
    return tuned


def measure(row: Row, tuned: Tuned, contenders: dict[str, Contender], options: argparse.Namespace) -> dict[str, Any]:
    case, peak_flops = row.case(), PEAK_FLOPS_A_THREAD * options.threads
    unit, amount = ("bytes", row.bytes) if row.memory_bound else ("flops", peak_flops)
    entries: dict[str, tuple[Any, ...]] = {name: (case, kernel) for name, (kernel, _) in tuned.items()}
    entries |= {name: (case,) for name in options.peers if name in LIBRARIES} | {"roofline": (None, unit, amount)}
    entered, roofline = {name: contenders[name] for name in entries}, contenders["roofline"]
    for name, arguments in entries.items():
        entered[name].enter(*arguments)
    if not roofline.way:
        raise RuntimeError(f"could not measure the machine's limits: {roofline.faults}")
    timings = take_quiet_turns(entered, [[OURS], LIBRARIES, ["tvm"]], options.rounds, attempts=options.attempts) or {}
    limit = timings.pop("roofline", None)
    return {
        "name": row.name,
        "title": row.title,
        "operator": row.operator,
        "params": row.params,
        "flops": row.flops,
        "bytes": row.bytes,
        "busy": limit is None,
        "limit": limit and {"unit": unit, "rate": amount / limit.seconds, "spread": limit.spread, "way": roofline.way},
        "timings": {name: {**asdict(timing), "way": entered[name].way} for name, timing in timings.items()},
        "ways": {name: contender.auditioned for name, contender in entered.items()},
        "faults": {name: contender.faults for name, contender in entered.items()},
        "tuning": {name: record for name, (_, record) in tuned.items()},
    }


def main() -> int:
    options, rows = parse_options()
    options.out.mkdir(parents=True, exist_ok=True)
    with ExitStack() as stack:
        folder = (options.bundles or Path(stack.enter_context(tempfile.TemporaryDirectory()))).absolute()
        folder.mkdir(parents=True, exist_ok=True)
        modules = {OURS: BUNDLE} | {name: f"{_PEERS}.{name}" for name in (*options.peers, "roofline")}
        interpreters = {"tvm": options.tvm_python}
        contenders = {
            name: stack.enter_context(
                Contender(module, options.threads, interpreters.get(name, sys.executable), OPENBLAS_OVERRIDES)
            )
            for name, module in modules.items()
        }
        try:
            versions = {name: contenders[name].version() for name in (OURS, *options.peers)}
        except RuntimeError as error:
            sys.exit(f"{error}. Install the peers with `pip install '.[bench]'`, or leave that one out of --peers.")
        results: dict[str, Any] = {
            "command": " ".join(["python -m benchmarks.kernels", *sys.argv[1:]]),
            "date": datetime.now(UTC).isoformat(timespec="seconds"),
            "cpu": cpu_name(),
            "features": host_machine().features,
            "system": platform.platform(),
            "threads": options.threads,
            "versions": versions,
            "rows": [],
        }
        for row, tuned in [(row, tune(row, options, folder)) for row in rows]:
            print(f"timing {row.title}", file=sys.stderr)
            results["rows"].append(measure(row, tuned, contenders, options))
            results["summary"] = summary(results["rows"])
            (options.out / "results.json").write_text(json.dumps(results, indent=1))
    print(table(results))
    (options.out / "results.md").write_text(table(results) + "\n", encoding="utf-8")
    draw_charts(results, options.out)
    return 0 if all(OURS in row["timings"] for row in results["rows"]) else 1


if __name__ == "__main__":
    sys.exit(main())
