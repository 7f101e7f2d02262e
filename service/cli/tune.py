"""`tilewright tune`."""

import signal
from argparse import Namespace
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from service.cli import display, files
from service.cli.connecting import connect
from service.schemas import DEFAULT_TARGET
from service.settings import Settings
from tilewright.bundle import Bundle
from tilewright.client import Client, JobFailed, Record
from tilewright.progress import follow


def tune(arguments: Namespace, settings: Settings) -> int:
    fields = files.job_fields(arguments)
    if arguments.out:
        files.check_writable(arguments.out)
    settings = settings.model_copy(update={"targets": [fields.get("target", DEFAULT_TARGET)]})  # look for no other
    if arguments.started is not None and not settings.server:
        from service.local import prepare_to_run_jobs

        prepare_to_run_jobs(*["tuner.model_check.onnx_harness"] * ("model" in fields))
    with connect(settings, runs_jobs=True, started=arguments.started) as client:
        # Storing or uploading a large model takes long, so Ctrl-C ends that at once.
        job = client.submit_model(**fields) if "model" in fields else None
        with _noting_signals() as signals, files.pointing_at(arguments, fields):
            job = follow(client, job or client.submit(**fields), lambda: signals)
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

    hangups = [signal.SIGHUP] * (signal.getsignal(signal.SIGHUP) != signal.SIG_IGN)  # as nohup leaves it
    before = {number: signal.signal(number, note) for number in (signal.SIGINT, signal.SIGTERM, *hangups)}
    try:
        yield received
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
