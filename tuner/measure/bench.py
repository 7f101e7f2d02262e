"""The one interface through which candidates are built, checked and timed."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Protocol

from tuner.processes.stopping import Stop
from tuner.records import Candidate, Cost, Device, KernelTask, Measurement, Task


class Bench(Protocol):
    """`stop` is polled several times a second. Once it is true, work in flight is abandoned and the call returns."""

    @property
    def device(self) -> Device: ...

    @property
    def width(self) -> int:
        """How many candidates can be built at once."""

    def measure(
        self, task: Task, candidates: Iterable[Candidate], to_beat: float | None, stop: Stop
    ) -> Iterator[tuple[int, Measurement]]:
        """Yield each candidate's position and result as it ends. One far slower than `to_beat` is timed only briefly.

        The candidates may be made on demand, so that making one overlaps with building those before it.
        """

    def prepare(self, work: Iterable[tuple[KernelTask, Candidate]], stop: Stop) -> None:
        """Get ready to measure candidates of different tasks, side by side. It only saves time, and may do nothing."""

    def compare(self, task: Task, bundles: Sequence[bytes], seconds: float, stop: Stop) -> list[Cost | None]:
        """Time checked kernels in interleaved rounds, for about `seconds` in all. One that fails gets `None`."""

    def close(self) -> None: ...
