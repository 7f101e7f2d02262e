"""How long the command line takes to build, beside an earlier commit: `python -m benchmarks.builds`."""

import argparse
import io
import os
import statistics
import subprocess
import sys
import tarfile
import tempfile
import time
from pathlib import Path

from benchmarks.turns import ROOT
from tuner.targets.cpu.host import cpu_name

_EXPORT = """if True:
    import sys, torch
    from benchmarks.pytorch.networks import INFERENCE
    module, x = INFERENCE["MobileNetV2"].seeded()
    torch.onnx.export(module, (x,), sys.argv[1], verbose=False)
"""


def seconds_to_tune(checkout: Path, home: Path, *words: object) -> float:
    """With Python's cache of bytecode, which any installation has."""
    settings = {
        n: v for n, v in os.environ.items() if not n.startswith("TILEWRIGHT_") and n != "PYTHONDONTWRITEBYTECODE"
    }
    settings |= {"PYTHONPATH": str(checkout), "TILEWRIGHT_HOME": str(home)}
    command = [sys.executable, "-P", "-m", "service.cli", "tune", *map(str, words), "--out", str(home / "out.zip")]
    home.mkdir(exist_ok=True)
    start = time.perf_counter()
    subprocess.run(command, env=settings, check=True, capture_output=True)
    return time.perf_counter() - start


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.builds", description=__doc__)
    parser.add_argument("--commit", default="ba6945d", help="to compare with (default %(default)s)")
    parser.add_argument("--rounds", type=int, default=5, help="for a kernel; a model has a third as many, rounded up")
    parser.add_argument("--seconds", type=float, default=30, help="the model's budget; the kernel has a third")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        with tarfile.open(
            fileobj=io.BytesIO(subprocess.check_output(["git", "archive", options.commit], cwd=ROOT))
        ) as files:
            files.extractall(folder / "earlier", filter="data")
        subprocess.run(
            [sys.executable, "-c", _EXPORT, model := folder / "model.onnx"], cwd=ROOT, check=True, capture_output=True
        )
        checkouts = {"now": ROOT, options.commit: folder / "earlier"}

        def compared(title: str, rounds: list[tuple[str, list[object]]]) -> None:
            """Each round names a data folder, in which one kernel has been built before, and the command's words."""
            times: dict[str, list[float]] = {side: [] for side in checkouts}
            for home, words in rounds:
                for side, checkout in checkouts.items():
                    if not (place := folder / f"{side}-{home}").exists():
                        seconds_to_tune(checkout, place, "dense", "--trials", 0)
                    times[side].append(seconds_to_tune(checkout, place, *words, "--trials", 0))
            ours, theirs = map(statistics.median, times.values())
            print(f"| {title} | {ours:.1f} | {theirs:.1f} | {ours / theirs:.2f} |", flush=True)

        print(f"{cpu_name()}\n\n| `--trials 0` | Now, s | {options.commit}, s | Ratio |\n|---|---:|---:|---:|")
        compared("A new `dense`", [("kernels", ["dense", "-p", f"M={64 + n}"]) for n in range(options.rounds)])
        compared("A stored `dense`", [("kernels", ["dense"])] * options.rounds)
        compared("MobileNetV2", [(f"model-{n}", [model]) for n in range(-(-options.rounds // 3))])
        for title, what, budget in ("conv2d", "conv2d", options.seconds / 3), ("MobileNetV2", model, options.seconds):
            took = seconds_to_tune(ROOT, folder / f"budget-{title}", what, "--seconds", budget)
            print(f"\n{title} with `--seconds {budget:g}` took {took:.1f} s")


if __name__ == "__main__":
    main()
