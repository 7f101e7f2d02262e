"""`tilewright export` and `tilewright import`.

A record is a definition and a schedule, never code. Importing one submits it as a job with that schedule, so it is
built, checked and timed afresh, and replaces a stored best only by beating it.
"""

import json
import sys
from argparse import Namespace
from pathlib import Path
from typing import Any

from service.cli import display, files
from service.cli.connecting import connect
from service.errors import Refusal
from service.settings import Settings
from tilewright.client import JobFailed, Record, ServiceError
from tilewright.definitions import read_text
from tilewright.figures import cost_of
from tilewright.files import replace_file

FORMAT = 1
_JOB_FIELDS = ("params", "target", "threads", "rewrites", "schedule")


def export_records(arguments: Namespace, settings: Settings) -> None:
    with connect(settings) as client:
        kernels = client.items("kernels", best=True, name=arguments.name, target=arguments.target, page_size=1000)
        # A model goes as its kernels, so no weights are read.
        lines = [json.dumps(_record(kernel)) + "\n" for kernel in kernels if kernel.kind == "operator"]
    if arguments.out:
        files.check_writable(arguments.out)
        replace_file(arguments.out, map(str.encode, lines))
        print(f"exported {len(lines)} record{'s' * (len(lines) != 1)} to {arguments.out}")
    else:
        sys.stdout.writelines(lines)


def import_records(arguments: Namespace, settings: Settings) -> int:
    records, failures = _read(arguments.file), 0
    with connect(settings, runs_jobs=True) as client:
        for place, fields in records.items():
            try:
                job = client.wait(client.submit(**fields | {"threads": arguments.threads or fields["threads"]}))
                if job.state != "succeeded":
                    raise JobFailed(job)
                print(f"{job.name} {display.shapes(job)}: kernel {job.kernel_id}, {cost_of(job.best)}", flush=True)
            except ServiceError as error:
                if error.status != 422 and not isinstance(error, JobFailed):
                    raise
                failures += 1
                print(f"{place}: {error}", file=sys.stderr)
    print(f"imported {len(records) - failures} of {len(records)}")
    return 1 if failures else 0


def _record(kernel: Record) -> dict[str, Any]:
    origin = {"device": kernel.device.kind, "cost": kernel.cost, "unit": kernel.unit}
    return {
        "format": FORMAT,
        "source": kernel.definition,
        **{name: kernel[name] for name in _JOB_FIELDS},
        "origin": origin,
    }


def _read(path: Path) -> dict[str, dict[str, Any]]:
    """The whole file is read first, so that a damaged one imports nothing."""
    records = {}
    for number, line in enumerate(read_text(path).split("\n"), 1):
        if not line.strip():
            continue
        place = f"{path}, line {number}"
        match record := files.read_json(line, place):
            case {"format": int(version)} if version > FORMAT:
                raise Refusal(
                    422, f"{place} has format {version}, and this Tilewright reads up to {FORMAT}: upgrade it"
                )
            case {"format": 1, "source": str(), "params": dict(), "schedule": list()} if record.keys() >= {
                *_JOB_FIELDS
            }:
                records[place] = {name: record[name] for name in ("source", *_JOB_FIELDS)}
            case _:
                raise Refusal(422, f"{place} is not a tuning record")
    return records
