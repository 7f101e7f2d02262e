"""Tune each formula, then time it beside PyTorch and SciPy: `python -m benchmarks.formulas`."""

import argparse
import sys
import tempfile
from collections.abc import Iterable
from contextlib import ExitStack
from pathlib import Path
from statistics import geometric_mean

from benchmarks.formulas.table import FORMULAS, UNSEEN
from benchmarks.kernels.tuning import tuned_by_command
from benchmarks.turns import ATTEMPTS, BUNDLE, OPENBLAS_OVERRIDES, Contender, take_quiet_turns
from tilewright import available_cores
from tuner.targets.cpu.host import cpu_name

_OURS = "Tilewright"
_PEERS = {"eager": "Eager", "compile": "`torch.compile`", "scipy": "SciPy"}


def tuned(name: str, options: argparse.Namespace, folder: Path) -> tuple[Path, float]:
    """The bundle, and the seconds that the whole command took."""
    formula, file = FORMULAS[name], folder / f"{name}.tw"
    file.write_text(formula.source, encoding="utf-8")
    flags = ["--seconds", f"{options.seconds:g}"] if options.seconds else ["--trials", "0"]
    flags += ["--gradient", formula.gradient] if formula.gradient else []
    bundle, record = tuned_by_command(str(file), formula.params, flags, options.threads, folder / name)
    return bundle, record["wall_seconds"]


def row(name: str, bundle: Path, contenders: dict[str, Contender], attempts: int) -> tuple[str, float | None]:
    """The row's cells, and its speed-up unless the machine was never quiet or our answer was wrong."""
    case = FORMULAS[name].case(name)
    for side, contender in contenders.items():
        contender.enter(case, bundle if side == _OURS else side)
        for way, fault in contender.faults.items():
            print(f"{name}, {side}, {way}: {fault}", file=sys.stderr)
    timings = take_quiet_turns(contenders, [[_OURS], _PEERS], attempts=attempts) or {}
    cells = [f"{t.seconds * 1e3:.3g} ({t.spread:.0%})" if (t := timings.get(side)) else "" for side in contenders]
    ours = timings.pop(_OURS, None)
    speedup = min(timing.seconds for timing in timings.values()) / ours.seconds if ours and timings else None
    return " | ".join([FORMULAS[name].title, *cells, f"{speedup:.2f}×" if speedup else "none"]), speedup


def summary(title: str, speedups: Iterable[float | None]) -> str:
    found = [speedup for speedup in speedups if speedup]
    return (
        f"{title}, {len(found)}: geometric mean {geometric_mean(found):.2f}×, lowest {min(found):.2f}×" if found else ""
    )


def main() -> int:
    parser = argparse.ArgumentParser("python -m benchmarks.formulas", description=__doc__)
    add = parser.add_argument
    add("--rows", nargs="+", choices=FORMULAS, default=list(FORMULAS), metavar="ROW", help=", ".join(FORMULAS))
    add("--seconds", type=float, default=10, help="of tuning for each; 0 means no search (default 10)")
    add("--threads", type=int, default=available_cores())
    add("--attempts", type=int, default=ATTEMPTS, help="at timing a row undisturbed (default %(default)s)")
    add("--bundles", type=Path, metavar="DIR", help="keep tuned kernels here, and reuse those already here")
    options, speedups = parser.parse_args(), {}
    with ExitStack() as stack:
        folder = (options.bundles or Path(stack.enter_context(tempfile.TemporaryDirectory()))).absolute()
        folder.mkdir(parents=True, exist_ok=True)
        modules = {_OURS: BUNDLE} | dict.fromkeys(_PEERS, "benchmarks.formulas.peers")
        contenders = {
            side: stack.enter_context(Contender(module, options.threads, unset=OPENBLAS_OVERRIDES))
            for side, module in modules.items()
        }
        print(cpu_name(), "with", {contenders[side].version() for side in _PEERS}.pop())
        print(f"\n| Formula | {' | '.join([_OURS, *_PEERS.values()])} | Speed-up | Tuning, s |\n|---|{'---:|' * 6}")
        for name in options.rows:
            try:
                bundle, seconds = tuned(name, options, folder)
            except RuntimeError as error:
                print(f"{name}: {error}", file=sys.stderr)
                speedups[name] = None
                continue
            cells, speedups[name] = row(name, bundle, contenders, options.attempts)
            print(f"| {cells} | {seconds:.0f} |", flush=True)
    unseen = {name: speedup for name, speedup in speedups.items() if name in UNSEEN}
    seen = (speedup for name, speedup in speedups.items() if name not in UNSEEN)
    print("", summary("Seen", seen), summary("Unseen", unseen.values()), summary("All", speedups.values()), sep="\n")
    return 0 if all(speedups.values()) else 1


if __name__ == "__main__":
    sys.exit(main())
