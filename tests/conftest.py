import os
import subprocess
import sys

import pytest

from tests import postgres
from tests.tools import missing

OPEN_OPENCL = """
from tilewright.gpu.driver import DeviceError, open_driver
try:
    open_driver("opencl")
except DeviceError as error:
    print(error)
"""


@pytest.fixture(scope="session", autouse=True)
def _away_from_the_users_data(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.startswith("TILEWRIGHT_")]:
            patch.delenv(name)
        patch.delenv("PYTHONDONTWRITEBYTECODE", raising=False)  # or every child would compile the project anew
        patch.setenv("TILEWRIGHT_HOME", str(tmp_path_factory.mktemp("home")))
        yield


@pytest.fixture(scope="session")
def postgres_url():
    if postgres.VARIABLE in os.environ:
        yield os.environ[postgres.VARIABLE]
        return
    if not postgres.programs():
        missing("PostgreSQL is not installed")
    with postgres.Postgres() as running:
        yield running.url


@pytest.fixture(scope="module", params=["sqlite", "postgresql"])
def new_database_url(request, tmp_path_factory):
    """A function that makes an empty database. Whatever uses it runs on both engines."""
    if request.param == "sqlite":
        return lambda: f"sqlite:///{tmp_path_factory.mktemp('database')}/test.db"
    url = request.getfixturevalue("postgres_url")
    return lambda: postgres.new_database(url)


@pytest.fixture(scope="session")
def server(tmp_path_factory):
    """A real server, shared by all the tests that need not disturb it."""
    from tests.service.processes import Server

    with Server(tmp_path_factory.mktemp("server")) as running:
        yield running


@pytest.fixture(scope="session")
def opencl_device():
    """Asks in another process, so that this one never loads a platform."""
    if reason := subprocess.check_output([sys.executable, "-c", OPEN_OPENCL], text=True).strip():
        missing(reason)
