"""`tilewright serve`."""

import asyncio
import gc
import logging
import signal
import socket
from argparse import Namespace
from contextlib import closing

import uvicorn
from fastapi import FastAPI

from db import tokens
from service import logs
from service.api.access import is_loopback
from service.api.app import create_app
from service.errors import Refusal
from service.jobs.fleet import open_fleet
from service.jobs.supervisor import SEARCHER
from service.operations.service import open_service
from service.settings import Settings
from service.storage import open_storage

log = logging.getLogger(__name__)


class Server(uvicorn.Server):
    def __init__(self, app: FastAPI) -> None:
        super().__init__(
            uvicorn.Config(app, lifespan="on", log_config=None, access_log=False, timeout_graceful_shutdown=5)
        )
        self._app = app

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        self._app.state.waiters.close()  # or uvicorn would wait for every reply that `?wait=` holds
        await super().shutdown(sockets)
        if cancelled := self.server_state.tasks:  # each still has to say that the server is stopping
            await asyncio.wait(cancelled, timeout=1)


def serve(_: Namespace, settings: Settings, searcher: str = SEARCHER) -> int:
    logs.configure(settings)
    with closing(open_storage(settings)) as database:
        with database.read() as session:
            if not is_loopback(settings.host) and not tokens.in_use(session):
                raise Refusal(403, f"to listen on {settings.host}, first make a token: tilewright tokens create NAME")
        with (
            _listen(settings.host, settings.port) as listener,
            closing(open_fleet(settings)) as fleet,
            open_service(settings, database, fleet, searcher=searcher) as service,
        ):
            service.analysts.warm_up()
            server = Server(create_app(service))
            # Uvicorn raises its signal again once it has stopped; this makes that an orderly exit.
            for stop in (signal.SIGINT, signal.SIGTERM):
                signal.signal(stop, server.handle_exit)
            host = f"[{settings.host}]" if ":" in settings.host else settings.host
            print(f"Tilewright is serving at http://{host}:{listener.getsockname()[1]}", flush=True)
            if fleet.address:
                print(f"Workers join with: tilewright worker {fleet.address}", flush=True)
            gc.freeze()  # or each full collection would walk every imported object, and stall all replies meanwhile
            server.run([listener])
    log.info("stopped")
    return 0 if server.started else 1


def _listen(host: str, port: int) -> socket.socket:
    try:
        listener = socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except OSError as error:
        raise Refusal(503, f"cannot listen on {host}:{port}: {error.strerror}") from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # asyncio does so only for sockets of its own
    return listener
