"""Check the library's operators on a GPU, time the rows beside PyTorch, and write a report: `make gpu-check`.

It needs NumPy, SciPy, scikit-learn, PyTorch and the target's extra, and no network. One failure does not stop the rest.
"""

import argparse
import json
import os
import signal
import subprocess
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from typing import Any

from benchmarks.gpu import parts
from benchmarks.gpu.rows import gpu_rows
from compiler.library import operators
from tuner.records import Device
from tuner.targets.gpu.toolchain import PLATFORMS
from tuner.targets.table import find_devices

_RESULT_SECONDS = 120  # after which a part that has given no further result is stopped

Result = dict[str, Any]


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser("python -m benchmarks.gpu", description=__doc__)
    add = parser.add_argument
    add("--target", choices=PLATFORMS, help="by default the first that has a device")
    add("--minutes", type=float, default=9.5, help="for everything; what is left then is reported as not reached")
    add("--seconds", type=float, default=6, help="of tuning for each row (default 6)")
    add("--megabytes", type=int, default=128, help="that a memory-bound row reads and writes (default 128)")
    add("--small", action=argparse.BooleanOptionalAction, help="shrink the rows; the default where a CPU plays the GPU")
    add("--compile", action=argparse.BooleanOptionalAction, default=True, help="time torch.compile too")
    add("--only", nargs="+", metavar="NAME", help='such as softmax, "row softmax", tensors or backend')
    add("--out", type=Path, default=Path("build/gpu-check"))
    return parser.parse_args()


def work(options: argparse.Namespace) -> Iterator[tuple[str, list[str]]]:
    """Each part's function, with the names of the results that it gives."""
    everything = {"check_operators": [*operators()], "check_tensors": ["tensors"], "check_backend": ["backend"]}
    everything["time_rows"] = [f"row {name}" for name in gpu_rows(options.megabytes)]
    for function, names in everything.items():
        yield function, [name for name in names if not options.only or name in options.only]


def run_part(options: argparse.Namespace, function: str, names: Sequence[str], deadline: float) -> str:
    """Gives the reason for any result that is then missing."""
    if time.monotonic() >= deadline:
        return "not reached in the time"
    command = [sys.executable, "-m", parts.__name__, json.dumps(vars(options), default=str), function, *names]
    environment = os.environ | {"TILEWRIGHT_HOME": str(options.out / "home")}
    started = time.time()
    with (log := options.out / f"{names[0].replace(' ', '-')}.log").open("w") as output:
        child = subprocess.Popen(command, stdout=output, stderr=output, env=environment, process_group=0)
    try:
        while child.poll() is None:
            latest = max(started, (options.out / "results.jsonl").stat().st_mtime)
            if (waited := time.time() - latest) > _RESULT_SECONDS or time.monotonic() >= deadline:
                return f"stopped after {waited:.0f} s"
            time.sleep(0.1)
    finally:
        with suppress(ProcessLookupError):
            os.killpg(child.pid, signal.SIGKILL)
    return "".join(log.read_text(errors="replace").strip().splitlines()[-1:]) or f"it ended with {child.returncode}"


def results_in(folder: Path) -> dict[str, Result]:
    return {each["name"]: each for each in map(json.loads, (folder / "results.jsonl").read_text().splitlines())}


def report(device: Device, results: dict[str, Result], seconds: float) -> str:
    failed = {name: each["fault"] for name, each in results.items() if each["fault"]}
    skipped = {name: each["skipped"] for name, each in results.items() if "skipped" in each}
    rows = [each for each in results.values() if "seconds" in each]
    lines = [f"# {device.name}, as {device.target}", ""]
    passed = len(results) - len(failed) - len(skipped)
    lines += [f"{passed} passed, {len(failed)} failed and {len(skipped)} skipped, in {seconds:.0f} s.", ""]
    lines += [f"- {name} failed: {' '.join(fault.split())[:400]}" for name, fault in failed.items()]
    lines += [f"- {name} was skipped: {reason}" for name, reason in skipped.items()]
    lines += [f"- {each['name']}: {each['note']}" for each in rows if "note" in each]
    lines += ["", "| Row | Tilewright, ms | PyTorch | `torch.compile` | Speed-up | Share of a copy's bandwidth |"]
    lines += ["|---|---:|---:|---:|---:|---:|", *map(_row, rows)]
    if any(each["pytorch_on"] == "cpu" for each in rows):
        lines += ["", "PyTorch ran on the CPU, so its times are not compared with ours."]
    return "\n".join([*lines, ""])


def _row(result: Result) -> str:
    times, ours = result["seconds"], result["seconds"]["ours"]
    cells = [f"{times[who] * 1e3:.3g}" if who in times else "" for who in ("ours", "eager", "compiled")]
    ratios = [f"{min(times['eager'], times.get('compiled', times['eager'])) / ours:.2f}×"]
    ratios += [f"{times['copy'] / ours:.0%}" if "copy" in times else ""]
    return f"| {' | '.join([result['title'], *cells, *(ratios if result['pytorch_on'] != 'cpu' else ['', ''])])} |"


def main() -> int:
    options, start = parse_options(), time.monotonic()
    options.out = options.out.absolute()
    options.out.mkdir(parents=True, exist_ok=True)
    devices, missing = find_devices([options.target] if options.target else PLATFORMS, options.out)
    if not devices:
        sys.exit("\n".join(f"There is no {target} device: {reason}" for target, reason in missing.items()))
    device = devices[0]
    options.target, options.small = device.target, "CPU" in device.name if options.small is None else options.small
    (options.out / "device.json").write_text(json.dumps(asdict(device), indent=1))
    for name in "results.jsonl", "trials.jsonl":
        (options.out / name).write_text("")
    for function, names in work(options):
        while names:  # if one takes its process down, the others get a new one
            print(f"{function.replace('_', ' ')}, from {names[0]}", file=sys.stderr)
            reason = run_part(options, function, names, start + 60 * options.minutes)
            done = results_in(options.out)
            if names := [name for name in names if name not in done]:
                parts.append(options, "results.jsonl", {"name": names.pop(0), "fault": reason})
    results = results_in(options.out)
    (options.out / "report.md").write_text(text := report(device, results, time.monotonic() - start), encoding="utf-8")
    print(f"{text}\nThe report, the device and the trials are in {options.out}.")
    return int(any(each["fault"] for each in results.values()))


if __name__ == "__main__":
    sys.exit(main())
