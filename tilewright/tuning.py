"""`tune`: a job from one line of Python, in the local database or on TILEWRIGHT_SERVER."""

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from tilewright.bundle import Bundle
from tilewright.client import Client
from tilewright.definitions import Definition, Params, excerpt, request_of
from tilewright.helper import HelperClient
from tilewright.kernel import Kernel
from tilewright.loading import load
from tilewright.progress import follow
from tilewright.records import DefinitionError, JobFailed, Record, ServiceError

Request = Mapping[str, Any]  # a job's fields, with the path or the bytes of a model under "model"

_QUIET_SECONDS = 5.0  # a shorter job leaves no line in a log


def tune(definition: Definition, params: Params = None, **fields: Any) -> Kernel:
    """Run a job, and load its kernel or model. Ctrl-C cancels the job, whose best kernel so far stays stored.

    `definition` is source text, a library name, an einsum, or the path of a `.tw` or `.onnx` file. The other arguments
    are a job's fields, such as `seconds`, `trials`, `target` and `gradient`.
    """
    request = request_of(definition, params, fields)
    with connected(request) as client:
        return load(bundle_of(client, finished(client, request)))


@contextmanager
def connected(request: Request) -> Iterator[Client]:
    server = os.environ.get("TILEWRIGHT_SERVER")
    with showing_the_line(request), Client(server) if server else HelperClient(request.get("target", "cpu")) as client:
        yield client


@contextmanager
def showing_the_line(request: Request) -> Iterator[None]:
    try:
        yield
    except ServiceError as error:
        if "line" not in error.problem or isinstance(error, DefinitionError):
            raise
        message = f"{error}{excerpt(request['source'], error.problem)}" if "source" in request else error.problem.cause
        raise DefinitionError(message, error.problem) from None


def finished(client: Client, request: Request) -> Record:
    """Submit the job and follow it to its end. Raises `JobFailed` unless it has a kernel."""
    job = client.submit_model(**request) if "model" in request else client.submit(**request)
    try:
        job = follow(client, job, patience=_QUIET_SECONDS)
    except KeyboardInterrupt:
        client.cancel(job)
        raise
    if job.state == "failed" or job.kernel_id is None:
        raise JobFailed(job)
    return job


def bundle_of(client: Client, job: Record) -> Bundle:
    return client._renamed(job.kernel_id, job, job.sizes)
