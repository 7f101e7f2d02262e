import signal
import subprocess
import sys
import threading
import time
from contextlib import closing, contextmanager

import pytest

from tuner.measure import processor_lock as processor_lock_module
from tuner.measure.processor_lock import processor_lock
from tuner.processes import clock
from tuner.processes.nursery import Nursery
from tuner.processes.stopping import Stopped, never


def after_tries(count):
    answers = iter([False] * count)
    return lambda: next(answers, True)


@pytest.fixture(autouse=True)
def own_locks(tmp_path, monkeypatch):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))


@pytest.mark.parametrize(("first", "second"), [(True, True), (True, False), (False, True)])
def test_a_timing_is_alone(first, second):
    with (
        processor_lock(after_tries(2), exclusive=first),
        pytest.raises(Stopped),
        processor_lock(after_tries(5), exclusive=second),
    ):
        pass


def test_builds_share_but_do_not_overtake_a_waiting_timing():
    waiting, tries, order = threading.Event(), [], []

    def timing():
        with processor_lock(lambda: tries.append(1) or (len(tries) > 2 and waiting.set()), exclusive=True):
            order.append("timed")

    timer = threading.Thread(target=timing)
    with processor_lock(after_tries(2), exclusive=False), processor_lock(after_tries(2), exclusive=False):
        timer.start()
        assert waiting.wait(30)
        with pytest.raises(Stopped), processor_lock(after_tries(5), exclusive=False):
            pass
        order.append("built")
    timer.join()
    assert order == ["built", "timed"]


def test_long_work_gives_way_to_whoever_waits_and_its_clock_stands_still(monkeypatch):
    monkeypatch.setattr(processor_lock_module, "TURN_SECONDS", 0.05)
    order, readings = [], []

    @contextmanager
    def paused():
        order.append("paused")
        yield
        order.append("resumed")

    def other():
        with processor_lock(never, exclusive=True):
            readings.extend([clock.monotonic(), time.sleep(0.01) or clock.monotonic()])
            order.append("other")

    with processor_lock(never, exclusive=False) as turn:
        time.sleep(0.1)
        turn.give_way(paused())
        assert order == []  # nobody waits
        (waiter := threading.Thread(target=other)).start()
        while "other" not in order:
            turn.give_way(paused())
    waiter.join()
    assert order[-3:] == ["paused", "other", "resumed"] and readings[0] == readings[1]


def test_a_pause_counts_neither_against_a_calls_limit_nor_in_its_time():
    script = """
import time
from tuner.measure import limits
limits.become_expendable()
with limits.time_limit(1.5) as paused:
    print(flush=True)
    input()
    time.sleep(0.3)
    print(paused() > 1.5, flush=True)
    time.sleep(60)
"""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True, "process_group": 0}
    with subprocess.Popen([sys.executable, "-c", script], **pipes) as child, closing(Nursery()) as nursery:
        child.stdout.readline()
        with nursery.paused(child.pid):
            time.sleep(2)
        assert (child.communicate("\n")[0], child.returncode) == ("True\n", -signal.SIGALRM)
