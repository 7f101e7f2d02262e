"""Timing contenders fairly: each in its own process, taking turns, and never while another's threads still spin.

To compare two bundles on a row::

    with Contender(BUNDLE, threads) as old, Contender(BUNDLE, threads) as new:
        case = row.case()
        old.enter(case, "old.zip"), new.enter(case, "new.zip")
        timings = take_turns({"old": old, "new": new})
"""

import contextlib
import os
import pickle
import statistics
import subprocess
import sys
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from benchmarks.case import Case

ROOT = Path(__file__).parents[1]
BUNDLE = "benchmarks.kernels.peers.bundle"
# Where these are set they hold OpenBLAS to the kernels of another processor, which is unfair to NumPy.
OPENBLAS_OVERRIDES = ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE")
ATTEMPTS = 10

_DISTURBED = 1.25  # a median over the fastest time that was seen
_THREAD_SETTINGS = ("OMP_NUM", "MKL_NUM", "OPENBLAS_NUM", "VECLIB_MAXIMUM", "TVM_NUM", "TILEWRIGHT")
# Where a library has to allocate its output, glibc should reuse memory rather than fault in fresh pages.
_ALLOCATOR = {"MALLOC_MMAP_THRESHOLD_": str(32 << 20), "MALLOC_TRIM_THRESHOLD_": str(1 << 30)}


@dataclass(frozen=True)
class Timing:
    seconds: float  # a call: the median of the rounds
    spread: float  # their interquartile range over that median
    rounds: list[float]

    @staticmethod
    def of(rounds: list[float]) -> "Timing":
        low, median, high = statistics.quantiles(rounds, method="inclusive")
        return Timing(median, (high - low) / median, rounds)


def environment(threads: int | None = None) -> dict[str, str]:
    """For a child that imports from this checkout and, if `threads` is given, is timed on that many."""
    counts = {f"{prefix}_THREADS": str(threads) for prefix in _THREAD_SETTINGS}
    path = os.pathsep.join(filter(None, [str(ROOT), os.environ.get("PYTHONPATH")]))
    return os.environ | {"PYTHONPATH": path} | (counts | _ALLOCATOR if threads else {})


class Contender:
    """A process around `module`, which has `VERSION` and `ways(case, threads, *arguments) -> Iterator[Way]`.

    Whatever the module sets for a whole process goes in its `configure_process(threads)`.
    """

    def __init__(self, module: str, threads: int, python: str = sys.executable, unset: Collection[str] = ()) -> None:
        self.module = module
        self.auditioned: dict[str, float] = {}  # on the current case: the seconds of each right way
        self.faults: dict[str, str] = {}  # and why each of the others does not count
        settings = {name: value for name, value in environment(threads).items() if name not in unset}
        command = [python, "-P", "-m", "benchmarks.contender", module, str(threads)]
        self._process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, env=settings)

    def version(self) -> str:
        return str(self._ask("version"))

    def enter(self, case: Case | None, *arguments: Any) -> str | None:
        """Prepare for a case, and name the fastest way that gives the right answer, if any does."""
        self.faults = self._ask("enter", case, *arguments)
        self.audition()
        return self.way

    def audition(self) -> None:
        self.auditioned = self._ask("audition")

    @property
    def way(self) -> str | None:
        return min(self.auditioned, key=self.auditioned.__getitem__, default=None)

    def turn(self, seconds: float) -> float:
        return float(self._ask("turn", seconds))

    def _ask(self, method: str, *arguments: Any) -> Any:
        assert self._process.stdin and self._process.stdout
        try:
            pickle.dump((method, arguments), self._process.stdin, 5)
            self._process.stdin.flush()
            return pickle.load(self._process.stdout)
        except (EOFError, BrokenPipeError):
            raise RuntimeError(f"the process of {self.module} ended with status {self._process.wait()}") from None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._process.kill()
        with contextlib.suppress(BrokenPipeError), self._process:
            pass


def take_turns(contenders: Mapping[str, Contender], rounds: int = 7, seconds: float = 0.05) -> dict[str, Timing]:
    """Give each contender `rounds` turns of about `seconds`. Who goes first changes with each round."""
    names = list(contenders)
    times: dict[str, list[float]] = {name: [] for name in names}
    for _ in range(rounds):
        for name in names:
            times[name].append(contenders[name].turn(seconds))
        names = names[1:] + names[:1]
    return {name: Timing.of(values) for name, values in times.items()}


def take_quiet_turns(
    contenders: Mapping[str, Contender],
    sides: Sequence[Collection[str]],
    rounds: int = 7,
    seconds: float = 0.05,
    attempts: int = ATTEMPTS,
) -> dict[str, Timing] | None:
    """Turns for those that have a right way, taken again while they are disturbed. Nothing, if they always are.

    The `sides` are the groups of contenders whose fastest members will be compared.
    """
    right = {name: contender for name, contender in contenders.items() if contender.way}
    for attempt in range(attempts):
        if attempt:
            print("the machine was busy: timing again", file=sys.stderr)
            for contender in right.values():
                contender.audition()  # the load may have misled the choice of a way, too
        timings = take_turns(right, rounds, seconds)
        if not any(_is_disturbed({right[name]: timings[name] for name in side if name in right}) for side in sides):
            return timings
    return None


def _is_disturbed(side: Mapping[Contender, Timing]) -> bool:
    """Other load slows some thread pools far more than others, so a busy machine bends a speed-up."""
    seen = [seconds for who, timing in side.items() for seconds in (*who.auditioned.values(), *timing.rounds)]
    return bool(side) and min(timing.seconds for timing in side.values()) > _DISTURBED * min(seen)
