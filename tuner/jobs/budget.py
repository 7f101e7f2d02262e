"""Shares a model's budget among its kernels. Each slice of trials goes to the kernel that may save the most time."""

from collections.abc import Sequence
from dataclasses import dataclass

from compiler.frontend import Work, work
from compiler.narrowing import narrowed
from compiler.network import Network
from tuner.cells import over_probes, probes_of, whole_range
from tuner.records import Cost, Device, KernelTask

_SLICES_PER_KERNEL = 2  # on average, when trials are limited
_SMALLEST_SLICE, _LARGEST_SLICE = 4, 12  # trials
_LEAST_HEADROOM = 0.25  # the share of a kernel's time that always counts as savable: a rewrite can beat the roofline
_TRIALS_THAT_HALVE_HOPE = 30  # a kernel that has had this many is expected to gain half as much as a new one


@dataclass(frozen=True)
class Part:
    """One of a model's distinct kernels, and how far its tuning has come."""

    name: str
    uses: int
    floor: float = 0.0  # the fewest seconds that the device's roofline allows
    state: str = "waiting"  # then tuning, ready, or finished if its search can find no more
    kernel_id: int | None = None
    reused: bool = False  # it was found in the database
    first: float | None = None  # its cost before any search
    cost: float | None = None
    trials: int = 0
    known_trials: int = 0  # this job's trials, and other jobs' for the same kernel
    seconds: float = 0.0
    sizes: Sequence[str] = ()  # the names of those that vary
    in_model: float | None = None  # the seconds that all its calls took when the whole model last ran

    @property
    def expected_gain(self) -> float:
        if not self.cost:
            return 0
        headroom = (self.in_model or self.uses * self.cost) * max(1 - self.floor / self.cost, _LEAST_HEADROOM)
        return headroom / (1 + self.known_trials / _TRIALS_THAT_HALVE_HOPE)


def parts_of(network: Network) -> list[Part]:
    return [
        Part(name, network.uses(number), sizes=list(network.params(number)))
        for number, name in enumerate(network.definitions)
    ]


def roofline_seconds(amount: Work, device: Device, threads: int) -> float:
    return max(amount.flops / (device.peak_flops * min(threads, device.cores)), amount.bytes / device.bandwidth)


def least_seconds(task: KernelTask, device: Device) -> float:
    """By the roofline. If sizes vary it is a mean over the probes, as the kernel's cost is."""
    program = task.program()
    probes = probes_of(whole_range(program), task.params)
    amounts = (work(narrowed(program, {name: (n, n) for name, n in probe.sizes.items()})) for probe in probes)
    return over_probes(probes, [Cost(roofline_seconds(amount, device, task.threads)) for amount in amounts]).value


def next_slice(parts: Sequence[Part], ceiling: int | None) -> tuple[int, int] | str:
    """Gives the next kernel to tune and its number of trials, or else the reason to stop."""
    unfinished = [number for number, part in enumerate(parts) if part.state != "finished"]
    trials = _LARGEST_SLICE
    if ceiling is not None:
        share = max(ceiling // (_SLICES_PER_KERNEL * len(parts) or 1), _SMALLEST_SLICE)
        trials = min(trials, share, ceiling - sum(part.trials for part in parts))
    if trials <= 0 or not unfinished:
        return "converged" if trials > 0 else "trials"
    return max(unfinished, key=lambda number: parts[number].expected_gain), trials
