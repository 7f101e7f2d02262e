"""Commands, such as compilers, and a scratch folder. A shell process clears both away if their owner is killed."""

import os
import signal
import subprocess
import tempfile
import threading
import weakref
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

Process = subprocess.Popen[bytes]

# Each line lists the process groups alive. Input ends when the owner closes it or dies.
_JANITOR = """
trap '' HUP INT TERM
while read -r line; do groups=$line; done
for group in $groups; do kill -s KILL -- "-$group"; done
rm -rf -- "$1" || { sleep 1; rm -rf -- "$1"; }
"""


class Nursery:
    """Owns a scratch `folder` and the commands that it starts. Any thread may start and end them."""

    def __init__(self) -> None:
        self.folder = Path(tempfile.mkdtemp(prefix="tilewright-"))
        self._groups: set[int] = set()
        self._lock = threading.Lock()
        self._janitor = subprocess.Popen(
            ["/bin/sh", "-c", _JANITOR, "tilewright-janitor", str(self.folder)],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            bufsize=0,
            start_new_session=True,
        )
        self.close = weakref.finalize(self, self._janitor.communicate)

    def start(self, command: Sequence[str], log: BinaryIO) -> Process:
        """What the process prints goes to `log`."""
        environment = {**os.environ, "TMPDIR": str(self.folder)}
        process = subprocess.Popen(
            command, stdin=subprocess.DEVNULL, stdout=log, stderr=log, env=environment, process_group=0
        )
        self._toggle(process.pid)
        return process

    def end(self, process: Process) -> int:
        """Kill the process and its descendants, unless it has ended, and give its status. Call it once for each."""
        if process.poll() is None:
            with suppress(ProcessLookupError, PermissionError):  # macOS gives the latter for a group of zombies
                os.killpg(process.pid, signal.SIGKILL)
        self._toggle(process.pid)
        return process.wait()

    @contextmanager
    def paused(self, group: int) -> Iterator[None]:
        """Stops any process group. It could not notice its owner's death meanwhile, so the janitor is told of it."""
        if is_foreign := group not in self._groups:
            self._toggle(group)
        try:
            with suppress(ProcessLookupError):
                os.killpg(group, signal.SIGSTOP)
            yield
        finally:
            with suppress(ProcessLookupError):
                os.killpg(group, signal.SIGCONT)
            if is_foreign:
                self._toggle(group)

    def _toggle(self, group: int) -> None:
        assert self._janitor.stdin
        with self._lock, suppress(BrokenPipeError):
            self._groups ^= {group}
            self._janitor.stdin.write(f"{' '.join(map(str, self._groups))}\n".encode())
