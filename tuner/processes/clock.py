"""The clock of a job's budget. It stands still while this process waits for another to give up the processor."""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

_lock = threading.Lock()
_waiters, _waited, _since = 0, 0.0, 0.0


def monotonic() -> float:
    with _lock:
        return (_since if _waiters else time.monotonic()) - _waited


@contextmanager
def stopped() -> Iterator[None]:
    global _waiters, _waited, _since
    with _lock:
        _since, _waiters = _since if _waiters else time.monotonic(), _waiters + 1
    try:
        yield
    finally:
        with _lock:
            _waiters -= 1
            _waited += 0 if _waiters else time.monotonic() - _since
