"""Sharing one budget among a model's kernels, in turns that go to wherever the most time can still be won."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from math import inf

from compiler.frontend import Work
from tuner.records import Device, Plan

_TURNS_FOR_EACH = 2  # kernel, on average
_SHORTEST_TURN, _LONGEST_TURN = 4.0, 20.0  # seconds: a turn has fixed costs of about one
_FEWEST_TRIALS = 4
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


def next_turn(parts: Sequence[Part], plan: Plan, seconds_left: float) -> tuple[int, Plan] | str:
    """Which kernel to tune, and for how many more trials and seconds. Or else why to stop."""
    trials_left = (inf if plan.trials is None else plan.trials) - sum(part.trials for part in parts)
    unfinished = [number for number, part in enumerate(parts) if part.state != "finished"]
    if trials_left <= 0:
        return "trials"
    if seconds_left < min(_SHORTEST_TURN / 2, (plan.seconds or inf) / 4):
        return "seconds"
    if not unfinished:
        return "converged"
    turns = _TURNS_FOR_EACH * len(parts)
    seconds = min(max((plan.seconds or inf) / turns, _SHORTEST_TURN), _LONGEST_TURN)
    trials = None if plan.trials is None else int(min(max(plan.trials // turns, _FEWEST_TRIALS), trials_left))
    chosen = max(unfinished, key=lambda number: parts[number].promise)
    seconds = seconds_left if seconds_left < seconds + _SHORTEST_TURN / 2 else seconds
    return chosen, replace(plan, trials=trials, seconds=seconds, seed=plan.seed + parts[chosen].trials)
