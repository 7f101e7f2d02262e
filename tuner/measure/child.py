"""The process in which kernels run. It answers each request by calling a method of a `Rig`."""

import errno
import sys
import traceback
from contextlib import suppress
from multiprocessing.connection import Connection
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

from compiler.frontend import parse
from compiler.ir.program import Program
from compiler.machine import GPU_TARGETS
from tuner.measure.limits import become_expendable
from tuner.records import Task

_RIGS = {"cpu": "tuner.measure.cpu_rig:CpuRig", "hexagon-sim": "tuner.hexagon.rig:SimulatorRig"}
_RIGS |= dict.fromkeys(GPU_TARGETS, "tuner.gpu.rig:GpuRig")


def program_of(task: Task) -> Program:
    return parse(task.source, task.params, task.extern_folder)


def _rig(task: Task, folder: Path) -> Any:
    if task.model:
        return resolve_name("tuner.network.rig:ModelRig")(task, folder)
    return resolve_name(_RIGS[task.target])(program_of(task), folder)


def main() -> None:
    become_expendable()
    connection, rig = Connection(int(sys.argv[1])), None
    with suppress(EOFError, ConnectionError):
        while True:
            task, folder, method, arguments = connection.recv()
            try:
                if rig is None or rig.folder != folder:
                    rig = _rig(task, folder)
                reply = getattr(rig, method)(*arguments)
            except Exception as error:
                exhausted = isinstance(error, MemoryError) or getattr(error, "errno", None) == errno.ENOMEM
                reply = MemoryError(str(error)) if exhausted else error
                reply.add_note(traceback.format_exc())
            connection.send(reply)
