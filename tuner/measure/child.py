"""The process in which kernels run. It answers each request by calling a method of a `Harness`."""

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
from tuner.measure.harness import Harness
from tuner.measure.limits import become_expendable
from tuner.records import Task


def program_of(task: Task) -> Program:
    return parse(task.source, task.params, task.extern_folder)


def _harness(kind: type[Harness], task: Task, folder: Path) -> Any:
    if task.model:
        return resolve_name("tuner.model_check.harness:ModelHarness")(task, folder)
    return kind(program_of(task), folder)


def main() -> None:
    become_expendable()
    connection, harness = Connection(int(sys.argv[1])), None
    with suppress(EOFError, ConnectionError):
        while True:
            kind, task, folder, method, arguments = connection.recv()
            try:
                if harness is None or harness.folder != folder:
                    harness = _harness(kind, task, folder)
                reply = getattr(harness, method)(*arguments)
            except Exception as error:
                exhausted = isinstance(error, MemoryError) or getattr(error, "errno", None) == errno.ENOMEM
                reply = MemoryError(str(error)) if exhausted else error
                reply.add_note(traceback.format_exc())
            connection.send(reply)
