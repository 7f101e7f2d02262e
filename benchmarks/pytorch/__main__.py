"""Time networks and training steps under `torch.compile`, with no search: `python -m benchmarks.pytorch`."""

import argparse
import os
import statistics
import sys
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

import torch

import tilewright
from benchmarks.case import Case
from benchmarks.faults import BUSY, fault_lines
from benchmarks.kernels.tuning import tuned_by_command
from benchmarks.models.peers import Entry
from benchmarks.pytorch.contenders import COMPILERS
from benchmarks.pytorch.networks import INFERENCE, TRAINING, trainer
from benchmarks.turns import ATTEMPTS, Contender, take_quiet_turns
from tuner.targets.cpu.host import cpu_name

_TURN_SECONDS = 0.25
_STEPS = 50
_ONNX = "through ONNX"


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser("python -m benchmarks.pytorch", description=__doc__)
    add = parser.add_argument
    add("--networks", nargs="+", choices=[*INFERENCE, *TRAINING], default=[*INFERENCE, *TRAINING])
    add("--threads", type=int, default=tilewright.available_cores())
    add("--rounds", type=int, default=9, help="of turns (default %(default)s)")
    add("--attempts", type=int, default=ATTEMPTS, help="at timing a network undisturbed (default %(default)s)")
    add("--out", type=Path, default=Path("build/pytorch"), help="ONNX files and bundles that are here are reused")
    return parser.parse_args()


def through_onnx(name: str, options: argparse.Namespace) -> tuple[Case, Entry]:
    """The network's right answer by eager PyTorch, and its bundle from an ONNX file."""
    (module, x), path = INFERENCE[name].seeded(), options.out.absolute() / f"{name}.onnx"
    with torch.no_grad():
        case = Case(name, {}, [x.numpy()], module(x).numpy())
        if not path.exists():
            torch.onnx.export(module, (x,), path, input_names=["x"], verbose=False)
    bundle, _ = tuned_by_command(str(path), {}, ["--trials", "0"], options.threads, path.with_suffix(""))
    return case, Entry(bundle, ["x"], is_transformer=False)


def row(name: str, contenders: dict[str, Contender], options: argparse.Namespace) -> tuple[str, float | None]:
    """A line of the table, and the speed-up over the faster peer."""
    print(f"building {name}", file=sys.stderr)
    case, entry = through_onnx(name, options) if name in INFERENCE else (None, None)
    entered, builds = {who: each for who, each in contenders.items() if case or who != _ONNX}, {}
    for who, contender in entered.items():
        start = time.perf_counter()
        contender.enter(case, *([entry] if who == _ONNX else [name, who]))
        builds[who] = time.perf_counter() - start
    print("\n".join(fault_lines({who: each.faults for who, each in entered.items()})), file=sys.stderr)
    sides = [["Tilewright"], ["eager", "Inductor"]]
    if not (timings := take_quiet_turns(entered, sides, options.rounds, _TURN_SECONDS, options.attempts)):
        return f"| {name} | {BUSY} |", None
    cells = [f"{t.seconds * 1e3:.2f} ({t.spread:.0%})" if (t := timings.get(who)) else "" for who in contenders]
    speedup = min(timings[who].seconds for who in sides[1] if who in timings) / timings["Tilewright"].seconds
    first = f"{builds['Tilewright']:.0f}, {builds['Inductor']:.0f}"
    return f"| {name} | {' | '.join(cells)} | {speedup:.2f}× | {first} |", speedup


def drift(name: str) -> str:
    """How far the loss strays from eager's, as a share of it."""
    losses = {}
    for who in ("Tilewright", "eager"):
        step = trainer(*TRAINING[name].seeded(), COMPILERS[who])
        losses[who] = [step() for _ in range(_STEPS)]
    worst = max(abs(ours / theirs - 1) for ours, theirs in zip(*losses.values(), strict=True))
    first, *_, last = losses["eager"]
    return f"{name}: eager's loss goes from {first:.3f} to {last:.3f} in {_STEPS} steps; ours is within {worst:.1e}"


def main() -> None:
    options = parse_options()
    options.out.mkdir(parents=True, exist_ok=True)
    with ExitStack() as stack:
        folder = stack.enter_context(tempfile.TemporaryDirectory())
        os.environ["TILEWRIGHT_HOME"] = folder
        os.environ.setdefault("TORCHINDUCTOR_CACHE_DIR", f"{folder}/inductor")
        modules = dict.fromkeys(COMPILERS, "benchmarks.pytorch.contenders") | {_ONNX: "benchmarks.models.peers.bundle"}
        contenders = {who: stack.enter_context(Contender(module, options.threads)) for who, module in modules.items()}
        print(f"{cpu_name()}, {options.threads} threads, PyTorch {torch.__version__}\n")
        print(f"| Network | {' | '.join(contenders)} | Speed-up | First call, s: ours, Inductor's |")
        speedups = []
        for name in options.networks:
            line, speedup = row(name, contenders, options)
            print(line, flush=True)
            speedups += [speedup] if speedup and name in INFERENCE else []
        if speedups:
            print(f"\nInference: a geometric mean of {statistics.geometric_mean(speedups):.2f}×")
        print("\n".join(drift(name) for name in options.networks if name in TRAINING))


if __name__ == "__main__":
    main()
