import itertools

import pytest

from tuner.measure import timing


class Kernel:
    """Its calls take the given times, over and over."""

    def __init__(self, *seconds):
        self.times, self.calls, self.seconds = itertools.cycle(seconds), 0, 0

    def __call__(self, calls):
        taken = calls * next(self.times) + 2e-6  # what it costs to enter native code
        self.calls, self.seconds = self.calls + calls, self.seconds + taken
        return taken


@pytest.mark.parametrize("seconds", [1e-8, 1e-5, 1e-3, 0.05])
def test_a_trial_sees_through_interruptions_and_overhead(seconds):
    cost = timing.trial_cost(Kernel(seconds, seconds, 3 * seconds), None)
    assert cost.value == pytest.approx(seconds, rel=0.02)


def test_losers_are_timed_less_than_contenders():
    winner, close, loser = (Kernel(1e-4) for _ in range(3))
    for kernel, to_beat in ((winner, 1e-4), (close, 0.8e-4), (loser, 1e-5)):
        timing.trial_cost(kernel, to_beat)
    assert 0.03 > winner.seconds > close.seconds > loser.seconds


def test_a_slow_kernel_runs_as_seldom_as_possible():
    assert timing.has_lost(1, None) and timing.has_lost(0.1, 0.01) and not timing.has_lost(0.002, 1e-4)
    slow = Kernel(3.0)
    assert timing.round_seconds(slow, 0.1) == pytest.approx(3) and slow.calls == 1


def test_the_spread_is_the_interquartile_range_over_the_median():
    cost = timing.summary([1, 3, 4, 5, 100])
    assert (cost.value, cost.spread) == (4, 0.5)
