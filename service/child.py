"""A child process that answers requests one at a time, and dies with its parent.

Its entry is "module:name", a context manager that takes the settings and gives the function that answers.
"""

import os
import pkgutil
import signal
import subprocess
import sys
import threading
from contextlib import suppress
from multiprocessing.connection import Connection, Pipe
from typing import Any

from service import logs
from service.settings import Settings


class ChildDied(Exception):
    pass


class Child:
    """The first thing received is `None`, once the child has started; after that, one answer to each request."""

    def __init__(self, entry: str, settings: Settings, *arguments: object) -> None:
        self.connection, theirs = Pipe()
        with theirs:
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-m", __name__, entry, str(theirs.fileno())],
                stdin=subprocess.PIPE,
                stdout=subprocess.DEVNULL,
                pass_fds=[theirs.fileno()],
                start_new_session=True,  # Ctrl-C is the parent's to handle
            )
        self.send((settings, arguments))

    @property
    def pid(self) -> int:
        return self._process.pid

    def send(self, request: object) -> None:
        with suppress(OSError):  # `receive` will tell of the death
            self.connection.send(request)

    def receive(self) -> Any:
        try:
            return self.connection.recv()
        except (EOFError, OSError):
            status = self.end(patience=1.0)
        raise ChildDied(
            f"was killed by {signal.Signals(-status).name}" if status < 0 else f"exited with status {status}"
        )

    def end(self, patience: float = 0.0) -> int:
        """Let the child leave by itself for a while, then kill it and all that it started."""
        self.connection.close()
        if self._process.returncode is None:
            with suppress(subprocess.TimeoutExpired):
                self._process.wait(patience)
            with suppress(ProcessLookupError, PermissionError):  # macOS says the latter of a group of zombies
                os.killpg(self.pid, signal.SIGKILL)
        assert self._process.stdin
        self._process.stdin.close()
        return self._process.wait()


def _die_with_parent() -> None:
    os.read(0, 1)  # nothing is ever written, so this returns when the parent's end closes
    os.killpg(0, signal.SIGKILL)


def _main(entry: str, descriptor: str) -> None:
    threading.Thread(target=_die_with_parent, daemon=True).start()
    connection = Connection(int(descriptor))
    os.set_inheritable(connection.fileno(), False)
    with suppress(EOFError, ConnectionError):
        settings, arguments = connection.recv()
        logs.configure(settings)
        with pkgutil.resolve_name(entry)(settings, *arguments) as answer:
            connection.send(None)
            while True:
                connection.send(answer(connection.recv()))


if __name__ == "__main__":
    _main(*sys.argv[1:])
