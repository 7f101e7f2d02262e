"""Tune real models from an empty database, and time them beside ONNX Runtime: `python -m benchmarks.models`."""

import argparse
import sys
from contextlib import ExitStack
from pathlib import Path

import numpy as np

import tilewright
from benchmarks.kernels.tuning import tuned_by_command
from benchmarks.models import runtime
from benchmarks.models.zoo import MODELS
from benchmarks.turns import Contender, take_turns
from tuner.host import cpu_name

_HEAD = (
    "| Model | Budget | Took, s | Kernels, calls | Largest difference | Tilewright, ms | ONNX Runtime, ms | Speed-up |"
)


def rows(name: str, options: argparse.Namespace) -> list[str]:
    subject, path = MODELS[name], options.out / f"{name}.onnx"
    if not path.exists():
        subject.write(path)
    inputs = subject.inputs(np.random.default_rng(0))
    budgets = {"`--trials 0`": ["--trials", "0"], f"{options.seconds:g} s": ["--seconds", f"{options.seconds:g}"]}
    tuned = {}
    for label, budget in budgets.items():
        print(f"tuning {subject.title}, {label}", file=sys.stderr)
        stem = options.out / f"{name}-{options.threads}t{''.join(budget)[1:]}"
        tuned[label] = tuned_by_command(str(path), subject.params, budget, options.threads, stem)
    with ExitStack() as stack:
        contenders = {"peer": stack.enter_context(Contender(runtime.__name__, options.threads))}
        contenders["peer"].enter(None, path, inputs)
        for label, (bundle, _) in tuned.items():
            contenders[label] = stack.enter_context(Contender("benchmarks.models.bundle", options.threads))
            contenders[label].enter(None, bundle, inputs)
        timings = take_turns(contenders, options.rounds, seconds=0.4)
    expected, lines = runtime.session_for(path, inputs, options.threads).run(None, inputs), []
    for label, (bundle, record) in tuned.items():
        results, parts = tilewright.load(bundle)(**inputs).values(), record["job"]["parts"]
        difference = max(np.abs(ours - theirs).max() for ours, theirs in zip(results, expected, strict=True))
        times = (f"{timings[who].seconds * 1e3:.2f} ± {timings[who].spread:.0%}" for who in (label, "peer"))
        cells = [
            subject.title,
            label,
            f"{record['wall_seconds']:.0f}",
            f"{len(parts)}, {sum(p['uses'] for p in parts)}",
        ]
        cells += [f"{difference:.0e}", *times, f"{timings['peer'].seconds / timings[label].seconds:.2f}×"]
        lines.append(f"| {' | '.join(cells)} |")
    return lines


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.models", description=__doc__)
    parser.add_argument("--models", nargs="+", choices=MODELS, default=list(MODELS))
    parser.add_argument("--seconds", type=float, default=275, help="of tuning; the default ends within five minutes")
    parser.add_argument("--threads", type=int, default=tilewright.available_cores())
    parser.add_argument("--rounds", type=int, default=15)
    parser.add_argument("--out", type=Path, default=Path("build/models"), help="bundles that are here are reused")
    options = parser.parse_args()
    options.out = options.out.absolute()
    options.out.mkdir(parents=True, exist_ok=True)
    lines = [line for name in options.models for line in rows(name, options)]
    print("\n".join([_HEAD, "|---|---|" + "---:|" * 6, *lines]))
    print(f"\n{cpu_name()}, {options.threads} threads, ONNX Runtime {runtime.VERSION}")


if __name__ == "__main__":
    main()
