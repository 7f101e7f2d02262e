"""The process in which one contender lives. `benchmarks.turns` starts it and sends it pickled requests."""

import math
import os
import pickle
import statistics
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import replace
from importlib import import_module
from typing import Any

import numpy as np

from benchmarks.case import Case, Way, aligned

_AUDITION_SECONDS = 0.025
_BATCH_SECONDS = 0.001
_CLEARLY_SLOWER = (6.0, 1.5, 1.0)  # after each pass of an audition


class Contender:
    def __init__(self, module: str, threads: int) -> None:
        self.module, self.threads = import_module(module), threads
        self.right: list[Way] = []
        self.chosen: Way | None = None
        if hasattr(self.module, "configure_process"):
            self.module.configure_process(threads)
        self.placement = nullcontext if getattr(self.module, "PLACES_ITS_THREADS", False) else _threads_apart

    def version(self) -> str:
        return str(self.module.VERSION)

    def enter(self, case: Case | None, *arguments: Any) -> dict[str, str]:
        """Keep the module's right ways, and return why each of the others does not count."""
        self.right, self.chosen = [], None
        if case:
            case = replace(case, inputs=list(map(aligned, case.inputs)))
        faults: dict[str, str] = {}
        try:
            for way in self.module.ways(case, self.threads, *arguments):
                if fault := _fault(way, case):
                    faults[way.name] = fault
                else:
                    self.right.append(way)
        except Exception as error:  # the private operators, which come last, vary between versions
            faults["any further way"] = _describe(error)
        return faults

    def audition(self) -> dict[str, float]:
        """Choose the fastest right way, and return the seconds that each took."""
        with self.placement():
            seconds = _audition(self.right)
        self.chosen = min(self.right, key=lambda way: seconds[way.name], default=None)
        _settle()
        return seconds

    def turn(self, seconds: float) -> float:
        assert self.chosen
        with self.placement():
            per_call = _time(self.chosen.run, seconds)
        _settle()
        return per_call


def _fault(way: Way, case: Case | None) -> str | None:
    try:
        way.run()
        result = way.run()  # the second call shows a way that accumulates into its output
        return "wrong answer" if case and not case.is_right(np.asarray(way.read(result))) else None
    except Exception as error:
        return _describe(error)


def _describe(error: Exception) -> str:
    return " ".join(f"failed: {type(error).__name__}: {error}".split())[:300]


def _audition(ways: list[Way]) -> dict[str, float]:
    """Each way's best time of up to three. The clear losers drop out early."""
    seconds = {way.name: math.inf for way in ways}
    for margin in _CLEARLY_SLOWER:
        for way in ways:
            _settle()
            seconds[way.name] = min(seconds[way.name], _time(way.run, _AUDITION_SECONDS))
        ways = [way for way in ways if seconds[way.name] < margin * min(seconds.values())]
        if len(ways) < 2:
            break
    return seconds


def _time(run: Callable[[], Any], seconds: float) -> float:
    """The median seconds a call, after a quarter of the time has gone to waking threads and warming caches."""
    start, calls = time.perf_counter(), 0
    while (elapsed := time.perf_counter() - start) < seconds / 4 or not calls:
        run()
        calls += 1
    batch = range(max(1, round(_BATCH_SECONDS * calls / elapsed)))
    samples: list[float] = []
    while (before := time.perf_counter()) - start < seconds or len(samples) < min(3, calls + 1):
        for _ in batch:
            run()
        samples.append((time.perf_counter() - before) / len(batch))
    return statistics.median(samples)


@contextmanager
def _threads_apart() -> Iterator[None]:
    """Give the calling thread a core to itself, as a careful user of the library would.

    Otherwise Linux may wake a pool's worker on the caller's core, where each spins through the other's time slice.
    """
    if sys.platform != "linux" or len(allowed := os.sched_getaffinity(0)) < 2:
        yield
        return
    for thread in map(int, os.listdir("/proc/self/task")):
        with suppress(ProcessLookupError):
            os.sched_setaffinity(thread, {min(allowed)} if thread == os.getpid() else allowed - {min(allowed)})
    try:
        yield
    finally:
        os.sched_setaffinity(0, allowed)


def _settle(window: float = 0.012, limit: float = 2.0) -> None:
    """Wait until this process's threads have stopped spinning. The window spans a tick of the system's accounting."""
    for _ in range(round(limit / window)):
        before = time.process_time()
        time.sleep(window)
        if time.process_time() - before < window / 10:
            return


def main() -> None:
    with os.fdopen(os.dup(1), "wb") as replies:
        os.dup2(2, 1)  # whatever a library prints stays out of the replies
        contender = Contender(sys.argv[1], int(sys.argv[2]))
        while sys.stdin.buffer.peek(1):  # type: ignore[union-attr]
            method, arguments = pickle.load(sys.stdin.buffer)
            pickle.dump(getattr(contender, method)(*arguments), replies)
            replies.flush()


if __name__ == "__main__":
    main()
