"""From a candidate's source to its bundle."""

import tempfile
import time
from collections.abc import Callable
from pathlib import Path

from compiler.codegen import Generated
from tuner.building.packaging import make_bundle
from tuner.measure.processor_lock import processor_lock
from tuner.processes.nursery import Nursery
from tuner.processes.stopping import Stop, Stopped
from tuner.records import Candidate, Measurement, Task, TrialState

BUILD_SECONDS = 120  # for each file

BuildCommand = Callable[[Generated, Path], list[str]]  # makes a binary at the path, and may use the folder around it

_POLL_SECONDS = 0.003
_MESSAGE_BYTES = 2000


def build(
    candidate: Candidate, task: Task, command_for: BuildCommand, nursery: Nursery, stop: Stop
) -> bytes | Measurement:
    """The bundle, or the reason why there is none."""
    with (
        processor_lock(stop, exclusive=False),
        tempfile.TemporaryDirectory(dir=nursery.folder, ignore_cleanup_errors=True) as name,
    ):
        binary, log = Path(name, "kernel.bin"), Path(name, "log")
        command = command_for(candidate.code, binary)
        limit = BUILD_SECONDS * len(candidate.code.units)
        process, deadline = nursery.start(command, log), time.monotonic() + limit
        try:
            while process.poll() is None:
                if stop():
                    raise Stopped
                if time.monotonic() > deadline:
                    return Measurement(TrialState.build_failed, error=f"the build took more than {limit} seconds")
                time.sleep(_POLL_SECONDS)
        finally:
            status = nursery.end(process)
        if status:
            printed = log.read_bytes()[:_MESSAGE_BYTES].decode(errors="replace").strip()
            return Measurement(TrialState.build_failed, error=printed or f"the build ended with status {status}")
        return make_bundle(candidate.code, candidate.schedule, task, binary.read_bytes())
