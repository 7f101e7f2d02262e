"""Saying what runs in PyTorch instead."""

import logging
from collections.abc import Iterable

log = logging.getLogger("tilewright")

_logged: set[str] = set()


class NotCompiled(RuntimeError):
    """With the option `strict`, something would have run in PyTorch. `reasons` has a line for each such thing."""

    def __init__(self, reasons: list[str]) -> None:
        super().__init__("\n  ".join(["Tilewright cannot compile these, and `strict` is set:", *reasons]))
        self.reasons = reasons


def fall_back(reasons: Iterable[str], is_strict: bool) -> None:
    """Each reason is logged once in the life of the process."""
    distinct = list(dict.fromkeys(reasons))
    if distinct and is_strict:
        raise NotCompiled(distinct)
    for reason in distinct:
        if reason not in _logged:
            _logged.add(reason)
            log.warning("runs in PyTorch: %s", reason)
