"""A client for a Tilewright server."""

import json
import os
import time
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, Self
from urllib.parse import quote

import httpx
import numpy as np

from tilewright.bundle import Bundle
from tilewright.kernel import Kernel
from tilewright.loading import load

ModelFile = str | os.PathLike[str] | bytes

_UNFINISHED = ("queued", "running")
_POLL_SECONDS = 30.0
_OUTAGE_SECONDS = 60.0  # how long a wait bears with a server that is restarting


class Record(dict[str, Any]):
    """A JSON object from the server. `job["state"]` and `job.state` are the same."""

    def __getattr__(self, name: str) -> Any:
        try:
            return self[name]
        except KeyError:
            raise AttributeError(name) from None


class ServiceError(Exception):
    """The server said no, or could not be reached. `problem` is its problem document, if it sent one."""

    def __init__(self, detail: str, problem: Mapping[str, Any] | None = None) -> None:
        super().__init__(detail)
        self.problem = Record(problem or {})
        self.status: int | None = self.problem.get("status")


class JobFailed(ServiceError):
    """A job ended with no kernel to offer."""

    def __init__(self, job: Record) -> None:
        super().__init__(f"job {job.id} {job.state}: {job.error or 'it had no kernel yet'}")
        self.job = job


class Client:
    """`token` defaults to TILEWRIGHT_TOKEN.

    `tune`, `submit` and `lookup` take the fields of a job: `source` (or `operator=` or `einsum=`), `params`, `target`,
    `device`, `trials`, `seconds`, `seed`, `threads`, `rewrites`, `schedule` and `start`.
    """

    def __init__(
        self,
        url: str = "http://127.0.0.1:8000",
        token: str | None = None,
        *,
        timeout: float = 60.0,
        transport: httpx.BaseTransport | None = None,
    ) -> None:
        token = (token or os.environ.get("TILEWRIGHT_TOKEN", "")).strip()
        headers = {b"Authorization": f"Bearer {token}".encode()} if token else {}
        self.url, self._timeout = url if "://" in url else f"http://{url}", timeout
        try:
            self._http = httpx.Client(base_url=self.url, headers=headers, transport=transport)
        except httpx.InvalidURL as error:
            raise ServiceError(f"{url} is not a URL: {error}") from None

    def tune(self, source: str | None = None, params: Mapping[str, float] | None = None, **fields: Any) -> Kernel:
        """Submit a job, wait for it and load its kernel. Ctrl-C cancels the job, whose best kernel stays stored."""
        return self._result(self.submit(source, params, **fields))

    def tune_model(self, model: ModelFile, params: Mapping[str, int] | None = None, **fields: Any) -> Kernel:
        """Like `tune`, for an ONNX file's path or bytes. `params` fixes its symbolic dimensions."""
        return self._result(self.submit_model(model, params, **fields))

    def submit_model(
        self,
        model: ModelFile,
        params: Mapping[str, int] | None = None,
        *,
        name: str | None = None,
        idempotency_key: str | None = None,
        **fields: Any,
    ) -> Record:
        """The file must hold its weights. `name` defaults to the file's."""
        content, stem = (model, "model") if isinstance(model, bytes) else (Path(model).read_bytes(), Path(model).stem)
        headers = {"Idempotency-Key": idempotency_key} if idempotency_key else {}
        files, options = {"model": (f"{name or stem}.onnx", content)}, json.dumps(_body(None, params, fields))
        return self._record("POST", "models", files=files, data={"options": options}, headers=headers)

    def submit(
        self,
        source: str | None = None,
        params: Mapping[str, float] | None = None,
        *,
        idempotency_key: str | None = None,
        **fields: Any,
    ) -> Record:
        headers = {"Idempotency-Key": idempotency_key} if idempotency_key else {}
        return self._record("POST", "jobs", json=_body(source, params, fields), headers=headers)

    def job(self, job: Record | str, wait: float = 0) -> Record:
        """The job as it is now, or as soon as it ends within `wait` seconds."""
        return self._record("GET", f"jobs/{_id(job)}", params={"wait": wait}, timeout=self._timeout + wait)

    def wait(self, job: Record | str) -> Record:
        """The job once it has ended."""
        *_, ended = self.watch(job, _POLL_SECONDS)
        return ended

    def watch(self, job: Record | str, every: float = 1.0) -> Iterator[Record]:
        """The job at intervals, and last as it ended. A restart of the server or its database is waited out."""
        down_since = None
        while True:
            try:
                now, down_since = self.job(job, every), None
            except ServiceError as error:
                down_since = down_since or time.monotonic()
                if error.status not in (None, 502, 503, 504) or time.monotonic() - down_since > _OUTAGE_SECONDS:
                    raise
                time.sleep(0.5)
                continue
            yield now
            if now.state not in _UNFINISHED:
                return

    def cancel(self, job: Record | str) -> Record:
        """Stop a job. It keeps its best kernel so far."""
        return self._record("POST", f"jobs/{_id(job)}/cancel")

    def delete(self, job: Record | str) -> None:
        self._send("DELETE", f"jobs/{_id(job)}")

    def prune(self, older_than_days: float) -> int:
        """Delete the jobs that ended that long ago, and say how many. Best kernels stay."""
        return int(
            self._record("POST", "jobs/prune", params={"older_than_days": older_than_days}, timeout=None).deleted
        )

    def lookup(
        self, source: str | None = None, params: Mapping[str, float] | None = None, **fields: Any
    ) -> Kernel | None:
        """The best stored kernel, if there is one. Never tunes."""
        try:
            found = self._record("POST", "kernels/lookup", json=_body(source, params, fields))
        except ServiceError as error:
            if error.status == 404:
                return None
            raise
        return self._load(found.id, found)

    def kernel(self, kernel: Record | str) -> Record:
        return self._record("GET", f"kernels/{_id(kernel)}")

    def bundle(self, kernel: Record | str) -> bytes:
        """The zip, for `tilewright.load`."""
        return self._send("GET", f"kernels/{_id(kernel)}/bundle").content

    def items(self, path: str, **filters: Any) -> Iterator[Record]:
        """Every item of a list such as "jobs", "jobs/7/trials", "kernels", "workers", "operators" or "targets"."""
        query = {name: value for name, value in filters.items() if value is not None}
        while True:
            page = self._record("GET", path, params=query)
            yield from page["items"]
            if not page.next_page_token:
                return
            query["page_token"] = page.next_page_token

    def close(self) -> None:
        self._http.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _result(self, job: Record) -> Kernel:
        try:
            job = self.wait(job)
        except KeyboardInterrupt:
            self.cancel(job)
            raise
        if job.state == "failed" or job.kernel_id is None:
            raise JobFailed(job)
        return self._load(job.kernel_id, job)

    def _load(self, kernel_id: str, asked: Record) -> Kernel:
        """The kernel may have been tuned under other names."""
        return load(Bundle.read(self.bundle(kernel_id)).renamed([tensor.name for tensor in asked.inputs]))

    def _record(self, method: str, path: str, **options: Any) -> Record:
        reply = self._send(method, path, **options)
        if reply.headers.get("content-type") != "application/json":
            raise ServiceError(f"{self.url} does not answer as a Tilewright server", {"status": reply.status_code})
        record: Record = reply.json(object_hook=Record)
        return record

    def _send(self, method: str, path: str, **options: Any) -> httpx.Response:
        try:
            reply = self._http.request(method, f"/v1/{path}", **{"timeout": self._timeout, **options})
        except httpx.TransportError as error:
            raise ServiceError(f"cannot reach {self.url}: {error}") from None
        if reply.is_success:
            return reply
        if reply.headers.get("content-type") == "application/problem+json":
            raise ServiceError(reply.json()["detail"], reply.json())
        raise ServiceError(
            f"{self.url} answered {reply.status_code} {reply.reason_phrase}", {"status": reply.status_code}
        )


def _id(thing: Record | str) -> str:
    return quote(str(thing["id"] if isinstance(thing, Mapping) else thing), safe="")


def _body(source: str | None, params: Mapping[str, float] | None, fields: Mapping[str, Any]) -> dict[str, Any]:
    numbers = params and {
        name: value.item() if isinstance(value, np.generic) else value for name, value in params.items()
    }
    return {name: value for name, value in {"source": source, "params": numbers, **fields}.items() if value is not None}
