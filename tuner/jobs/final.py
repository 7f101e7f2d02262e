"""The final of a job: its best kernels, its baseline and the stored best are timed again, in interleaved rounds."""

from collections.abc import Callable
from dataclasses import replace

from tuner.records import Built, Cost, Outcome

Retime = Callable[[list[bytes], float], list[Cost | None]]  # bundles, and the seconds to spend on them

_CONTENDER = 1.25  # a trial within this factor of the best may have lost only through noise
_CLOSE_BASELINE = 2.0  # a baseline that is slower by more than this factor cannot win, and is not timed again
_SHORTLIST = 3  # with more contenders, half of the time goes to choosing this many
_CLEAR_GAIN = 0.99  # a new kernel replaces the stored best only if it takes less than this share of its time


def hold_final(
    leaders: list[Built], baseline: Built | None, incumbent: Built | None, retime: Retime, seconds: float, stopped: str
) -> Outcome:
    """`leaders` are the job's best, fastest first."""
    contenders = [leader for leader in leaders if leader.cost.value <= _CONTENDER * leaders[0].cost.value]
    if len(contenders) > _SHORTLIST:
        seconds /= 2
        contenders = list(_timed(contenders, retime, seconds).values())[:_SHORTLIST]
    if baseline and baseline.cost.value <= _CLOSE_BASELINE * leaders[0].cost.value:
        contenders.append(baseline)
    timed = _timed([*filter(None, [incumbent]), *contenders], retime, seconds)
    own = {built.bundle for built in contenders}
    best = next((built for built in timed.values() if built.bundle in own), None)
    base = timed.get(baseline.bundle, baseline).cost if baseline else None
    if best is None:
        return Outcome(None, False, base, stopped, "every finalist failed when it was timed again")
    stored = timed.get(incumbent.bundle) if incumbent else None
    # A job never returns something slower than its baseline, however small the margin.
    gain = 1 if best.cost.is_exact else _CLEAR_GAIN
    wins = not stored or best.cost.value < gain * stored.cost.value or bool(base and base.value < stored.cost.value)
    ratio = stored.cost.value / best.cost.value if stored and best.cost.value else None
    return Outcome(best, wins, base, stopped, gain=ratio)


def _timed(kernels: list[Built], retime: Retime, seconds: float) -> dict[bytes, Built]:
    """Time the kernels again. Gives them by bundle, fastest first, and leaves out any that failed."""
    distinct = {built.bundle: built for built in kernels}
    costs = retime(list(distinct), seconds)
    timed = [replace(built, cost=cost) for built, cost in zip(distinct.values(), costs, strict=True) if cost]
    return {built.bundle: built for built in sorted(timed, key=lambda built: built.cost.value)}
