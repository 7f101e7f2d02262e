import pytest

from tests.service.processes import Server


@pytest.fixture(scope="module")
def scripted(new_database_url, tmp_path_factory):
    """A scripted server on each engine, with one slot for long jobs."""
    url = new_database_url()
    with Server(
        tmp_path_factory.mktemp("home"), scripted=True, database_url=url, searches=1, warm_searches=2
    ) as running:
        running.database_url = url
        yield running
