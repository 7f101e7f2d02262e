"""The `tilewright` command. A verb's module is imported only when it runs, which keeps start-up quick."""

import os
import pkgutil
import sys
from collections.abc import Sequence

from service.cli.parser import build_parser


def main(words: Sequence[str] | None = None) -> int:
    arguments = build_parser().parse_args(words)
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
