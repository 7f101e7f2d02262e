"""A lock on this machine's processor, across threads and processes. Builds share it; a timing has it alone."""

import fcntl
import os
import tempfile
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from pathlib import Path

from tuner.processes import clock
from tuner.processes.stopping import POLL_SECONDS, Stop, Stopped

TURN_SECONDS = 2.0  # for which a holder may keep others waiting, and for which it then leaves them the processor

_RETRY_SECONDS = 0.003


class Turn:
    def __init__(self, lock: int, mode: int, stop: Stop) -> None:
        self._lock, self._mode, self._stop = lock, mode, stop
        self._take()

    def give_way(self, paused: AbstractContextManager[object]) -> None:
        """Call this now and then during long work. `paused` keeps that work off the processor."""
        if time.monotonic() - self._since < TURN_SECONDS:
            return
        with _opened("gate") as gate:
            if _try(gate, fcntl.LOCK_EX):
                return
        with paused, clock.stopped():
            fcntl.flock(self._lock, fcntl.LOCK_UN)
            end = time.monotonic() + TURN_SECONDS
            while time.monotonic() < end and not self._stop():
                time.sleep(POLL_SECONDS)
            self._take()

    def _take(self) -> None:
        """Whoever is waiting holds a second lock, the gate, so that nobody can overtake it and starve it."""
        with _opened("gate") as gate:
            _acquire(gate, fcntl.LOCK_EX, self._stop)
            _acquire(self._lock, self._mode, self._stop)
        self._since = time.monotonic()


@contextmanager
def processor_lock(stop: Stop, *, exclusive: bool) -> Iterator[Turn]:
    with _opened("lock") as lock:
        yield Turn(lock, fcntl.LOCK_EX if exclusive else fcntl.LOCK_SH, stop)


@contextmanager
def _opened(role: str) -> Iterator[int]:
    path = Path(tempfile.gettempdir()) / f"tilewright-{os.getuid()}-cpu.{role}"
    descriptor = os.open(path, os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, 0o600)
    try:
        yield descriptor
    finally:
        fcntl.flock(descriptor, fcntl.LOCK_UN)  # closing is not enough while a fork has a copy
        os.close(descriptor)


def _acquire(descriptor: int, mode: int, stop: Stop) -> None:
    with ExitStack() as stack:
        is_waiting = False
        while not stop():
            if _try(descriptor, mode):
                return
            if not is_waiting:
                is_waiting = True
                stack.enter_context(clock.stopped())
            time.sleep(_RETRY_SECONDS)
    raise Stopped


def _try(descriptor: int, mode: int) -> bool:
    try:
        fcntl.flock(descriptor, mode | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True
