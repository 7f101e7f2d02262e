import threading

import pytest

from tuner.measure.processor_lock import processor_lock
from tuner.processes.stopping import Stopped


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

    def time():
        with processor_lock(lambda: tries.append(1) or (len(tries) > 2 and waiting.set()), exclusive=True):
            order.append("timed")

    timer = threading.Thread(target=time)
    with processor_lock(after_tries(2), exclusive=False), processor_lock(after_tries(2), exclusive=False):
        timer.start()
        assert waiting.wait(30)
        with pytest.raises(Stopped), processor_lock(after_tries(5), exclusive=False):
            pass
        order.append("built")
    timer.join()
    assert order == ["built", "timed"]
