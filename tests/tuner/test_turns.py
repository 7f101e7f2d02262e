import threading

import pytest

from tuner.turns import Stopped, turn


def after_tries(count):
    answers = iter([False] * count)
    return lambda: next(answers, True)


@pytest.fixture(autouse=True)
def own_locks(tmp_path, monkeypatch):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))


@pytest.mark.parametrize(("first", "second"), [(True, True), (True, False), (False, True)])
def test_a_timing_is_alone(first, second):
    with turn(after_tries(2), alone=first), pytest.raises(Stopped), turn(after_tries(5), alone=second):
        pass


def test_builds_share_but_do_not_overtake_a_waiting_timing():
    waiting, tries, order = threading.Event(), [], []

    def time():
        with turn(lambda: tries.append(1) or (len(tries) > 2 and waiting.set()), alone=True):
            order.append("timed")

    timer = threading.Thread(target=time)
    with turn(after_tries(2), alone=False), turn(after_tries(2), alone=False):
        timer.start()
        assert waiting.wait(30)
        with pytest.raises(Stopped), turn(after_tries(5), alone=False):
            pass
        order.append("built")
    timer.join()
    assert order == ["built", "timed"]
