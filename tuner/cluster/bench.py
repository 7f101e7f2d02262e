"""The bench made of all workers that have one kind of device."""

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from typing import TYPE_CHECKING, TypeVar

from tuner.cluster import worker
from tuner.cluster.roster import resource
from tuner.measure.bench import Candidate
from tuner.processes.stopping import Stop
from tuner.records import Cost, Device, Measurement, Task

if TYPE_CHECKING:
    from tuner.cluster.client import Cluster

T = TypeVar("T")

_POLL_SECONDS = 0.1
_POLLS_PER_HEADCOUNT = 5
_BUILDS_FOR_OTHER_DEVICES = 4  # whose cores say nothing about their host


class DaskBench:
    """A `Bench`, made by `Cluster.bench`."""

    def __init__(self, cluster: "Cluster", device: Device, on_waiting: Callable[[str | None], None]) -> None:
        self._cluster, self.device, self._on_waiting = cluster, device, on_waiting
        self._waiting = False
        self._builds_at_once = device.cores if device.target == "cpu" else _BUILDS_FOR_OTHER_DEVICES

    @property
    def width(self) -> int:
        return self._builds_at_once * max(self._headcount(), 1)

    def measure(
        self, task: Task, candidates: Iterable[Candidate], to_beat: float | None, stop: Stop
    ) -> Iterator[tuple[int, Measurement]]:
        """A worker takes as many candidates as it can build at once. Each has one result, however often it is run."""
        batch = list(candidates)
        running: dict[Future[dict[int, Measurement]], list[int]] = {}

        def submit(positions: list[int]) -> None:
            share = {position: batch[position] for position in positions}
            running[self._cluster.submit(self.device, worker.measure, task, share, to_beat)] = positions

        try:
            workers = max(self._headcount(), 1)
            shares = min(len(batch), max(workers, -(-len(batch) // self._builds_at_once)))
            for first in range(shares):
                submit(list(range(first, len(batch), shares)))
            while running and (ended := self._next_to_end(running, stop)):
                positions, results = running.pop(ended), ended.result()
                if unfinished := [position for position in positions if position not in results]:
                    submit(unfinished)  # their worker was leaving
                yield from results.items()
        finally:
            for future in running:
                future.cancel()

    def compare(self, task: Task, bundles: Sequence[bytes], seconds: float, stop: Stop) -> list[Cost | None]:
        """All on one worker."""
        while True:
            future = self._cluster.submit(self.device, worker.compare, task, tuple(bundles), seconds)
            try:
                if not self._next_to_end([future], stop):
                    return [None] * len(bundles)
                if (costs := future.result()) is not None:
                    return costs
            finally:
                future.cancel()

    def close(self) -> None:
        """The connection belongs to the `Cluster`."""

    def _next_to_end(self, futures: Collection[Future[T]], stop: Stop) -> Future[T] | None:
        polls = 0
        while not stop():
            if done := wait(futures, _POLL_SECONDS, FIRST_COMPLETED).done:
                self._report(waiting=False)
                return done.pop()
            polls += 1
            if polls % _POLLS_PER_HEADCOUNT == 0:
                self._report(waiting=not self._headcount())
        return None

    def _report(self, waiting: bool) -> None:
        if waiting != self._waiting:
            self._waiting = waiting
            self._on_waiting(
                f"a worker with a {self.device.target} device of kind {self.device.kind}" if waiting else None
            )

    def _headcount(self) -> int:
        return sum(resource(self.device) in map(resource, info.devices) for info in self._cluster.workers())
