"""A search's connection to its server's scheduler."""

import asyncio
import uuid
from collections.abc import Callable
from concurrent.futures import Future
from pathlib import Path
from typing import Any, TypeVar

from tuner.cluster import roster
from tuner.cluster.bench import DaskBench
from tuner.cluster.roster import WorkerInfo
from tuner.cluster.transport import BackgroundLoop, ClusterError, Endpoint, import_distributed
from tuner.records import Device

T = TypeVar("T")


class Cluster:
    def __init__(self, address: str, certificates: Path | None = None) -> None:
        self._endpoint = Endpoint.parse(address, certificates)
        security = self._endpoint.security()

        async def connect() -> Any:
            make = import_distributed().Client
            return await make(self._endpoint.url, security=security, asynchronous=True, set_as_default=False)

        self._loop = BackgroundLoop()
        try:
            self._client = self._loop.start(connect()).result()
        except OSError as error:
            self._loop.close()
            raise self._unreachable(error) from None

    def workers(self) -> list[WorkerInfo]:
        async def rows() -> Any:
            if self._client.scheduler is None:
                raise ConnectionError("the connection is closed")
            return await self._client.scheduler.tilewright_workers()

        try:
            return roster.workers_in(self._loop.start(rows()).result())
        except OSError as error:
            raise self._unreachable(error) from None

    def bench(self, device: Device, on_waiting: Callable[[str | None], None] = lambda _: None) -> DaskBench:
        """`on_waiting` is told what is lacking when no worker has such a device, and `None` once one has again."""
        return DaskBench(self, device, on_waiting)

    def submit(
        self, device: Device, function: Callable[..., T], *arguments: object, address: str | None = None
    ) -> Future[T]:
        """Call `function` on a worker with such a device. Cancelling the future reaches the worker.

        If the worker dies the call goes to another, unless `address` names the only one that may take it.
        """

        async def call() -> T:
            if self._client.status != "running":
                raise self._unreachable("the connection is closed")
            key, resources = f"{function.__name__}-{uuid.uuid4()}", {roster.resource(device): 1}
            future = self._client.submit(function, *arguments, key=key, resources=resources, workers=address)
            try:
                result: T = await future
                return result
            except import_distributed().KilledWorker as error:
                raise ClusterError(f"workers kept dying: {error}") from None
            except (import_distributed().CancelledError, asyncio.CancelledError) as error:
                task = asyncio.current_task()
                if task and task.cancelling():
                    raise
                raise self._unreachable(error) from None
            finally:
                future.release()

        return self._loop.start(call())

    def close(self) -> None:
        async def disconnect() -> None:
            await self._client.close()

        if not self._loop.closed:
            self._loop.start(disconnect()).result()
            self._loop.close()

    def __enter__(self) -> "Cluster":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _unreachable(self, cause: object) -> ClusterError:
        return ClusterError(f"cannot reach the scheduler at {self._endpoint}: {cause}")
