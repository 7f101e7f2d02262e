"""A processor in the part of one of a fleet's machines. It times that machine's code if it can run it."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

from compiler.machine import FLEET, Machine
from tuner.measure.bench import Bench
from tuner.processes.stopping import Stop
from tuner.records import Candidate, Cost, Device, KernelTask, Measurement, Task


def can_time(host: Device, name: str) -> bool:
    own, wanted = host.machine, FLEET[name]
    return (own.architecture, own.system) == (wanted.architecture, wanted.system) and {*own.features} >= {
        *wanted.features
    }


def best_host(hosts: Iterable[Device], name: str) -> Device:
    """One that can time the machine's code, and among those the one that is most like it."""
    return min(hosts, key=lambda host: (not can_time(host, name), len(host.machine.features) * can_time(host, name)))


def playing(host: Device, name: str) -> Device:
    """A host that is just such a machine stays itself, and so shares its kernels with ordinary jobs."""
    wanted = FLEET[name]
    if can_time(host, name) and len(host.machine.features) == len(wanted.features):
        return host
    machine = _with_caches_of(host.machine, wanted) if can_time(host, name) else wanted
    peak = host.peak_flops * wanted.vector_bytes / host.machine.vector_bytes
    return replace(host, kind=f"{host.kind}@{name}", name=f"{name} on {host.name}", machine=machine, peak_flops=peak)


def _with_caches_of(host: Machine, machine: Machine) -> Machine:
    return replace(machine, l1_bytes=host.l1_bytes, l2_bytes=host.l2_bytes, l3_bytes=host.l3_bytes)


@dataclass
class PlayedBench:
    """A CPU's bench builds and checks code for any machine, so only its `device` needs to change."""

    host: Bench
    device: Device

    @property
    def width(self) -> int:
        return self.host.width

    def measure(
        self, task: Task, candidates: Iterable[Candidate], to_beat: float | None, stop: Stop
    ) -> Iterator[tuple[int, Measurement]]:
        return self.host.measure(task, candidates, to_beat, stop)

    def prepare(self, work: Iterable[tuple[KernelTask, Candidate]], stop: Stop) -> None:
        self.host.prepare(work, stop)

    def compare(self, task: Task, bundles: Sequence[bytes], seconds: float, stop: Stop) -> list[Cost | None]:
        return self.host.compare(task, bundles, seconds, stop)

    def close(self) -> None:
        self.host.close()
