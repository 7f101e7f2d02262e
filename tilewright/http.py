"""The HTTP under a `Client`. It stands apart so that local work need not import an HTTP library."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import httpx

from tilewright.records import Record, ServiceError


class Http:
    """Paths are under /v1. `wait` is how much longer than usual a reply may take."""

    def __init__(self, url: str, token: str, timeout: float, transport: httpx.BaseTransport | None) -> None:
        self.url, self._timeout = url, timeout
        headers = {b"Authorization": f"Bearer {token}".encode()} if token else {}
        try:
            self._http = httpx.Client(base_url=url, headers=headers, transport=transport)
        except httpx.InvalidURL as error:
            raise ServiceError(f"{url} is not a URL: {error}") from None

    def record(self, method: str, path: str, wait: float, **options: Any) -> Record:
        with self._exchange(method, path, wait, **options) as reply:
            return self._record(reply)

    def chunks(self, path: str) -> Iterator[bytes]:
        with self._exchange("GET", path) as reply:
            yield from reply.iter_bytes()

    def close(self) -> None:
        self._http.close()

    def _record(self, reply: httpx.Response) -> Record:
        if reply.status_code == httpx.codes.NO_CONTENT:
            return Record()
        if reply.headers.get("content-type") != "application/json":
            raise ServiceError(f"{self.url} does not answer as a Tilewright server", {"status": reply.status_code})
        record: Record = json.loads(reply.read(), object_hook=Record)
        return record

    @contextmanager
    def _exchange(self, method: str, path: str, wait: float = 0, **options: Any) -> Iterator[httpx.Response]:
        """A successful reply, whose body has yet to be read."""
        timeout = httpx.Timeout(self._timeout, read=self._timeout + wait)
        try:
            with self._http.stream(method, f"/v1/{path}", timeout=timeout, **options) as reply:
                if reply.is_success:
                    yield reply
                    return
                reply.read()
        except httpx.TransportError as error:
            raise ServiceError(f"cannot reach {self.url}: {error}") from None
        if reply.headers.get("content-type") == "application/problem+json":
            raise ServiceError(reply.json()["detail"], reply.json())
        raise ServiceError(
            f"{self.url} answered {reply.status_code} {reply.reason_phrase}", {"status": reply.status_code}
        )
