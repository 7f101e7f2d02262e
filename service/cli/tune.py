"""`tilewright tune`."""

import signal
import sys
from argparse import Namespace
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn

from service.cli import display, files
from service.cli.connecting import connect
from service.schemas import DEFAULT_TARGET
from service.settings import Settings
from tilewright.bundle import Bundle
from tilewright.client import Client, JobFailed, Record

POLL_SECONDS = 0.3
PLAIN_SECONDS = 5.0  # between lines of progress where there is no terminal


def tune(arguments: Namespace, settings: Settings) -> int:
    fields = files.job_fields(arguments)
    if arguments.out:
        files.check_writable(arguments.out)
    settings = settings.model_copy(update={"targets": [fields.get("target", DEFAULT_TARGET)]})  # look for no other
    with connect(settings, runs_jobs=True) as client:
        # Storing or uploading a large model takes long, so Ctrl-C ends that at once.
        job = client.submit_model(**fields) if "model" in fields else None
        with _noting_signals() as signals, files.pointing_at(arguments, fields):
            job = _follow(client, job or client.submit(**fields), signals)
        if arguments.json:
            display.print_json(job)
        if job.state == "failed" or job.kernel_id is None:
            raise JobFailed(job)
        if not arguments.json:
            display.print_job(job)
            display.print_kernel(client.kernel(job.kernel_id))
        if arguments.out:
            _save(client, job, arguments.out)
        if not arguments.json:
            server = f" --server {arguments.server}" * bool(arguments.server)
            display.print_facts(
                {"bundle": arguments.out or f"get it with `tilewright kernels fetch {job.kernel_id}{server}`"}
            )
    return 128 + signals[0] if signals else 0


def _save(client: Client, job: Record, path: Path) -> None:
    if job.kind == "model":
        client.download(job.kernel_id, path)
    else:  # it may have been tuned under other names
        bundle = Bundle.read(client.bundle(job.kernel_id))
        bundle.renamed([tensor.name for tensor in job.inputs], job.get("sizes", [])).save(path)


@contextmanager
def _noting_signals() -> Iterator[list[int]]:
    """The first Ctrl-C is noted, so that the job can be cancelled in good order. A second one ends the command."""
    received: list[int] = []

    def note(number: int, _: object) -> None:
        if received:
            raise KeyboardInterrupt
        received.append(number)

    before = {number: signal.signal(number, note) for number in (signal.SIGINT, signal.SIGTERM)}
    try:
        yield received
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)


def _follow(client: Client, job: Record, signals: list[int]) -> Record:
    console = Console(stderr=True)
    columns = (
        TextColumn(job.name, markup=False),
        BarColumn(20),
        TimeElapsedColumn(),
        TextColumn("{task.description}", markup=False),
    )
    said = ("", -PLAIN_SECONDS)
    with Progress(
        *columns, console=console, auto_refresh=False, transient=True, disable=not console.is_terminal
    ) as bar:
        task = bar.add_task("", total=1.0)
        for now in client.watch(job, POLL_SECONDS):
            if signals:
                return client.cancel(job)
            status = _status(now)
            bar.update(task, completed=min(now.progress, 0.999), description=status, refresh=True)
            if bar.disable and status != said[0] and (now.seconds_used >= said[1] + PLAIN_SECONDS or now.waiting_for):
                print(f"{job.name}: {status}", file=sys.stderr, flush=True)
                said = (status, now.seconds_used)
    return now


def _status(job: Record) -> str:
    if job.state == "queued":
        return f"waiting for {job.waiting_for}" if job.waiting_for else "queued"
    parts = [
        job.parts and _kernel_status(job.parts),
        f"{job.trials_done} trial{'s' * (job.trials_done != 1)}",
        job.best and f"best {display.cost_of(job.best)}",
        job.gflops and display.figure(job.gflops, " GFLOP/s"),
        job.speedup and display.figure(job.speedup, "× speed-up"),
    ]
    return ", ".join(filter(None, parts))


def _kernel_status(parts: list[Record]) -> str:
    built = f"{sum(part.cost is not None for part in parts)}/{len(parts)} kernels"
    for part in parts:
        if part.state == "tuning":
            return f"{built}, tuning {part.name}" + f" from {display.cost(part.cost, 'seconds')}" * bool(part.cost)
    return f"{built}, checking the model" if all(part.cost for part in parts) else built
