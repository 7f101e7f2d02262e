"""Sharing one budget among a model's kernels, in turns that go to wherever the most time can still be won."""

from collections.abc import Sequence
from dataclasses import dataclass

from compiler.frontend import Work
from tuner.records import Device

_TURNS_FOR_EACH = 2  # kernel, on average
_SHORTEST_TURN, _LONGEST_TURN = 4, 12  # trials
_ALWAYS_TO_WIN = 0.25  # of a kernel's time, since a rewrite can pass the roofline
_TRIALS_THAT_HALVE = 30  # the hope for a kernel


@dataclass(frozen=True)
class Part:
    """One of a model's distinct kernels, and how far its tuning has come."""

    name: str
    uses: int
    floor: float = 0.0  # the seconds that the device's roofline allows it
    state: str = "waiting"  # then tuning, ready, or finished if its search can find no more
    kernel_id: int | None = None
    reused: bool = False  # it was found in the database
    first: float | None = None  # its cost to begin with
    cost: float | None = None
    trials: int = 0
    known_trials: int = 0  # those of other jobs too
    seconds: float = 0.0

    @property
    def promise(self) -> float:
        cost = self.cost or 0.0
        to_win = self.uses * max(cost - self.floor, _ALWAYS_TO_WIN * cost)
        return to_win / (1 + self.known_trials / _TRIALS_THAT_HALVE)


def roofline_seconds(amount: Work, device: Device, threads: int) -> float:
    return max(amount.flops / (device.peak_flops * min(threads, device.cores)), amount.bytes / device.bandwidth)


def next_turn(parts: Sequence[Part], ceiling: int | None) -> tuple[int, int] | str:
    """Which kernel to tune, and for how many more trials. Or else why to stop."""
    unfinished = [number for number, part in enumerate(parts) if part.state != "finished"]
    trials = _LONGEST_TURN
    if ceiling is not None:
        share = max(ceiling // (_TURNS_FOR_EACH * len(parts) or 1), _SHORTEST_TURN)
        trials = min(trials, share, ceiling - sum(part.trials for part in parts))
    if trials <= 0 or not unfinished:
        return "converged" if trials > 0 else "trials"
    return max(unfinished, key=lambda number: parts[number].promise), trials
