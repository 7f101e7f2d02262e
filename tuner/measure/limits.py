"""How long a kernel may run, and how much memory it may take. The process that breaks a limit dies."""

import os
import resource
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from compiler.frontend import work
from compiler.ir.program import Program

GRACE_SECONDS = 2.0  # for page faults and a busy machine

_SLOWEST_RATE = 2e7  # operations or bytes a second; any right kernel is faster
_HOPELESS = 30  # times the cost to beat
_SPARE_BYTES = 1 << 30
_STACK_BYTES = 8 << 20
_TICK_SECONDS, _SHORTEST_PAUSE = 0.1, 1.5
_LAST_RESORT = 10  # times the limit


def seconds_for_a_call(program: Program, to_beat: float | None) -> float:
    amount = work(program)
    patient = 5 * GRACE_SECONDS + (amount.flops + amount.bytes) / _SLOWEST_RATE
    return patient if to_beat is None else min(patient, GRACE_SECONDS + _HOPELESS * to_beat)


class _Watchdog:
    """Keeps a deadline that does not count the pauses in which other jobs had the processor. A long gap between two
    of its looks at the clock is such a pause."""

    def __init__(self) -> None:
        self.deadline: float | None = None
        self._lock, self._last_look, self._paused = threading.Lock(), time.monotonic(), 0.0
        self._is_watching = False

    def paused_seconds(self) -> float:
        with self._lock:
            gap, self._last_look = (now := time.monotonic()) - self._last_look, now
            self._paused += gap - 2 * _TICK_SECONDS if gap > _SHORTEST_PAUSE and self._is_watching else 0
            return self._paused

    def watch(self) -> None:
        self._last_look, self._is_watching = time.monotonic(), True
        while True:
            time.sleep(_TICK_SECONDS)
            now, deadline = time.monotonic() - self.paused_seconds(), self.deadline
            if deadline is not None and now > deadline:
                os.kill(os.getpid(), signal.SIGALRM)


_watchdog = _Watchdog()


@contextmanager
def time_limit(seconds: float) -> Iterator[Callable[[], float]]:
    """SIGALRM's default action ends the process, whatever native code it is in. Gives the seconds paused so far."""
    before = _watchdog.paused_seconds()
    _watchdog.deadline = time.monotonic() - before + seconds
    signal.setitimer(signal.ITIMER_REAL, _LAST_RESORT * (seconds + GRACE_SECONDS))  # for code that keeps the GIL
    try:
        yield lambda: _watchdog.paused_seconds() - before
    finally:
        _watchdog.deadline = None
        signal.setitimer(signal.ITIMER_REAL, 0)


@contextmanager
def memory_limit(needed: int) -> Iterator[None]:
    """Allow `needed` more bytes, and some to spare. Only Linux enforces it."""
    installed = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    if needed > installed:
        raise MemoryError(f"its buffers take {needed / 2**30:.1f} GiB, and this machine has {installed / 2**30:.1f}")
    before = soft, hard = resource.getrlimit(resource.RLIMIT_DATA)
    if sys.platform == "linux":
        used = int(Path("/proc/self/statm").read_text().split()[5]) * resource.getpagesize()
        # Each tensor has a copy for each of the two checks and one for timing, and a layout takes room to convert.
        allowed = used + 4 * needed + _SPARE_BYTES + (os.cpu_count() or 1) * _STACK_BYTES
        resource.setrlimit(resource.RLIMIT_DATA, (allowed if soft < 0 else min(allowed, soft), hard))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_DATA, before)


def become_expendable() -> None:
    """Die by the alarm, leave no core file, and be the first to go when the system runs out of memory."""
    signal.signal(signal.SIGALRM, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGALRM])
    threading.Thread(target=_watchdog.watch, daemon=True).start()
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    with suppress(OSError):
        Path("/proc/self/oom_score_adj").write_text("1000")
