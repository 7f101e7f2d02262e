"""Identifiers made from users' names."""

import re
from functools import lru_cache

_LONGEST_STEM = 40


@lru_cache(maxsize=4096)
def stem(name: str) -> str:
    """A plain identifier that recalls `name`. Different names may share one."""
    plain = re.sub("[^A-Za-z0-9]+", "_", name)[:_LONGEST_STEM].strip("_")
    return plain if plain[:1].isalpha() else f"v{plain}"


class Names:
    """Hands out distinct identifiers. They end in an underscore, which no keyword, type or helper does."""

    def __init__(self, taken: dict[str, int] | None = None) -> None:
        self._taken = taken or {}  # each identifier, with the last number that was appended to it

    def copy(self) -> "Names":
        return Names(self._taken.copy())

    def fresh(self, name: str) -> str:
        first = identifier = f"{stem(name)}_"
        while identifier in self._taken:
            self._taken[first] += 1
            identifier = f"{first}{self._taken[first]}_"
        self._taken[identifier] = 0
        return identifier
