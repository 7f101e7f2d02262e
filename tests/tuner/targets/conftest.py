import subprocess
import sys

import pytest

from tests.tools import missing

OPEN_OPENCL = """
from tilewright.gpu.driver import DeviceError, open_driver
try:
    open_driver("opencl")
except DeviceError as error:
    print(error)
"""


@pytest.fixture(scope="session")
def opencl_device():
    """Asks in another process, so that this one never loads a platform."""
    if reason := subprocess.check_output([sys.executable, "-c", OPEN_OPENCL], text=True).strip():
        missing(reason)
