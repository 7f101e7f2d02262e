"""The client that a verb uses: a server's if one is named, and otherwise one that works on the local database."""

from contextlib import AbstractContextManager

from service.settings import Settings
from tilewright.client import Client


def connect(
    settings: Settings, runs_jobs: bool = False, started: float | None = None
) -> AbstractContextManager[Client]:
    if settings.server:
        return Client(settings.server, settings.token.get_secret_value() if settings.token else None)

    from service.local import local_client  # which imports the compiler and the tuner

    return local_client(settings, runs_jobs, started)
