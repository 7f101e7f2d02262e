"""The verbs that list and manage jobs, kernels, workers and operators."""

import json
from argparse import Namespace
from collections.abc import Callable, Iterable, Sequence
from itertools import islice
from pathlib import Path

from service.cli import display, files
from service.cli.connecting import connect
from service.cli.display import moment, shapes
from service.errors import Refusal
from service.settings import Settings
from tilewright.client import Client, Record
from tilewright.figures import cost, cost_of, figure


def jobs(arguments: Namespace, settings: Settings) -> None:
    _check_id(arguments, "jobs")
    show = display.print_json if arguments.json else display.print_job
    with connect(settings) as client:
        match arguments.action:
            case "list":
                _list(
                    arguments,
                    _newest(client, "jobs", arguments, state=arguments.state, q=arguments.search),
                    "ID STATE NAME INPUTS TARGET TRIALS BEST SPEED-UP KERNEL CREATED",
                    lambda j: (
                        j.id,
                        j.state,
                        j.name,
                        shapes(j),
                        j.target,
                        j.trials_done,
                        cost_of(j.best),
                        figure(j.speedup, "×"),
                        j.kernel_id,
                        moment(j.created_at),
                    ),
                )
            case "trials":
                job = client.job(arguments.id)
                varies = bool(job.get("sizes"))
                _list(
                    arguments,
                    client.items(f"jobs/{job.id}/trials", page_size=1000),
                    f"NUMBER STATE{' SERVES' * varies} COST PREDICTED ERROR",
                    lambda t: (
                        t.number,
                        t.state,
                        *([display.box(t.box)] if varies else []),
                        cost(t.cost, t.unit),
                        cost(t.predicted, t.unit),
                        t.error and t.error[:100],
                    ),
                )
            case "show":
                show(client.job(arguments.id))
            case "cancel":
                show(client.cancel(arguments.id))
            case "delete":
                client.delete(arguments.id)


def kernels(arguments: Namespace, settings: Settings) -> None:
    _check_id(arguments, "kernels")
    with connect(settings) as client:
        match arguments.action:
            case "list":
                _list(
                    arguments,
                    _newest(client, "kernels", arguments, best=None if arguments.all else True),
                    "ID NAME INPUTS THREADS COST GFLOP/S GB/S DEVICE",
                    lambda k: (
                        k.id,
                        k.name,
                        shapes(k),
                        k.threads if display.has_threads(k) else None,
                        cost_of(k),
                        figure(k.gflops),
                        figure(k.gbps),
                        k.device.kind,
                    ),
                )
            case "show" if arguments.json:
                display.print_json(client.kernel(arguments.id))
            case "show":
                kernel = client.kernel(arguments.id)
                display.print_facts({kernel.kind: f"{kernel.name} {shapes(kernel)}"})
                display.print_kernel(kernel)
                display.print_approximations(kernel)
            case "schedule":
                print("[" + ",".join(f"\n {json.dumps(step)}" for step in client.kernel(arguments.id).schedule) + "\n]")
            case "source":
                print(client.source(arguments.id), end="")
            case "fetch":
                kernel = client.kernel(arguments.id)
                out = arguments.out or Path(Path(f"{kernel.name}-{kernel.id}.zip").name)
                files.check_writable(out)
                client.download(kernel, out)
                print(out)
            case "delete":
                client.delete_kernel(arguments.id)


def list_workers(arguments: Namespace, settings: Settings) -> None:
    with connect(settings) as client:
        _list(
            arguments,
            client.items("workers"),
            "ID STATE TARGET KIND DEVICE LAST-CONTACT",
            lambda w: (w.id, w.state, w.device.target, w.device.kind, w.device.name, moment(w.last_contact)),
        )


def list_operators(arguments: Namespace, settings: Settings) -> None:
    with connect(settings) as client:
        _list(
            arguments,
            client.items("operators"),
            "NAME PARAMETERS SUMMARY",
            lambda o: (o.name, " ".join(f"{name}={value}" for name, value in o.params.items()), o.summary),
        )


def prune(arguments: Namespace, settings: Settings) -> None:
    with connect(settings) as client:
        deleted = client.prune(arguments.older_than)
    print(f"deleted {deleted} job{'s' * (deleted != 1)}")


def _check_id(arguments: Namespace, verb: str) -> None:
    if (arguments.action == "list") != (arguments.id is None):
        raise Refusal(422, f"`tilewright {verb} {arguments.action}` {'takes no' if arguments.id else 'needs an'} ID")


def _newest(client: Client, path: str, arguments: Namespace, **filters: object) -> Iterable[Record]:
    limit = max(arguments.limit, 0)
    found = client.items(path, page_size=min(limit, 1000), name=arguments.name, target=arguments.target, **filters)
    return islice(found, limit)


def _list(arguments: Namespace, items: Iterable[Record], head: str, row: Callable[[Record], Sequence[object]]) -> None:
    if arguments.json:
        display.print_json(list(items))
    else:
        display.print_table(head, map(row, items))
