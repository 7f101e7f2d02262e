import pytest

from tests.tools import require
from tuner.targets.table import open_bench


@pytest.fixture(scope="package", autouse=True)
def bench():
    require("qemu-hexagon")
    with open_bench("hexagon-sim") as opened:
        yield opened
