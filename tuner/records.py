"""What the tuner is given and what it hands back. Plain data, which crosses processes and goes into the database."""

from dataclasses import dataclass, field, replace
from enum import StrEnum
from typing import Any

from compiler.machine import Machine

Step = dict[str, Any]


class MissingDevice(RuntimeError):
    """This machine cannot serve a target. The message says what it lacks."""


@dataclass(frozen=True)
class Device:
    """Devices of equal `kind` are interchangeable: their timings compare and their kernels are shared."""

    target: str
    kind: str
    name: str  # for people
    cores: int  # of a GPU, its multiprocessors
    machine: Machine
    peak_flops: float  # of one core, in f32, measured; 0 on a simulator, as is the next
    bandwidth: float  # bytes read plus written a second by a large copy on all cores, measured

    @staticmethod
    def from_json(fields: dict[str, Any]) -> "Device":
        machine = Machine(**fields["machine"] | {"features": tuple(fields["machine"]["features"])})
        return replace(Device(**fields), machine=machine)


@dataclass(frozen=True)
class Task:
    """A computation to make fast."""

    source: str
    params: dict[str, int | float] = field(default_factory=dict)
    target: str = "cpu"
    threads: int = 1
    rewrites: bool = True
    extern_folder: str | None = None
    model: bytes | None = field(default=None, repr=False)  # an ONNX file; `source` then only describes it


@dataclass(frozen=True)
class Cost:
    value: float
    unit: str = "seconds"
    spread: float = 0.0  # interquartile range over the median


class TrialState(StrEnum):
    succeeded = "succeeded"
    build_failed = "build_failed"
    wrong = "wrong"
    crashed = "crashed"
    timed_out = "timed_out"


@dataclass(frozen=True)
class Measurement:
    """`cost` and `bundle`, a zip, are there if and only if the candidate succeeded."""

    state: TrialState
    cost: Cost | None = None
    bundle: bytes | None = None
    error: str | None = None


@dataclass(frozen=True)
class Trial:
    """`choices` and `features` mean something only to the search, which wants them back as they were."""

    schedule: list[Step]
    source_digest: str
    state: TrialState
    cost: Cost | None = None
    error: str | None = None
    predicted: float | None = None  # in the cost's unit
    choices: dict[str, Any] = field(default_factory=dict)
    features: list[float] = field(default_factory=list)


@dataclass(frozen=True)
class Built:
    """A checked and timed kernel."""

    schedule: list[Step]
    cost: Cost
    bundle: bytes


@dataclass(frozen=True)
class Plan:
    """How far to search. `None` is no ceiling.

    With `schedule` (steps, or a default's name) or `trials == 0` there is no search. `start` is one to search from.
    """

    trials: int | None = 100
    seconds: float | None = 60
    seed: int = 0
    schedule: list[Step] | str | None = None
    start: list[Step] | str | None = None


@dataclass(frozen=True)
class History:
    """What the database knows when a job starts or resumes. Every list has a bounded length."""

    own: list[Trial] = field(default_factory=list)  # this job's, which count against its budget
    seconds_used: float = 0.0
    earlier: list[Trial] = field(default_factory=list)  # other jobs' with the same key
    seeds: list[Trial] = field(default_factory=list)  # winners for the same family, on any device, nearest shape first
    training: list[Trial] = field(default_factory=list)  # recent successes on this kind of device
    incumbent: Built | None = None  # the stored best for the key


@dataclass(frozen=True)
class Outcome:
    """`best` is the job's own best kernel, if it has one. It replaces the incumbent only if `beat_incumbent`.

    `stopped` is one of: trials, seconds, exhausted, converged, cancelled, single (there was no search).
    """

    best: Built | None
    beat_incumbent: bool
    baseline: Cost | None
    stopped: str
    error: str | None = None  # why the job has no kernel to offer
