"""The parent's end of the process in which kernels run."""

import signal
import sys
from multiprocessing import Pipe
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

from tilewright import BundleError
from tilewright.gpu.driver import DeviceError
from tilewright.hexagon import SimulatorError
from tuner.measure.harness import Harness
from tuner.measure.processes import Nursery, Process
from tuner.measure.processor_lock import Stop, Stopped
from tuner.records import Task, TrialState

REQUESTS_PER_PROCESS = 500  # bounds whatever loading libraries leaks

_POLL_SECONDS = 0.05
# BLAS threads go to sleep as soon as the reference is done.
_QUIET = {"OPENBLAS_THREAD_TIMEOUT": "4", "OMP_WAIT_POLICY": "PASSIVE", "KMP_BLOCKTIME": "0"}
_MAIN = "from tuner.measure.child import main; main()"


class Failure(Exception):
    """The request did not come to an answer."""

    def __init__(self, state: TrialState, reason: str) -> None:
        super().__init__(reason)
        self.state = state


class Runner:
    """The process starts when it is needed, and is replaced after anything goes wrong in it."""

    def __init__(self, nursery: Nursery, harness: type[Harness]) -> None:
        self._nursery, self._harness, self._log = nursery, harness, nursery.folder / "runner.log"
        self._child: tuple[Process, Connection] | None = None
        self._requests = 0

    def ask(self, task: Task, folder: Path, method: str, arguments: tuple[Any, ...], stop: Stop) -> Any:
        """Call a method of the task's `Harness`."""
        if self._child and (self._requests >= REQUESTS_PER_PROCESS or self._child[0].poll() is not None):
            self.retire()
        process, connection = self._child = self._child or self._start()
        self._requests += 1
        try:
            connection.send((self._harness, task, folder, method, arguments))
            while not connection.poll(_POLL_SECONDS):
                if stop():
                    raise Stopped
            reply = connection.recv()
        except (EOFError, ConnectionError):
            status = process.wait()
            self.retire()
            raise self._death(status) from None
        except BaseException:
            self.retire()
            raise
        if not isinstance(reply, Exception):
            return reply
        self.retire()
        if isinstance(reply, DeviceError | SimulatorError):
            raise Failure(TrialState.crashed, str(reply))
        if isinstance(reply, MemoryError):
            raise Failure(TrialState.crashed, f"out of memory: {reply}")
        raise Failure(TrialState.build_failed, str(reply)) if isinstance(reply, BundleError) else reply

    def retire(self) -> None:
        if self._child:
            (process, connection), self._child = self._child, None
            connection.close()
            self._nursery.end(process)

    def _start(self) -> tuple[Process, Connection]:
        ours, theirs = Pipe()
        with theirs:
            command = [sys.executable, "-P", "-c", _MAIN, str(theirs.fileno())]
            self._requests = 0
            return self._nursery.start(command, self._log, _QUIET, [theirs.fileno()]), ours

    def _death(self, status: int) -> Failure:
        if status == -signal.SIGALRM:
            return Failure(TrialState.timed_out, "a call ran past its time limit")
        if status in (-signal.SIGSEGV, -signal.SIGBUS):
            cause = "it reached outside its buffers, wrote to an input or assumed an alignment"
            return Failure(TrialState.crashed, f"killed by {signal.Signals(-status).name}: {cause}")
        how = (
            f"killed by signal {-status} ({signal.strsignal(-status)})"
            if status < 0
            else f"exited with status {status}"
        )
        printed = self._log.read_bytes()[-1000:].decode(errors="replace").strip()
        return Failure(TrialState.crashed, f"{how}: {printed}" if printed else how)
