"""What a report says of the figures that it lacks."""

from collections.abc import Mapping

BUSY = "the machine stayed busy"


def fault_lines(faults: Mapping[str, Mapping[str, str]]) -> list[str]:
    """Every way that failed or was wrong, by whose it was. It might have been the fastest, so it is never left out."""
    lines = [f"- {whose}, {way}: {fault}" for whose, ways in faults.items() for way, fault in ways.items()]
    return ["", "Ways that did not count:", "", *lines] if lines else []
