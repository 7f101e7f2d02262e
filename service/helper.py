"""The process that works for a user's own program, which cannot import this package: it may have a `db.py` of its own.

`tilewright/helper.py` starts it, and sends it a socket for each request. It ends when that program does.
"""

import os
import socket
import sys
import threading
import traceback
from collections.abc import Callable, Iterator
from contextlib import ExitStack, suppress
from multiprocessing.connection import Connection
from typing import Any

from pydantic import ValidationError

from service.analysis import in_process
from service.errors import Refusal, explain, refusing
from service.local import LocalClient, as_service_errors, local_client, prepare_to_run_jobs
from service.settings import Settings
from tilewright.records import ServiceError

_QUESTIONS: dict[str, Callable[..., Any]] = {
    "signature": in_process.signature,
    "untranslatable": in_process.untranslatable,
    "stored_graph": in_process.stored_graph,
}


class _Helper:
    def __init__(self, stack: ExitStack) -> None:
        self._stack, self._lock = stack, threading.Lock()
        self._clients: dict[str, LocalClient] = {}

    def serve(self, connection: Connection) -> None:
        """Each part of an answer is a pair of a value and an error."""
        with connection, suppress(EOFError, OSError):  # the caller has been interrupted
            kind, *arguments = connection.recv()
            try:
                for part in self._answer(kind, arguments):
                    connection.send((part, None))
            except ServiceError as error:
                connection.send((None, error))
            except (EOFError, ConnectionError):
                raise
            except Exception:
                connection.send((None, ServiceError(f"a fault in Tilewright:\n{traceback.format_exc()}")))

    def _answer(self, kind: str, arguments: list[Any]) -> Iterator[Any]:
        if kind in _QUESTIONS:
            with as_service_errors(), refusing():
                answer = _QUESTIONS[kind](self._settings(), *arguments)
            yield answer
            return
        target, *rest = arguments
        client = self._client(target)
        if kind == "fetch":
            yield from client._fetch(*rest)
            yield None
            return
        record = client._call(*rest) if kind == "call" else client._upload(*rest)
        is_new_job = kind == "upload" or tuple(rest[:2]) == ("POST", "jobs")
        try:
            yield record
        except GeneratorExit:
            if is_new_job and "state" in record:  # nobody knows of it, so nobody would stop it
                client.cancel(record)
            raise

    def _client(self, target: str) -> LocalClient:
        """There is one for each target, so that no device is looked for until a job wants it."""
        with self._lock, as_service_errors():
            if target not in self._clients:
                settings = self._settings(targets=[target])
                self._clients[target] = self._stack.enter_context(local_client(settings, runs_jobs=True))
            return self._clients[target]

    def _settings(self, **given: Any) -> Settings:
        try:
            return Settings(**given)
        except ValidationError as error:
            raise Refusal(422, explain(error.errors()).replace("targets.0", "target")) from None


def main(descriptor: str) -> None:
    os.set_inheritable(int(descriptor), False)
    prepare_to_run_jobs()
    with socket.socket(fileno=int(descriptor)) as requests, ExitStack() as stack:
        helper = _Helper(stack)
        while descriptors := socket.recv_fds(requests, 1, 1)[1]:
            os.set_inheritable(descriptors[0], False)
            threading.Thread(target=helper.serve, args=[Connection(descriptors[0])], daemon=True).start()


if __name__ == "__main__":
    main(*sys.argv[1:])
