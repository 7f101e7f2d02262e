"""Calling a function in a child process, which answers one request at a time and dies with its parent.

A child is named by its entry, "module:name". That is a context manager, which takes the child's arguments and gives
the function that answers. Arguments, requests and answers travel as pickles.
"""

import os
import pkgutil
import signal
import subprocess
import sys
import threading
import traceback
from collections.abc import Mapping
from contextlib import suppress
from functools import partial
from multiprocessing.connection import Connection, Pipe
from typing import Any, BinaryIO

from tuner.processes.forks import Forked, has_template
from tuner.processes.stopping import POLL_SECONDS, Stop, Stopped, never


class ChildDied(Exception):
    """`status` is the exit status, or the negated number of the signal."""

    def __init__(self, status: int) -> None:
        super().__init__(status)
        self.status = status

    def __str__(self) -> str:
        if self.status >= 0:
            return f"exited with status {self.status}"
        return f"was killed by {signal.Signals(-self.status).name}"


class Child:
    """Use `call`. To wait for several children at once, `send` to each and `receive` when its `connection` is ready.

    What the child prints goes to `log`. Without one it shares the parent's stderr.
    """

    def __init__(
        self, entry: str, *arguments: object, log: BinaryIO | None = None, environment: Mapping[str, str] | None = None
    ) -> None:
        self.connection, theirs = Pipe()
        self._has_started = False
        lifeline, self._lifeline = Pipe(duplex=False)
        with theirs, lifeline, open(os.devnull, "wb") as nowhere:
            streams = lifeline.fileno(), (log or nowhere).fileno(), log.fileno() if log else 2
            self._process = _start(entry, streams, theirs.fileno(), {**os.environ, **(environment or {})})
        self.send(arguments)

    @property
    def pid(self) -> int:
        return self._process.pid

    @property
    def is_alive(self) -> bool:
        return self._process.poll() is None

    def call(self, request: object, stop: Stop = never) -> Any:
        """Wait for the answer. After `Stopped` the child is still at work on it, and is only fit to be ended."""
        if not self._has_started:
            self._wait(stop)
        self.send(request)
        return self._wait(stop)

    def send(self, request: object) -> None:
        with suppress(OSError):  # `receive` will tell of the death
            self.connection.send(request)

    def receive(self) -> Any:
        """First `None`, once the child has started, then each answer. Raises what the child raised, or `ChildDied`."""
        try:
            answer, error = self.connection.recv()
        except (EOFError, OSError):
            raise ChildDied(self.end(patience=1.0)) from None
        self._has_started = True
        if error:
            raise error
        return answer

    def end(self, patience: float = 0.0) -> int:
        """Give the child `patience` seconds to leave by itself, then kill it and all that it started."""
        self.connection.close()
        if self._process.returncode is None:
            with suppress(subprocess.TimeoutExpired):
                self._process.wait(patience)
            with suppress(ProcessLookupError, PermissionError):  # macOS says the latter of a group of zombies
                os.killpg(self.pid, signal.SIGKILL)
        self._lifeline.close()
        return self._process.wait()

    def _wait(self, stop: Stop) -> Any:
        while not self.connection.poll(POLL_SECONDS):
            if stop():
                raise Stopped
        return self.receive()


def _start(
    entry: str, streams: tuple[int, int, int], descriptor: int, environment: Mapping[str, str]
) -> "subprocess.Popen[bytes] | Forked":
    """The child has a session of its own, since Ctrl-C is the parent's to handle."""
    if has_template():
        return Forked(partial(_main, entry), [*streams, descriptor], environment)
    stdin, stdout, stderr = streams
    command = [sys.executable, "-P", "-m", __name__, entry, str(descriptor)]
    return subprocess.Popen(
        command,
        stdin=stdin,
        stdout=stdout,
        stderr=stderr,
        env=environment,
        pass_fds=[descriptor],
        start_new_session=True,
    )


def _die_with_parent() -> None:
    os.read(0, 1)  # nothing is ever written, so this returns when the parent's end closes
    os.killpg(0, signal.SIGKILL)


def _main(entry: str, descriptor: int | str) -> None:
    threading.Thread(target=_die_with_parent, daemon=True).start()
    connection = Connection(int(descriptor))
    os.set_inheritable(connection.fileno(), False)
    with suppress(EOFError, ConnectionError), pkgutil.resolve_name(entry)(*connection.recv()) as answer:
        connection.send((None, None))
        while True:
            request = connection.recv()
            try:
                connection.send((answer(request), None))
            except Exception as error:
                error.add_note(traceback.format_exc())
                connection.send((None, error))


if __name__ == "__main__":
    _main(*sys.argv[1:])
