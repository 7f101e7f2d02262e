"""How a caller abandons a long wait: it passes a function that is polled, and the wait raises once that is true."""

from collections.abc import Callable

Stop = Callable[[], bool]

POLL_SECONDS = 0.05


class Stopped(Exception):
    """The caller's `stop` came true."""


def never() -> bool:
    return False
