from importlib.util import find_spec

import pytest

from tests.tools import missing


@pytest.fixture(autouse=True)
def _needs_linux_wheels():
    if not find_spec("cuda"):
        missing("cuda-bindings is not installed")
