"""A client for a verb. With no server named, the same application runs inside the command."""

from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager

import httpx
from anyio.from_thread import BlockingPortal, start_blocking_portal

from service import logs
from service.settings import Settings
from tilewright.client import Client


@contextmanager
def connect(settings: Settings, runs_jobs: bool = False) -> Iterator[Client]:
    if settings.server:
        with Client(settings.server, settings.token.get_secret_value() if settings.token else None) as client:
            yield client
        return

    from service.api.app import create_app
    from service.cli.storage import open_storage
    from service.jobs.fleet import open_fleet

    quiet = {} if "log_level" in settings.model_fields_set else {"log_level": "warning"}
    settings = settings.model_copy(update={"cluster": None, "warm_searches": 1, **quiet})
    logs.configure(settings)
    with ExitStack() as stack:
        database = stack.enter_context(closing(open_storage(settings)))
        fleet = stack.enter_context(closing(open_fleet(settings))) if runs_jobs else None
        app = create_app(settings, database, fleet, embedded=True)
        portal = stack.enter_context(start_blocking_portal())
        stack.enter_context(portal.wrap_async_context_manager(app.router.lifespan_context(app)))
        yield stack.enter_context(Client(transport=_InProcess(httpx.ASGITransport(app), portal)))


class _InProcess(httpx.BaseTransport):
    def __init__(self, application: httpx.ASGITransport, portal: BlockingPortal) -> None:
        self._application, self._portal = application, portal

    def handle_request(self, request: httpx.Request) -> httpx.Response:
        reply = self._portal.call(self._application.handle_async_request, request)
        return httpx.Response(reply.status_code, headers=reply.headers, content=self._portal.call(reply.aread))
