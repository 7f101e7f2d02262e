"""Starting a child process in milliseconds, by forking one that has done the imports already.

A process with threads cannot safely fork. So a command forks a *template* while it still has none, and asks that for
each later child. The children ask the same template for their own.
"""

import gc
import os
import pickle
import signal
import socket
import subprocess
import sys
import tempfile
import threading
import traceback
from collections.abc import Callable, Mapping, Sequence
from multiprocessing.connection import Connection, Pipe
from typing import NoReturn

_MOST_DESCRIPTORS = 8

_template: socket.socket | None = None


def open_template() -> None:
    """Call this after the imports, and before opening a database or a device. Only Linux's libraries bear forking."""
    global _template
    if _template or sys.platform != "linux" or threading.active_count() > 1:
        return
    gc.freeze()  # or each child's collector would touch, and so copy, every page
    sys.stdout.flush()
    ours, theirs = socket.socketpair()
    if not os.fork():
        ours.close()
        _exit_after(lambda: _serve(theirs))
    theirs.close()
    _template = ours


def has_template() -> bool:
    return _template is not None


class Forked:
    """A child of the template, in a session of its own, with the methods of `subprocess.Popen` that end one.

    It calls `main(descriptor)`. The first three `descriptors` become its standard streams, and the last is that one.
    """

    def __init__(self, main: Callable[[int], None], descriptors: Sequence[int], environment: Mapping[str, str]) -> None:
        assert _template
        self._reports, theirs = Pipe()
        with theirs:
            socket.send_fds(_template, [b"."], [theirs.fileno(), _template.fileno(), *descriptors])
        self._reports.send((main, dict(environment)))
        self.pid: int = self._reports.recv()
        self.returncode: int | None = None

    def poll(self, timeout: float | None = 0) -> int | None:
        if self.returncode is None and self._reports.poll(timeout):
            try:
                self.returncode = self._reports.recv()
            except EOFError:  # whatever killed its parent
                self.returncode = -signal.SIGKILL
            self._reports.close()
        return self.returncode

    def wait(self, timeout: float | None = None) -> int:
        if (status := self.poll(timeout)) is None:
            raise subprocess.TimeoutExpired(str(self.pid), timeout or 0)
        return status


def _serve(requests: socket.socket) -> None:
    """It ends once every process that could ask has gone."""
    os.setsid()
    for stream in (0, 1, 2):
        os.dup2(os.open(os.devnull, os.O_RDWR), stream)
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    while descriptors := socket.recv_fds(requests, 1, _MOST_DESCRIPTORS)[1]:
        if not os.fork():
            requests.close()
            _exit_after(lambda: _watch_child(*descriptors))
        for descriptor in descriptors:
            os.close(descriptor)


def _watch_child(reporting: int, *descriptors: int) -> None:
    """Only a parent learns how a process ended, so each child has one that does nothing else."""
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    reports = Connection(reporting)
    if not (pid := os.fork()):
        _exit_after(lambda: _become_child(reports, *descriptors))
    for descriptor in descriptors:
        os.close(descriptor)
    reports.send(os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]))


def _become_child(reports: Connection, template: int, *descriptors: int) -> None:
    global _template
    os.setsid()
    main, environment = pickle.loads(reports.recv_bytes())
    reports.send(os.getpid())
    reports.close()
    for stream, descriptor in enumerate(descriptors[:-1]):
        os.dup2(descriptor, stream)
        os.close(descriptor)
    _template = socket.socket(fileno=template)
    _template.set_inheritable(False)
    os.environ.clear()
    os.environ.update(environment)
    tempfile.tempdir = None  # it was worked out from the template's environment
    main(descriptors[-1])


def _exit_after(work: Callable[[], None]) -> NoReturn:
    """A fork must never return into the code that its parent was running."""
    status = 1
    try:
        work()
        status = 0
    except SystemExit as leaving:
        print(leaving, file=sys.stderr)
    except BaseException:
        traceback.print_exc()
    finally:
        os._exit(status)
