"""Addresses, when TLS is required, and an event loop for Dask to run on."""

import asyncio
import ipaddress
import logging
import threading
from collections.abc import Coroutine
from concurrent.futures import Future
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from typing import Any, TypeVar
from urllib.parse import urlsplit

T = TypeVar("T")

AUTHORITY, CERTIFICATE, KEY = "ca.pem", "cluster.pem", "cluster.key"

_SETTINGS = {
    # Nothing may wake often on a machine that is timing kernels.
    "distributed.worker.profile.enabled": False,
    "distributed.admin.system-monitor.gil.enabled": False,
    "distributed.admin.system-monitor.interval": "5s",
    "distributed.admin.tick.interval": "500ms",
    "distributed.admin.tick.limit": "1h",
    "distributed.scheduler.http.routes": [],
    "distributed.worker.http.routes": [],
    "distributed.comm.timeouts.connect": "5s",
}


class ClusterError(RuntimeError):
    """The cluster cannot be set up or reached. The message is meant for the user."""


def import_extra(module: str) -> Any:
    try:
        return import_module(module)
    except ImportError as error:
        raise ClusterError(f"clusters need {error.name}: pip install 'tilewright[cluster]'") from None


def import_distributed() -> Any:
    distributed = import_extra("distributed")
    import_extra("dask").config.set(_SETTINGS)
    logging.getLogger("distributed").setLevel(logging.WARNING)
    return distributed


@dataclass(frozen=True)
class Endpoint:
    """Tasks are pickles, so whoever reaches a listener can run code. Off loopback, both ends need certificates."""

    host: str
    port: int
    certificates: Path | None

    def __post_init__(self) -> None:
        if self.certificates is None and not self.is_loopback:
            raise ClusterError(
                f"{self.host} is not a loopback address, so the cluster needs mutual TLS: "
                "make certificates, and give their folder to the server and to every worker"
            )

    @staticmethod
    def parse(address: str, certificates: Path | None) -> "Endpoint":
        try:
            parts = urlsplit(address if "://" in address else f"tcp://{address}")
            host, port = parts.hostname, parts.port
        except ValueError:
            host = port = None
        if not host or port is None or parts.scheme not in ("tcp", "tls") or parts.path.strip("/"):
            raise ClusterError(f"a cluster's address is HOST:PORT, such as 127.0.0.1:8786, not {address!r}")
        if parts.scheme == "tls" and certificates is None:
            raise ClusterError(f"{address} needs a folder of certificates")
        return Endpoint("127.0.0.1" if host == "localhost" else host, port, certificates)

    @property
    def is_loopback(self) -> bool:
        try:
            return ipaddress.ip_address(self.host).is_loopback
        except ValueError:
            return False

    @property
    def protocol(self) -> str:
        return "tls" if self.certificates else "tcp"

    @property
    def url(self) -> str:
        return f"{self.protocol}://{self}"

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"

    def security(self) -> Any:
        make = import_distributed().Security
        if self.certificates is None:
            return make(require_encryption=False)
        authority, certificate, key = (str(Path(self.certificates, name)) for name in (AUTHORITY, CERTIFICATE, KEY))
        files = {f"tls_{role}_cert": certificate for role in ("scheduler", "worker", "client")}
        files |= {f"tls_{role}_key": key for role in ("scheduler", "worker", "client")}
        security = make(require_encryption=True, tls_ca_file=authority, **files)
        try:
            security.get_connection_args("client")
        except OSError as error:
            expected = f"{AUTHORITY}, {CERTIFICATE} and {KEY}"
            raise ClusterError(f"{self.certificates} must hold a readable {expected}: {error}") from None
        return security


class BackgroundLoop:
    def __init__(self) -> None:
        started: Future[tuple[asyncio.AbstractEventLoop, asyncio.Event]] = Future()

        async def idle() -> None:
            done = asyncio.Event()
            started.set_result((asyncio.get_running_loop(), done))
            await done.wait()

        self._thread = threading.Thread(target=asyncio.run, args=(idle(),), name="tilewright-cluster", daemon=True)
        self._thread.start()
        self._loop, self._done = started.result()

    @property
    def closed(self) -> bool:
        return self._loop.is_closed()

    def start(self, work: Coroutine[Any, Any, T]) -> Future[T]:
        return asyncio.run_coroutine_threadsafe(work, self._loop)

    def close(self) -> None:
        self._loop.call_soon_threadsafe(self._done.set)
        self._thread.join(5)
