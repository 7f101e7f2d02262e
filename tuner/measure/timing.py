"""How often to call a kernel, and how its timings become a cost."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

import numpy as np

from tuner.records import Cost

Run = Callable[[int], float]  # makes that many calls, and gives the seconds that they took in all

SLOW_SECONDS = 0.25  # a call this long needs no warming and no repeats

_WARM_SECONDS = 0.003
_BATCH_SECONDS = 0.0004
_TRIAL_SECONDS = 0.01
_LOST, _CLOSE = 1.5, 1.1  # factors of the cost to beat; the further behind a trial is, the less it is timed


def batches(run: Run) -> Iterator[tuple[float, float]]:
    """Warm the caches and the pool. Then, for each batch of calls, yield its seconds per call and the total so far."""
    calls, used = 1, 0.0
    while used < _WARM_SECONDS:
        seconds = run(calls)
        if seconds > SLOW_SECONDS:
            yield seconds / calls, seconds
        used += seconds
        if seconds < _BATCH_SECONDS:
            calls = int(calls * min(10, 1.2 * _BATCH_SECONDS / max(seconds, 1e-9))) + 1
    used = 0.0
    while True:
        seconds = run(calls)
        used += seconds
        yield seconds / calls, used


def has_lost(cold_seconds: float, to_beat: float | None) -> bool:
    """Whether a kernel was so slow while it was being checked that timing it properly would be a waste."""
    return cold_seconds > SLOW_SECONDS or (to_beat is not None and cold_seconds > 3 * to_beat + _TRIAL_SECONDS)


def trial_cost(run: Run, to_beat: float | None) -> Cost:
    """The lower quartile, since a neighbour's load only ever adds time. A likely winner is timed longest."""
    times: list[float] = []
    for seconds, used in batches(run):
        times.append(seconds)
        ratio = min(times) / to_beat if to_beat else 0
        fewest, budget = (2, 0.3) if ratio > _LOST else (3, 1) if ratio > _CLOSE else (5, 2)
        if used > 2 * SLOW_SECONDS or (len(times) >= fewest and used >= budget * _TRIAL_SECONDS):
            break
    return summary(times, 25)


def round_seconds(run: Run, budget: float) -> float:
    """The median seconds per call in one round of a comparison."""
    return float(np.median(batch_times(run, budget)))


def batch_times(run: Run, budget: float) -> list[float]:
    times = []
    for seconds, used in batches(run):
        times.append(seconds)
        if used >= budget:
            break
    return times


def over_rounds(rounds: Sequence[Cost]) -> Cost:
    """The median of the rounds' costs, and of their costs at each probe and in each part."""
    columns = zip(*(each.curve for each in rounds), strict=True)
    curve = tuple((column[0][0], float(np.median([value for _, value in column]))) for column in columns)
    parts = np.median([each.parts for each in rounds], axis=0)
    return replace(summary([each.value for each in rounds]), curve=curve, parts=tuple(parts.tolist()))


def summary(times: Sequence[float], percentile: int = 50) -> Cost:
    value, low, median, high = map(float, np.percentile(times, [percentile, 25, 50, 75]))
    return Cost(value, "seconds", (high - low) / median)
