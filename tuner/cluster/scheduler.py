"""The Dask scheduler inside a server."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from tuner.cluster import roster
from tuner.cluster.roster import WorkerInfo
from tuner.cluster.transport import BackgroundLoop, ClusterError, Endpoint, import_distributed

_SILENCE = "20s"  # after which a worker is given up, and its work goes to others
_WORKERS_LOST = 20  # after which a task is given up; a kernel runs in a child, so it cannot be the cause
_LOOPBACK_FOR = {"0.0.0.0": "127.0.0.1", "::": "::1"}


class Scheduler:
    """Listens on a thread of its own until closed. Port 0 picks a free one. `address` reaches it from this machine."""

    def __init__(self, address: str, certificates: Path | None = None) -> None:
        endpoint = Endpoint.parse(address, certificates)
        security = endpoint.security()
        self._loop = BackgroundLoop()
        try:
            self._scheduler = self._loop.start(_start(endpoint, security)).result()
        except (OSError, RuntimeError) as error:
            self._loop.close()
            raise ClusterError(f"cannot listen for workers at {endpoint}: {error.__cause__ or error}") from None
        self.address = str(replace(endpoint, host=_reachable(endpoint), port=self._scheduler.port))

    def workers(self) -> list[WorkerInfo]:
        async def rows() -> list[tuple[str, str, bool, float]]:
            return roster.rows_of(self._scheduler)

        return roster.workers_in(self._loop.start(rows()).result())

    def close(self) -> None:
        if not self._loop.closed:
            self._loop.start(self._scheduler.close()).result()
            self._loop.close()

    def __enter__(self) -> "Scheduler":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def _reachable(endpoint: Endpoint) -> str:
    return _LOOPBACK_FOR.get(endpoint.host, endpoint.host)


async def _start(endpoint: Endpoint, security: Any) -> Any:
    class Embedded(import_distributed().Scheduler):  # type: ignore[misc]
        def start_http_server(self, *_: object, **__: object) -> None:
            """Dask would open this port even with its dashboard off."""

        async def listen(self, *arguments: object, **options: object) -> None:
            # On a wildcard, Dask would otherwise find its own address by routing to a public one.
            await super().listen(*arguments, default_host=_reachable(endpoint), **options)

    scheduler = Embedded(
        host=endpoint.url,
        port=endpoint.port,
        protocol=endpoint.protocol,
        security=security,
        dashboard=False,
        worker_ttl=_SILENCE,
        allowed_failures=_WORKERS_LOST,
    )
    scheduler.handlers["tilewright_workers"] = lambda: roster.rows_of(scheduler)
    return await scheduler
