"""Fairness, with made-up times."""

from itertools import cycle

from benchmarks.turns import Contender, take_quiet_turns


class Scripted:
    """Each attempt lists the times of its turns. The audition always sees the least of all."""

    way = "only"

    def __init__(self, *attempts):
        self.auditioned, self._attempts = {"only": min(map(min, attempts))}, cycle(attempts)
        self.audition()

    def audition(self):
        self._turns = cycle(next(self._attempts))

    def turn(self, seconds):
        return next(self._turns)


def medians(**contenders):
    timings = take_quiet_turns(contenders, [["ours"], ["fast", "slow"]], rounds=5, attempts=3)
    return timings and {name: timing.seconds for name, timing in timings.items()}


def test_disturbed_turns_are_taken_again_whichever_side_they_favour():
    assert medians(ours=Scripted([1]), fast=Scripted([9], [2, 9, 9], [2])) == {"ours": 1, "fast": 2}
    assert medians(ours=Scripted([5], [1]), fast=Scripted([2])) == {"ours": 1, "fast": 2}


def test_a_machine_that_stays_busy_gives_no_figure():
    assert medians(ours=Scripted([1]), fast=Scripted([2, 9, 9])) is None


def test_a_peer_that_decides_nothing_may_wobble():
    assert medians(ours=Scripted([1]), fast=Scripted([2]), slow=Scripted([5, 9, 9]))["slow"] == 9


def test_only_what_is_asked_for_is_unset_and_a_failing_way_is_reported(tmp_path, monkeypatch):
    (tmp_path / "peer.py").write_text(
        "import os\n"
        "from benchmarks.case import Way\n"
        "VERSION = sorted(os.environ)\n"
        "def ways(case, threads):\n"
        "    yield Way('broken', lambda: 1 / 0)\n"
        "    yield Way('sound', lambda: 1)\n"
        "    raise KeyError('private')\n"
    )
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    monkeypatch.setenv("HOLD_BACK", "1")
    with Contender("peer", 1) as held, Contender("peer", 1, unset=["HOLD_BACK"]) as free:
        assert "HOLD_BACK" in held.version() and "HOLD_BACK" not in free.version()
        assert free.enter(None) == "sound"
    assert free.faults == {
        "broken": "failed: ZeroDivisionError: division by zero",
        "any further way": "failed: KeyError: 'private'",
    }
