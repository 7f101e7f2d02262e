"""Tune once for a range, and time random sizes in it beside the best for each size: `python -m benchmarks.sizes`."""

import argparse
import json
import sys
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

import tilewright
from benchmarks.case import Case
from benchmarks.kernels.tuning import tuned_bundle, tuned_by_command
from benchmarks.models.answers import case_of, errors
from benchmarks.models.peers import Entry
from benchmarks.rows import Row
from benchmarks.sizes.report import OURS, chart, table
from benchmarks.sizes.subjects import POINTS, SUBJECTS, Ranged
from benchmarks.turns import BUNDLE, OPENBLAS_OVERRIDES, Contender, take_quiet_turns, take_turns
from compiler.frontend import parse, work
from compiler.network import Network
from tuner.targets.cpu.host import cpu_name

_MODEL_PEERS = "onnxruntime", "openvino"

Entries = dict[str, tuple[Any, ...]]  # for each contender: its module, and then what it is given besides the case
Point = tuple[dict[str, Any], Case, Entries]  # the start of its record, and what to time


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser("python -m benchmarks.sizes", description=__doc__)
    add = parser.add_argument
    add("--subjects", nargs="+", choices=SUBJECTS, default=list(SUBJECTS))
    add("--seconds", type=float, help="of tuning for a range (default: 60 for a kernel, 120 for the model)")
    add("--fixed-seconds", type=float, default=60, help="of tuning for each single size (default 60)")
    add("--points", type=int, default=POINTS, help="how many sizes to draw (default %(default)s)")
    add("--threads", type=int, default=tilewright.available_cores())
    add("--rounds", type=int, default=9, help="of turns; at least 5 (default 9)")
    add("--attempts", type=int, default=3, help="at timing a size undisturbed (default 3)")
    add("--out", type=Path, default=Path("build/sizes"), help="for the results; bundles that are here are reused")
    options = parser.parse_args()
    if options.rounds < 5:
        parser.error("--rounds must be at least 5")
    options.out = options.out.absolute()
    return options


def kernel_points(name: str, subject: Ranged, bundle: Path, options: argparse.Namespace) -> Iterator[Point]:
    assert subject.operator
    for sizes in subject.points(options.points):
        row = Row(name, subject.title, subject.operator, {**subject.fixed, **sizes})
        fixed, _ = tuned_bundle(row, options.fixed_seconds, options.threads, options.out)
        yield {"sizes": sizes, "flops": row.flops}, row.case(), {OURS: (BUNDLE, bundle), "fixed": (BUNDLE, fixed)}


def model_points(
    onnx: Path, original: Path | None, subject: Ranged, bundle: Path, options: argparse.Namespace
) -> Iterator[Point]:
    network = Network.of(tilewright.load(bundle).manifest)
    definitions = list(network.definitions.values())
    for sizes in subject.points(options.points):
        ids = np.random.default_rng(0).integers(1000, 30_000, tuple(sizes.values()))
        inputs = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}
        case = case_of(subject.title, sizes, inputs, onnx, original)
        entry = Entry(onnx, list(inputs), is_transformer=True)
        entries: Entries = {OURS: ("benchmarks.models.peers.bundle", replace(entry, file=bundle))}
        entries |= {peer: (f"benchmarks.models.peers.{peer}", entry) for peer in _MODEL_PEERS}
        calls = (parse(definitions[call.kernel], network.call_sizes(call, sizes)) for call in network.calls)
        more = {"errors": errors(case, inputs, onnx, bundle)} if original else {}
        yield {"sizes": sizes, "flops": sum(work(program).flops for program in calls), **more}, case, entries


def timed(points: Iterator[Point], options: argparse.Namespace) -> Iterator[dict[str, Any]]:
    with ExitStack() as stack:
        contenders: dict[str, Contender] = {}
        for record, case, entries in points:
            sizes = record["sizes"]
            for who, (module, *arguments) in entries.items():
                if who not in contenders:
                    contenders[who] = stack.enter_context(Contender(module, options.threads, unset=OPENBLAS_OVERRIDES))
                if not contenders[who].enter(case, *arguments):
                    sys.exit(f"{who} has no right way at {sizes}: {contenders[who].faults}")
            sides = [[OURS], [who for who in entries if who != OURS]]
            quiet = take_quiet_turns(contenders, sides, options.rounds, attempts=options.attempts)
            timings = quiet or take_turns(contenders, 3 * options.rounds)
            seconds = {who: timing.seconds for who, timing in timings.items()}
            print(sizes, {who: f"{value * 1e6:.1f} µs" for who, value in seconds.items()}, file=sys.stderr)
            yield record | {"seconds": seconds, "busy": not quiet}


def measure(name: str, options: argparse.Namespace) -> dict[str, Any]:
    subject, onnx, original = SUBJECTS[name], Path(), None
    if not subject.operator:
        from benchmarks.models.zoo import files_of  # it needs PyTorch

        onnx, original = files_of(name, options.out)
    seconds = f"{options.seconds or subject.seconds:g}"
    print(f"tuning {subject.title} for {seconds} s", file=sys.stderr)
    stem, what = options.out / f"{name}-ranged-{options.threads}t-{seconds}s", subject.operator or str(onnx)
    bundle, record = tuned_by_command(what, subject.params, ["--seconds", seconds], options.threads, stem)
    kernel = tilewright.load(bundle)
    schedules = [kernel.schedule] if subject.operator else [each["steps"] for each in kernel.schedule]
    points = (
        kernel_points(name, subject, bundle, options)
        if subject.operator
        else model_points(onnx, original, subject, bundle, options)
    )
    return {
        "title": subject.title,
        "ranges": subject.ranges,
        "cases": sum(max(sum(step["op"] == "when" for step in steps), 1) for steps in schedules),
        "bundle_bytes": bundle.stat().st_size,
        "wall_seconds": record["wall_seconds"],
        "points": list(timed(points, options)),
    }


def main() -> None:
    options = parse_options()
    options.out.mkdir(parents=True, exist_ok=True)
    command = " ".join(["python -m benchmarks.sizes", *sys.argv[1:]])
    results: dict[str, Any] = {"command": command, "cpu": cpu_name(), "threads": options.threads, "subjects": []}
    for name in options.subjects:
        results["subjects"].append(measure(name, options))
        (options.out / "results.json").write_text(json.dumps(results, indent=1))
    chart(results, options.out / "sizes.svg")
    print(table(results))
    if busy := sum(point["busy"] for subject in results["subjects"] for point in subject["points"]):
        print(f"\nThe machine was never quiet for {busy} of the sizes. Those had three times as many rounds.")


if __name__ == "__main__":
    main()
