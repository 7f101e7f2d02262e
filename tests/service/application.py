"""The HTTP application alone, in this process. It runs no jobs."""

from contextlib import closing, contextmanager

from fastapi.testclient import TestClient

from db.schema import open_database
from service.api.app import create_app
from service.operations.service import open_service
from service.settings import Settings

LOOPBACK = "http://127.0.0.1:8000"


@contextmanager
def application(home, database=None, **changes):
    # As a cluster that no worker has joined, so that jobs stay queued.
    settings = Settings(home=home, cluster="127.0.0.1:0", **changes)
    with (
        closing(database or open_database(settings.database)) as database,
        open_service(settings, database, None) as service,
        TestClient(create_app(service), LOOPBACK) as http,
    ):
        http.database = database
        yield http
