"""The process in which kernels run, so that a crash or a hang costs one trial and no more."""

import errno
import signal
import subprocess
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from tilewright import BundleError
from tilewright.gpu.driver import DeviceError
from tilewright.hexagon import SimulatorError
from tuner.measure.harness import KernelHarness
from tuner.measure.limits import become_expendable
from tuner.processes.rpc import Child, ChildDied
from tuner.processes.stopping import Stop
from tuner.records import Task, TrialState

REQUESTS_PER_PROCESS = 500  # bounds whatever loading libraries leaks

# BLAS threads go to sleep as soon as the reference is done, so that they do not disturb the timing that follows.
_QUIET = {"OPENBLAS_THREAD_TIMEOUT": "4", "OMP_WAIT_POLICY": "PASSIVE", "KMP_BLOCKTIME": "0"}


class Failure(Exception):
    """A request came to no answer, through the fault of its kernel."""

    def __init__(self, state: TrialState, reason: str) -> None:
        super().__init__(reason)
        self.state = state


class Request(NamedTuple):
    """A call to a method of the task's harness. `folder` keeps the task's samples, and so tells tasks apart."""

    task: Task
    folder: Path
    method: str
    arguments: tuple[Any, ...]


class Runner:
    """The process starts when it is needed, and is replaced after anything goes wrong in it."""

    def __init__(self, scratch: Path, harness: type[KernelHarness[Any]], name: str = "runner") -> None:
        self._scratch, self._harness, self._log = scratch, harness, scratch / f"{name}.log"
        self._child: Child | None = None
        self._requests = 0

    def ask(self, task: Task, folder: Path, method: str, arguments: tuple[Any, ...], stop: Stop) -> Any:
        if self._child and (self._requests >= REQUESTS_PER_PROCESS or not self._child.is_alive):
            self.retire()
        self._child = self._child or self._start()
        self._requests += 1
        try:
            return self._child.call(Request(task, folder, method, arguments), stop)
        except BaseException as error:
            self.retire()
            if failure := self._failure(error):
                raise failure from None
            raise

    @property
    def pid(self) -> int:
        assert self._child
        return self._child.pid

    def retire(self) -> None:
        if self._child:
            child, self._child = self._child, None
            child.end()

    def _start(self) -> Child:
        self._requests, environment = 0, _QUIET | {"TMPDIR": str(self._scratch)}
        with self._log.open("wb") as log:
            return Child(f"{__name__}:run_kernels", self._harness, log=log, environment=environment)

    def _failure(self, error: BaseException) -> Failure | None:
        """What the error says about the kernel. Any other error is a bug, or the caller's own."""
        match error:
            case ChildDied() if error.status == -signal.SIGALRM:
                return Failure(TrialState.timed_out, "a call ran past its time limit")
            case ChildDied() if error.status in (-signal.SIGSEGV, -signal.SIGBUS):
                cause = "it reached outside its buffers, wrote to an input or assumed an alignment"
                return Failure(TrialState.crashed, f"it {error}: {cause}")
            case ChildDied():
                printed = self._log.read_bytes()[-1000:].decode(errors="replace").strip()
                return Failure(TrialState.crashed, f"it {error}: {printed}" if printed else f"it {error}")
            case DeviceError() | SimulatorError():
                return Failure(TrialState.crashed, str(error))
            case subprocess.TimeoutExpired():
                return Failure(TrialState.timed_out, "the simulation ran past its time limit")
            case MemoryError() | OSError(errno=errno.ENOMEM):
                return Failure(TrialState.crashed, f"out of memory: {error}")
            case BundleError():
                return Failure(TrialState.build_failed, str(error))
        return None


@contextmanager
def run_kernels(kind: type[KernelHarness[Any]]) -> Iterator[Callable[[Request], Any]]:
    """The entry of the child process. It keeps one harness, that of the latest task."""
    become_expendable()
    harness: Any = None

    def answer(request: Request) -> Any:
        nonlocal harness
        if harness is None or harness.folder != request.folder:
            harness = kind.for_task(request.task, request.folder)
        harness.task = request.task
        return getattr(harness, request.method)(*request.arguments)

    yield answer
