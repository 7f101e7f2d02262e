"""A lock on this machine's processor, across threads and processes. Builds share it; a timing has it alone."""

import fcntl
import os
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from tuner.processes.stopping import Stop, Stopped

_RETRY_SECONDS = 0.003


@contextmanager
def processor_lock(stop: Stop, *, exclusive: bool) -> Iterator[None]:
    """Whoever is waiting holds a second lock, the gate, so that nobody can overtake it and starve it."""
    with _opened("lock") as lock:
        with _opened("gate") as gate:
            _acquire(gate, fcntl.LOCK_EX, stop)
            _acquire(lock, fcntl.LOCK_EX if exclusive else fcntl.LOCK_SH, stop)
        yield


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
    while not stop():
        try:
            return fcntl.flock(descriptor, mode | fcntl.LOCK_NB)
        except BlockingIOError:
            time.sleep(_RETRY_SECONDS)
    raise Stopped
