"""The `tilewright` command. A verb's module is imported only when it runs, which keeps start-up quick."""

import gc
import os
import pkgutil
import sys
import time
from argparse import Namespace
from collections.abc import Sequence

from service.cli.parser import build_parser

_ALLOCATIONS_BETWEEN_COLLECTIONS = 50_000  # imports make many objects, and almost no garbage


def main(words: Sequence[str] | None = None) -> int:
    """Without `words` it takes the process's own, and is free to set the process up for speed."""
    started = time.monotonic() - time.process_time() if words is None else None
    if words is None:
        os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "4")  # for the fork that times kernels: see `measure.runner`
        sys.stdout.reconfigure(errors="surrogateescape")  # type: ignore[union-attr]  # a file's name may be any bytes
        gc.set_threshold(_ALLOCATIONS_BETWEEN_COLLECTIONS)
    arguments = build_parser().parse_args(words, Namespace(started=started))
    try:
        from service.cli.running import run

        status = run(pkgutil.resolve_name(f"service.cli.{arguments.verb}"), arguments)
        sys.stdout.flush()
        return status
    except KeyboardInterrupt:
        return 130
    except BrokenPipeError:  # such as into `head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 0
