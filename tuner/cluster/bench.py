"""The bench made of all workers that have one kind of device."""

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from contextlib import suppress
from typing import Protocol, TypeVar

from compiler.targets import TARGETS
from tuner.cluster import worker
from tuner.cluster.file_cache import files_of
from tuner.cluster.roster import WorkerInfo, resource
from tuner.processes.stopping import Stop, Stopped
from tuner.records import Candidate, Cost, Device, KernelTask, Measurement, ModelTask, Task

T = TypeVar("T")

CHUNK_BYTES = 4 << 20  # of a model's file, in one message

_POLL_SECONDS = 0.1
_POLLS_PER_HEADCOUNT = 5
_BUILDS_FOR_OTHER_DEVICES = 4  # whose cores say nothing about their host


class Dispatcher(Protocol):
    """What the bench needs of its `Cluster`."""

    def workers(self) -> list[WorkerInfo]: ...

    def submit(
        self, device: Device, function: Callable[..., T], *arguments: object, address: str | None = None
    ) -> Future[T]: ...


class _WorkerLeft(Exception):
    """The one worker that could take a call is gone."""


class DaskBench:
    """A `Bench`, made by `Cluster.bench`."""

    def __init__(self, cluster: Dispatcher, device: Device, on_waiting: Callable[[str | None], None]) -> None:
        self._cluster, self.device, self._on_waiting = cluster, device, on_waiting
        self._waiting = False
        self._builds_at_once = device.cores if TARGETS[device.target].has_thread_pool else _BUILDS_FOR_OTHER_DEVICES
        self._model_worker: str | None = None  # whole models go to one worker, so that their files are sent once

    @property
    def width(self) -> int:
        return self._builds_at_once * max(len(self._addresses()), 1)

    def measure(
        self, task: Task, candidates: Iterable[Candidate], to_beat: float | None, stop: Stop
    ) -> Iterator[tuple[int, Measurement]]:
        """Each candidate has one result, however often workers die with it and it is run again."""
        with suppress(Stopped):
            if isinstance(task, ModelTask):
                for position, candidate in enumerate(candidates):
                    yield from self._on_one_worker(stop, worker.measure, task, {position: candidate}, to_beat).items()
            else:
                yield from self._on_all_workers(task, list(candidates), to_beat, stop)

    def prepare(self, work: Iterable[tuple[KernelTask, Candidate]], stop: Stop) -> None:
        """Which worker will get a candidate is not known yet."""

    def compare(self, task: Task, bundles: Sequence[bytes], seconds: float, stop: Stop) -> list[Cost | None]:
        with suppress(Stopped):
            return self._on_one_worker(stop, worker.compare, task, tuple(bundles), seconds)
        return [None] * len(bundles)

    def close(self) -> None:
        """The connection belongs to the `Cluster`."""

    def _on_all_workers(
        self, task: Task, batch: list[Candidate], to_beat: float | None, stop: Stop
    ) -> Iterator[tuple[int, Measurement]]:
        """A worker takes as many candidates as it can build at once."""
        running: dict[Future[dict[int, Measurement] | None], list[int]] = {}

        def submit(positions: list[int]) -> None:
            share = {position: batch[position] for position in positions}
            running[self._cluster.submit(self.device, worker.measure, task, share, to_beat)] = positions

        try:
            shares = min(len(batch), max(len(self._addresses()), -(-len(batch) // self._builds_at_once)))
            for first in range(shares):
                submit(list(range(first, len(batch), shares)))
            while running:
                ended = self._next_to_end(running, stop)
                positions, results = running.pop(ended), ended.result() or {}
                if unfinished := [position for position in positions if position not in results]:
                    submit(unfinished)  # their worker was leaving
                yield from results.items()
        finally:
            for future in running:
                future.cancel()

    def _on_one_worker(self, stop: Stop, function: Callable[..., T | None], task: Task, *arguments: object) -> T:
        """Call the function until a worker sees it through. It gives `None` if its worker abandoned it."""
        while True:
            try:
                address = self._send_files(task, stop) if isinstance(task, ModelTask) else None
                if (result := self._call(address, stop, function, task, *arguments)) is not None:
                    return result
            except _WorkerLeft:
                self._model_worker = None

    def _send_files(self, task: ModelTask, stop: Stop) -> str:
        """Gives the address of a worker that now has all of the model's files."""
        address, missing = self._call(self._model_worker, stop, worker.missing_files, files_of(task))
        self._model_worker = address
        for file in missing:
            with file.path.open("rb") as content:
                for offset in range(0, max(file.size, 1), CHUNK_BYTES):
                    self._call(address, stop, worker.receive_chunk, file, offset, content.read(CHUNK_BYTES))
        return address

    def _call(self, address: str | None, stop: Stop, function: Callable[..., T], *arguments: object) -> T:
        future = self._cluster.submit(self.device, function, *arguments, address=address)
        try:
            return self._next_to_end([future], stop, address).result()
        finally:
            future.cancel()

    def _next_to_end(self, futures: Collection[Future[T]], stop: Stop, address: str | None = None) -> Future[T]:
        polls = 0
        while not stop():
            if done := wait(futures, _POLL_SECONDS, FIRST_COMPLETED).done:
                self._report(waiting=False)
                return done.pop()
            polls += 1
            if polls % _POLLS_PER_HEADCOUNT == 0:
                present = self._addresses()
                self._report(waiting=not present)
                if address and address not in present:
                    raise _WorkerLeft
        raise Stopped

    def _report(self, waiting: bool) -> None:
        if waiting != self._waiting:
            self._waiting = waiting
            self._on_waiting(
                f"a worker with a {self.device.target} device of kind {self.device.kind}" if waiting else None
            )

    def _addresses(self) -> list[str]:
        workers = self._cluster.workers()
        return [info.address for info in workers if resource(self.device) in map(resource, info.devices)]
