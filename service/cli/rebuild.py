"""`tilewright rebuild`."""

from argparse import Namespace

import tuner.jobs.rebuild
from compiler.machine import FLEET
from service.cli import files
from service.errors import Refusal
from service.settings import Settings
from tilewright.bundle import Bundle
from tuner.targets.table import open_bench


def rebuild(arguments: Namespace, settings: Settings) -> None:
    if arguments.threads is not None and not 1 <= arguments.threads <= 1024:
        raise Refusal(422, "--threads must be from 1 to 1024")
    if unknown := [name for name in arguments.machines or () if name not in FLEET]:
        raise Refusal(422, f"there is no machine called {unknown[0]!a:.40}; there are {', '.join(FLEET)}")
    old, out = Bundle.read(arguments.bundle), arguments.out or arguments.bundle
    files.check_writable(out)
    with open_bench(old.manifest.target, settings.compiler, settings.home) as bench:
        new = tuner.jobs.rebuild.rebuild(old, bench, arguments.threads, settings.externs, arguments.machines or ())
        new.save(out)
        machines = (f"{each['name']} ({each['checked']})" for each in new.manifest.fields.get("machines", ()))
        print(f"{out}: rebuilt and checked for {', '.join(machines) or bench.device.name}")
