"""A client for a Tilewright server."""

import os
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, Self
from urllib.parse import quote

from tilewright.bundle import Bundle
from tilewright.definitions import Params, plain
from tilewright.files import replace_file
from tilewright.kernel import Kernel
from tilewright.loading import load
from tilewright.records import JobFailed, Record, ServiceError
from tilewright.uploads import ModelUpload, external_files

if TYPE_CHECKING:
    import httpx

__all__ = ["Client", "JobFailed", "Record", "ServiceError"]

ModelFile = str | os.PathLike[str] | bytes
ModelPath = Literal["models", "models/lookup"]
Query = Mapping[str, Any] | None

_UNFINISHED = ("queued", "running")
_POLL_SECONDS = 30.0
_OUTAGE_SECONDS = 60.0  # how long a wait bears with a server that is restarting
_LONG_SECONDS = 24 * 3600.0  # how long storing or deleting gigabytes may keep a reply waiting
_LARGE_BYTES = 64 << 20  # before sending more, it is worth asking for the server's limit


class Client:
    """`token` defaults to TILEWRIGHT_TOKEN.

    `tune`, `submit` and `lookup` take the fields of a job: `source` (or `operator=` or `einsum=`), `params`, `target`,
    `device`, `trials`, `seconds`, `seed`, `threads`, `rewrites`, `schedule`, `start` and `gradient`. A parameter that
    varies from call to call is `{"min": 1, "max": 512, "typical": [32]}`, or `range(1, 513)`.
    """

    def __init__(
        self,
        url: str = "http://127.0.0.1:8000",
        token: str | None = None,
        *,
        timeout: float = 60.0,
        transport: "httpx.BaseTransport | None" = None,
    ) -> None:
        from tilewright.http import Http

        self.url = url if "://" in url else f"http://{url}"
        self._http = Http(self.url, (token or os.environ.get("TILEWRIGHT_TOKEN", "")).strip(), timeout, transport)

    def tune(self, source: str | None = None, params: Params = None, **fields: Any) -> Kernel:
        """Submit a job, wait for it and load its kernel. Ctrl-C cancels the job, whose best kernel stays stored."""
        return self._result(self.submit(source, params, **fields))

    def tune_model(self, model: ModelFile, params: Params = None, **fields: Any) -> Kernel:
        """Like `tune`, for an ONNX file's path or bytes. `params` sizes its symbolic dimensions."""
        return self._result(self.submit_model(model, params, **fields))

    def submit_model(
        self,
        model: ModelFile,
        params: Params = None,
        *,
        name: str | None = None,
        idempotency_key: str | None = None,
        **fields: Any,
    ) -> Record:
        """Files of external data are found beside the model, and all are streamed. `name` defaults to the file's."""
        return self._send_model("models", model, name, _body(None, params, fields), idempotency_key)

    def submit(
        self,
        source: str | None = None,
        params: Params = None,
        *,
        idempotency_key: str | None = None,
        **fields: Any,
    ) -> Record:
        return self._call("POST", "jobs", body=_body(source, params, fields), key=idempotency_key)

    def job(self, job: Record | str, wait: float = 0) -> Record:
        """The job as it is now, or as soon as it ends within `wait` seconds."""
        return self._call("GET", f"jobs/{_id(job)}", {"wait": wait}, wait=wait)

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
        return self._call("POST", f"jobs/{_id(job)}/cancel", wait=_LONG_SECONDS)

    def delete(self, job: Record | str) -> None:
        """Delete a job that has ended, and its trials. Best kernels stay."""
        self._call("DELETE", f"jobs/{_id(job)}", wait=_LONG_SECONDS)

    def delete_kernel(self, kernel: Record | str) -> None:
        """Delete a kernel, or a model with the weights and the layers that nothing else uses."""
        self._call("DELETE", f"kernels/{_id(kernel)}", wait=_LONG_SECONDS)

    def prune(self, older_than_days: float) -> int:
        """Delete the jobs that ended that long ago, and say how many. Best kernels stay."""
        return int(self._call("POST", "jobs/prune", {"older_than_days": older_than_days}, wait=_LONG_SECONDS).deleted)

    def lookup(self, source: str | None = None, params: Params = None, **fields: Any) -> Kernel | None:
        """The best stored kernel, if there is one. It may be one whose ranges hold these sizes. Never tunes."""
        return self._look_up(lambda: self.find(source, params, **fields))

    def lookup_model(self, model: ModelFile, params: Params = None, **fields: Any) -> Kernel | None:
        """Like `lookup`, for an ONNX file's path or bytes."""
        return self._look_up(lambda: self.find(None, params, model=model, **fields))

    def find(self, source: str | None = None, params: Params = None, **fields: Any) -> Record:
        """The record of what `lookup` would load, or with `model=` of what `lookup_model` would. Else raises a 404."""
        if (model := fields.pop("model", None)) is not None:
            return self._send_model("models/lookup", model, fields.pop("name", None), _body(None, params, fields), None)
        return self._call("POST", "kernels/lookup", body=_body(source, params, fields))

    def kernel(self, kernel: Record | str) -> Record:
        return self._call("GET", f"kernels/{_id(kernel)}")

    def bundle(self, kernel: Record | str) -> bytes:
        """The zip, for `tilewright.load`. For a large model, prefer `download`."""
        return b"".join(self._fetch(_id(kernel), "bundle"))

    def download(self, kernel: Record | str, path: str | os.PathLike[str]) -> None:
        """Stream the zip to a file. One that is there already is replaced only once all has arrived."""
        replace_file(path, self._fetch(_id(kernel), "bundle"))

    def source(self, kernel: Record | str) -> str:
        """The generated source."""
        return b"".join(self._fetch(_id(kernel), "source")).decode()

    def items(self, path: str, **filters: Any) -> Iterator[Record]:
        """Every item of a list such as "jobs", "jobs/7/trials", "kernels", "workers", "operators" or "targets"."""
        query = {name: value for name, value in filters.items() if value is not None}
        while True:
            page = self._call("GET", path, query)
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
        return load(self._renamed(job.kernel_id, job, job.get("sizes", [])))

    def _look_up(self, ask: Callable[[], Record]) -> Kernel | None:
        """A size that the request fixes is bound, so the call is the same whether the ranges are wider or not."""
        try:
            found = ask()
        except ServiceError as error:
            if error.status == 404:
                return None
            raise
        asked = found.get("asked_sizes", {})
        taken = {*(tensor.name for tensor in found.inputs), *asked.values()}
        names = [size if isinstance(size, str) else _fresh(name, taken) for name, size in asked.items()]
        fixed = {name: size for name, size in zip(names, asked.values(), strict=True) if isinstance(size, int)}
        kernel = load(self._renamed(found.id, found, names))
        return kernel.bind(**fixed) if fixed else kernel

    def _renamed(self, kernel_id: str, asked: Record, size_names: list[str]) -> Bundle:
        """The kernel may have been tuned under other names, so it is given those of the request."""
        with tempfile.NamedTemporaryFile(prefix="tilewright-") as file:  # a bundle keeps its weights once this is gone
            file.writelines(self._fetch(kernel_id, "bundle"))
            file.flush()
            bundle = Bundle.read(file.name)
        if bundle.manifest.is_model:  # its file gives the names
            return bundle
        return bundle.renamed([tensor.name for tensor in asked.inputs], size_names)

    def _send_model(
        self, path: ModelPath, model: ModelFile, name: str | None, options: Mapping[str, Any], key: str | None
    ) -> Record:
        onnx = model if isinstance(model, bytes) else Path(model)
        name = name or (onnx.stem if isinstance(onnx, Path) else "model")
        upload = ModelUpload(name, onnx, options)
        try:
            return self._upload(path, upload, key)
        except ServiceError as refusal:  # the server reads the model and lists its other files, so we need no `onnx`
            if isinstance(onnx, bytes) or "missing_files" not in refusal.problem:
                raise
            try:
                data = external_files(onnx, refusal.problem.missing_files)
            except ValueError as error:
                raise ServiceError(str(error), refusal.problem) from None
        return self._upload(path, replace(upload, data=data), key)

    def _call(
        self, method: str, path: str, query: Query = None, body: object = None, key: str | None = None, wait: float = 0
    ) -> Record:
        """`key` is an idempotency key, and `wait` is how much longer than usual the reply may take."""
        return self._http.record(method, path, wait, params=query, json=body, headers=_headers(key))

    def _upload(self, path: ModelPath, upload: ModelUpload, key: str | None) -> Record:
        if upload.size > _LARGE_BYTES:  # the server would refuse at once, but httpx listens only after sending it all
            self._check_size(upload.size)
        headers, content = upload.form()
        return self._http.record("POST", path, _LONG_SECONDS, content=content, headers=headers | _headers(key))

    def _fetch(self, kernel_id: str, part: Literal["bundle", "source"]) -> Iterator[bytes]:
        return self._http.chunks(f"kernels/{kernel_id}/{part}")

    def _check_size(self, size: int) -> None:
        try:
            limit = self._call("GET", "limits").max_model_bytes
        except ServiceError:  # an older server lacks the route, and the upload will report any other trouble
            return
        if size > limit:
            raise ServiceError(f"the model passes the server's limit of {limit} bytes", {"status": 413})


def _fresh(name: str, taken: set[str]) -> str:
    while name in taken:
        name += "_"
    taken.add(name)
    return name


def _headers(idempotency_key: str | None) -> dict[str, str]:
    return {"Idempotency-Key": idempotency_key} if idempotency_key else {}


def _id(thing: Record | str) -> str:
    return quote(str(thing["id"] if isinstance(thing, Mapping) else thing), safe="")


def _body(source: str | None, params: Params, fields: Mapping[str, Any]) -> dict[str, Any]:
    body = {"source": source, "params": plain(params), **fields}
    return {name: value for name, value in body.items() if value is not None}
