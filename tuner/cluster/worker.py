"""A worker process, and the tasks that run in it."""

import asyncio
import logging
import os
import signal
import socket
import ssl
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from tuner.cluster.file_cache import FileCache
from tuner.cluster.roster import GREETING, greeting, resource
from tuner.cluster.transport import ClusterError, Endpoint, import_distributed, import_extra
from tuner.measure import LocalBench
from tuner.processes.nursery import Nursery
from tuner.processes.stopping import Stop
from tuner.records import Candidate, Cost, Device, HashedFile, KernelTask, Measurement, Task
from tuner.targets.table import TARGETS, find_devices, open_bench

_RETRY_SECONDS = 0.5

_log = logging.getLogger("tilewright.worker")


@dataclass(frozen=True)
class _Setup:
    name: str
    devices: list[Device]
    host: str | None
    compiler: str | None
    folder: Path | None
    extern_folder: Path | None


def run_worker(
    addresses: str | Sequence[str],
    targets: Sequence[str] | None = ("cpu",),
    *,
    certificates: Path | None = None,
    host: str | None = None,
    compiler: str | None = None,
    folder: Path | None = None,
    extern_folder: Path | None = None,
    name: str | None = None,
) -> None:
    """Serve every scheduler in `addresses` until SIGINT or SIGTERM, waiting for any that is down.

    With `targets` of `None` it serves all that it finds. `host` is where schedulers reach this machine; by default it
    is the interface that leads to each.
    """
    schedulers = [Endpoint.parse(a, certificates) for a in ([addresses] if isinstance(addresses, str) else addresses)]
    if host:
        Endpoint(host, 0, certificates)  # the rule about TLS holds for this listener too
    devices, missing = find_devices(targets or TARGETS, folder)
    for target, lacking in missing.items() if targets else ():
        raise ClusterError(f"this machine has no device for the target {target!r}: {lacking}")
    setup = _Setup(name or f"{socket.gethostname()}-{os.getpid()}", devices, host, compiler, folder, extern_folder)

    async def serve_all() -> None:
        serving = asyncio.gather(*(_serve(scheduler, setup) for scheduler in dict.fromkeys(schedulers)))
        for number in (signal.SIGINT, signal.SIGTERM):
            asyncio.get_running_loop().add_signal_handler(number, serving.cancel)
        with suppress(asyncio.CancelledError):
            await serving

    asyncio.run(serve_all())


def measure(task: Task, candidates: Mapping[int, Candidate], to_beat: float | None) -> dict[int, Measurement] | None:
    """Results are missing for candidates that were abandoned, and it gives `None` if all were."""
    bench, local_task, stop = _context(task)
    results = bench.measure(local_task, list(candidates.values()), to_beat, stop) if local_task else ()
    return {list(candidates)[i]: result for i, result in results} or None


def compare(task: Task, bundles: Sequence[bytes], seconds: float) -> list[Cost | None] | None:
    """Gives `None` if it was abandoned."""
    bench, local_task, stop = _context(task)
    costs = bench.compare(local_task, bundles, seconds, stop) if local_task else None
    return None if stop() else costs


def missing_files(files: Sequence[HashedFile]) -> tuple[str, list[HashedFile]]:
    """This worker's address, and those of the files that it lacks."""
    worker = import_extra("distributed").get_worker()
    return worker.address, worker.files.missing(files)


def receive_chunk(file: HashedFile, offset: int, chunk: bytes) -> None:
    import_extra("distributed").get_worker().files.receive(file, offset, chunk)


def _context(task: Task) -> tuple[LocalBench, Task | None, Stop]:
    """The task comes back with this machine's paths, or as `None` if a file of its model is missing."""
    worker = import_extra("distributed").get_worker()
    state = worker.state.tasks.get(worker.get_current_task())

    def stop() -> bool:
        # Dask cannot interrupt a task, but it marks one that nobody wants any more, as when its search has died.
        return state is None or state.state == "cancelled" or worker.status.name != "running"

    if isinstance(task, KernelTask):
        externs = worker.setup.extern_folder
        local_task = replace(task, extern_folder=str(externs) if externs else None)
    else:
        local_task = worker.files.localised(task)
    worker.files.drop_idle()
    return worker.benches[task.target], local_task, stop


async def _serve(scheduler: Endpoint, setup: _Setup) -> None:
    security, devices = scheduler.security(), setup.devices

    class Worker(import_distributed().Worker):  # type: ignore[misc]
        def start_http_server(self, *_: object, **__: object) -> None:
            """Dask would open this port even with its dashboard off."""

    with ExitStack() as stack:
        benches = {d.target: stack.enter_context(open_bench(d.target, setup.compiler, setup.folder)) for d in devices}
        stack.callback((scratch := Nursery()).close)
        files = FileCache(scratch.folder)
        while True:
            host = await _wait_for(scheduler, security)
            worker = Worker(
                scheduler.url,
                host=Endpoint(setup.host or host, 0, scheduler.certificates).url,
                protocol=scheduler.protocol,
                security=security,
                nthreads=1,
                memory_limit=0,
                death_timeout=10,
                resources=dict.fromkeys(map(resource, devices), 1),
                startup_information={GREETING: lambda _: greeting(setup.name, devices)},
            )
            worker.benches, worker.setup, worker.files = benches, setup, files
            try:
                await worker
                _log.info("joined %s with %s", scheduler, "; ".join(f"{d.name} ({d.kind})" for d in devices))
                await worker.finished()
            except (OSError, RuntimeError) as error:
                _log.warning("could not join %s: %s", scheduler, error.__cause__ or error)
            finally:
                await worker.close()
            await asyncio.sleep(_RETRY_SECONDS)


async def _wait_for(scheduler: Endpoint, security: Any) -> str:
    """Once the scheduler answers, give the address of this machine's end of the connection."""
    comm, announced = import_extra("distributed.comm"), False
    while True:
        try:
            connection = await comm.connect(scheduler.url, timeout=2, **security.get_connection_args("worker"))
        except OSError as error:
            if isinstance(error.__cause__ or error.__context__, ssl.SSLCertVerificationError):
                raise ClusterError(f"the scheduler at {scheduler} has other certificates than this worker") from None
            if not announced:
                _log.warning("waiting for the scheduler at %s: %s", scheduler, error.__cause__ or error)
            announced = True
            await asyncio.sleep(_RETRY_SECONDS)
        else:
            host: str = comm.get_address_host(connection.local_address)
            await connection.close()
            return host
