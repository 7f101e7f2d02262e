import os
import signal
import time
from contextlib import contextmanager

import pytest

from tuner.processes.rpc import Child, ChildDied
from tuner.processes.stopping import Stopped


@contextmanager
def dividing(numerator):
    acts = {"die": lambda: os.kill(os.getpid(), signal.SIGKILL), "hang": lambda: time.sleep(600)}
    yield lambda request: acts[request]() if request in acts else numerator / request


@pytest.fixture
def child(request):
    child = Child(f"{__name__}:dividing", 12, environment={"PYTHONPATH": str(request.config.rootpath)})
    yield child
    child.end()


def test_answers_errors_and_a_death_all_reach_the_caller(child):
    with pytest.raises(ZeroDivisionError) as raised:
        child.call(0)
    assert "numerator / request" in raised.value.__notes__[0]
    assert child.call(4) == 3
    with pytest.raises(ChildDied, match="was killed by SIGKILL"):
        child.call("die")


def test_a_call_can_be_abandoned(child):
    child.call(1)
    with pytest.raises(Stopped):
        child.call("hang", stop=lambda: True)
    assert child.end() == -signal.SIGKILL
