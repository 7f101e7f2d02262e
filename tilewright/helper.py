"""The helper process, which runs the compiler and the local database's jobs for this program.

It starts on first use and stays warm. Our other packages are never imported here, since the user's program may have a
`db.py` or a `service.py` of its own.
"""

import atexit
import os
import socket
import subprocess
import sys
import threading
from collections.abc import Iterator
from contextlib import closing, suppress
from itertools import takewhile
from multiprocessing.connection import Pipe
from pathlib import Path
from typing import Any, Literal

from tilewright.client import Client, ModelPath, Query
from tilewright.records import Record, ServiceError
from tilewright.uploads import ModelUpload

_LEAVING_SECONDS = 5.0  # for the helper to cancel its jobs and close the database


class _Process:
    """Each request has a socket of its own, so threads and forks need no lock, and Ctrl-C leaves nothing half read."""

    def __init__(self, settings: dict[str, str]) -> None:
        self.settings, self._owner = settings, os.getpid()
        self._requests, theirs = socket.socketpair()
        path = os.pathsep.join(filter(None, [str(Path(__file__).parent.parent), os.environ.get("PYTHONPATH")]))
        with theirs:
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-m", "service.helper", str(theirs.fileno())],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                env={"OPENBLAS_THREAD_TIMEOUT": "4", **os.environ, "PYTHONPATH": path},
                pass_fds=[theirs.fileno()],
                start_new_session=True,  # Ctrl-C is this program's to handle
            )
        atexit.register(self.close)

    @property
    def is_usable(self) -> bool:
        return self._owner == os.getpid() and self._process.poll() is None

    def answers(self, request: tuple[Any, ...]) -> Iterator[Any]:
        ours, theirs = Pipe()
        with ours:
            try:
                with theirs:
                    socket.send_fds(self._requests, [b"."], [theirs.fileno()])
                ours.send(request)
                while True:
                    value, error = ours.recv()
                    if error:
                        raise error
                    yield value
            except (EOFError, ConnectionError):
                raise ServiceError("Tilewright's helper process has ended; try again", {"status": 500}) from None

    def close(self) -> None:
        if self._owner == os.getpid():
            with suppress(OSError):
                self._requests.shutdown(socket.SHUT_WR)  # closing is not enough while a fork has a copy
            with suppress(subprocess.TimeoutExpired):
                self._process.wait(_LEAVING_SECONDS)
        self._requests.close()


_current: _Process | None = None
_locks: dict[int, threading.Lock] = {}  # by process, since a fork could copy one that is held


def start() -> _Process:
    """The helper, which may still be starting. A change of the settings in the environment gets a new one."""
    global _current
    settings = {name: value for name, value in os.environ.items() if name.startswith("TILEWRIGHT_")}
    with _locks.setdefault(os.getpid(), threading.Lock()):
        if not (_current and _current.is_usable and _current.settings == settings):
            if _current:
                _current.close()
            _current = _Process(settings)
        return _current


def ask(*request: Any) -> Any:
    """`service/helper.py` lists the questions."""
    with closing(start().answers(request)) as answers:  # type: ignore[type-var]
        return next(answers)


class HelperClient(Client):
    """A client of the local database, for jobs on one target. It replaces the three methods that speak HTTP."""

    def __init__(self, target: str) -> None:
        self._target = target

    def close(self) -> None:
        """The helper stays warm."""

    def _call(
        self, method: str, path: str, query: Query = None, body: object = None, key: str | None = None, wait: float = 0
    ) -> Record:
        record: Record = ask("call", self._target, method, path, query, body, key)
        return record

    def _upload(self, path: ModelPath, upload: ModelUpload, key: str | None) -> Record:
        record: Record = ask("upload", self._target, path, upload, key)
        return record

    def _fetch(self, kernel_id: str, part: Literal["bundle", "source"]) -> Iterator[bytes]:
        return takewhile(lambda chunk: chunk is not None, start().answers(("fetch", self._target, kernel_id, part)))
