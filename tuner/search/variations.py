"""Neighbours of a schedule that the rules did not make, such as a user's."""

from collections.abc import Iterator

from compiler.schedule import Step

_OPTIONAL = ("unroll", "partition", "prefetch", "stream")


def variations(schedule: list[Step]) -> Iterator[list[Step]]:
    """The schedule with one factor changed or one hint left out. Some may be illegal."""
    for position, step in enumerate(schedule):
        before, after = schedule[:position], schedule[position + 1 :]
        if step["op"] == "split":
            factor = step["factor"]
            nearby = (factor * 2, factor // 2, factor * 3 // 2, factor * 2 // 3)
            yield from (
                [*before, step | {"factor": other}, *after]
                for other in dict.fromkeys(nearby)
                if other not in (0, factor)
            )
        elif step["op"] in _OPTIONAL:
            yield before + after
