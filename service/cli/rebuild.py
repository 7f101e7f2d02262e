"""`tilewright rebuild`."""

from argparse import Namespace

import tuner.jobs.rebuild
from service.cli import files
from service.errors import Refusal
from service.settings import Settings
from tilewright.bundle import Bundle
from tuner.targets.table import open_bench


def rebuild(arguments: Namespace, settings: Settings) -> None:
    if arguments.threads is not None and not 1 <= arguments.threads <= 1024:
        raise Refusal(422, "--threads must be from 1 to 1024")
    old, out = Bundle.read(arguments.bundle), arguments.out or arguments.bundle
    files.check_writable(out)
    with open_bench(old.manifest.target, settings.compiler, settings.home) as bench:
        tuner.jobs.rebuild.rebuild(old, bench, arguments.threads, settings.externs).save(out)
        print(f"{out}: rebuilt and checked for {bench.device.name}")
