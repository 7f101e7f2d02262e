"""Formatting figures, tables, jobs and kernels for the terminal."""

import json
from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime
from typing import Any

from tilewright.figures import cost, cost_of, figure

_MOST_SHAPES = 8  # a graph from PyTorch may have hundreds of inputs


def moment(stamp: str) -> str:
    return datetime.fromisoformat(stamp).astimezone().strftime("%Y-%m-%d %H:%M:%S")


def shapes(record: Mapping[str, Any]) -> str:
    """The inputs' types, and then the range of each size that varies."""
    types = [
        f"{tensor['dtype']}[{','.join(map(str, tensor['shape']))}]".replace(" ", "") for tensor in record["inputs"]
    ]
    if len(types) > _MOST_SHAPES:
        types[_MOST_SHAPES - 1 :] = [f"and {len(types) - _MOST_SHAPES + 1} more"]
    ranges = {name: value for name, value in record["params"].items() if isinstance(value, Mapping)}
    return " ".join(types + [f"{name}={value['min']}..{value['max']}" for name, value in ranges.items()])


def box(ends: Mapping[str, Any] | None) -> str:
    return " ".join(f"{name}={low}..{high}" for name, (low, high) in ends.items()) if ends else "all sizes"


def has_threads(kernel: Mapping[str, Any]) -> bool:
    return bool(kernel.get("has_thread_pool", True))  # an older server does not say


def print_json(value: object) -> None:
    print(json.dumps(value, indent=2))


def print_table(head: str, rows: Iterable[Sequence[object]]) -> None:
    """Plain columns, one line to a row, so that grep and cut work on them."""
    lines = [head.split(), *([_printable(cell) for cell in row] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    for line in lines:
        print("  ".join(map(str.ljust, line, widths)).rstrip())


def print_facts(facts: Mapping[str, object]) -> None:
    for name, value in facts.items():
        if value:
            print(f"{name:<9} {value}")


def print_approximations(record: Mapping[str, Any]) -> None:
    """Warn of the inexact rewrites in a job's or a kernel's record. An older server's records lack the field."""
    places: dict[str, dict[str, None]] = {}
    for found in record.get("approximations") or ():
        places.setdefault(found["rewrite"], {})[found["kernel"] or found["stage"]] = None
    if places:
        uses = "; ".join(f"{rewrite} in {', '.join(names)}" for rewrite, names in places.items())
        print_facts({"result": f"approximate, since it uses {uses}"})
        print_facts({"": "It rounds differently, and a NaN or an infinity may spoil more outputs than it should."})
        print_facts({"": "Tune with --no-rewrites to turn that off."})


def print_remarks(job: Mapping[str, Any]) -> None:
    """Say why an operator's kernel may be slow. A model has too many remarks for a summary."""
    verbs = {"scalar": "runs scalar", "serial": "runs on one thread", "recomputed": "is recomputed"}
    for position, remark in enumerate(() if job["parts"] else job.get("remarks") or ()):
        print_facts({"" if position else "remarks": f"{remark['stage']} {verbs[remark['kind']]}: {remark['reason']}"})


def print_job(job: Mapping[str, Any]) -> None:
    stopped = {"trials": "out of trials", "seconds": "out of time", "exhausted": "the space is exhausted"}
    why = stopped.get(job["stopped"], job["stopped"] if job["stopped"] == "converged" else None)
    trials = sum(each["trials_done"] for each in (job, *(job.get("machines") or ())))
    spent = f"{trials} trial{'s' * (trials != 1)} in {job['seconds_used']:.1f} s"
    print_facts(
        {
            "job": f"{job['id']}, {job['state']}: {spent}" + (f", {why}" if why else ""),
            job["kind"]: f"{job['name']} {shapes(job)}",
            "waits for": job["waiting_for"],
            "error": job["error"],
            "baseline": job["baseline"] and cost_of(job["baseline"]),
            "best": job["best"]
            and cost_of(job["best"]) + (f", {figure(job['speedup'])}× the baseline" if job["speedup"] else ""),
        }
    )
    for position, each in enumerate(job.get("machines") or ()):
        outcome = cost_of(each["best"]) if each["best"] else each["state"]
        print_facts({"" if position else "machines": f"{each['name']}: {outcome}, job {each['job_id']}"})
    print_approximations(job)
    for position, each in enumerate(job.get("rounding_errors") or ()):
        moved = f"by {each['relative']:.2%} of its size, and by at most {figure(each['largest'])}"
        print_facts({"" if position else "rounding": f"moves {_printable(each['output'])} {moved}"})
    print_remarks(job)
    if job["parts"]:
        print()
        print_table("NAME CALLS COST SHARE GAIN TRIALS KERNEL", _part_rows(job["parts"]))
        print()


def _part_rows(parts: Sequence[Mapping[str, Any]]) -> Iterable[Sequence[object]]:
    times = [part.get("in_model") or part["uses"] * (part["cost"] or 0) for part in parts]
    for part, time in zip(parts, times, strict=True):
        seconds, origin = part["cost"], part["kernel_id"] and part["kernel_id"] + ", stored" * part["reused"]
        share = seconds and f"{time / sum(times):.0%}"
        # A kernel is replaced only by a faster one. A higher cost means only a busier machine, and is not shown.
        gain = figure(part["first"] / seconds, "×") if seconds and seconds < part["first"] else None
        yield part["name"], part["uses"], cost(seconds, "seconds"), share, gain, part["trials"], origin


def print_kernel(kernel: Mapping[str, Any]) -> None:
    roofline = kernel["roofline"]
    threads = f"{kernel['threads']} thread{'s' * (kernel['threads'] != 1)}"
    print_facts(
        {
            "kernel": f"{kernel['id']}, {cost_of(kernel)}"
            + f" with a spread of {kernel['spread']:.1%}" * (kernel["unit"] == "seconds")
            + f", on {threads}" * has_threads(kernel),
            "device": kernel["device"]["name"],
            "speed": kernel["gbps"] and f"{figure(kernel['gflops'])} GFLOP/s, {figure(kernel['gbps'])} GB/s",
            "roofline": roofline and f"{roofline['share']:.0%} of {roofline.get('limit', roofline['bound'])}",
        }
    )


def _printable(cell: object) -> str:
    return "-" if cell is None else "".join(c if c.isprintable() else " " for c in str(cell))
