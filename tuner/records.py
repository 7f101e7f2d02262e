"""What the tuner is given and what it hands back. Plain data, which crosses processes and goes into the database."""

import hashlib
import json
import mmap
from dataclasses import dataclass, field, replace
from enum import StrEnum
from pathlib import Path
from typing import Any

from compiler.codegen import Generated
from compiler.frontend import parse
from compiler.graph import stored_form
from compiler.ir.program import Program
from compiler.machine import Machine
from compiler.model_options import ModelOptions
from compiler.narrowing import narrowed
from compiler.ranges import Box
from tuner.calibration import TYPICAL, Calibration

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
    calibration: Calibration = TYPICAL
    cache_speeds: tuple[float, ...] = ()  # of a CPU: the most bytes a second that one core moves in L1, L2 and L3

    @property
    def host_kind(self) -> str:
        """The kind of the real device. One that stands in for a fleet's machine has `@` and more after that."""
        return self.kind.partition("@")[0]

    @staticmethod
    def from_json(fields: dict[str, Any]) -> "Device":
        machine = Machine(**fields["machine"] | {"features": tuple(fields["machine"]["features"])})
        calibration = Calibration(**fields.get("calibration", {}))  # earlier releases stored none
        calibration = replace(calibration, reload_cycles=tuple(calibration.reload_cycles))
        speeds = tuple(fields.get("cache_speeds", ()))
        return replace(Device(**fields), machine=machine, calibration=calibration, cache_speeds=speeds)


@dataclass(frozen=True)
class HashedFile:
    """A local file that never changes. Large data goes between processes in this form, never as bytes in a message."""

    path: Path
    sha256: str
    size: int

    @staticmethod
    def of(path: Path) -> "HashedFile":
        with path.open("rb") as file:
            return HashedFile(path, hashlib.file_digest(file, "sha256").hexdigest(), file.tell())

    def mapped(self) -> memoryview:
        with self.path.open("rb") as file:
            return memoryview(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) if self.size else b"")

    @property
    def is_stored_graph(self) -> bool:
        """A model's file is ONNX, or else a graph in its stored form, which the `torch.compile` back end sends."""
        return stored_form.is_stored_graph(self.mapped())


@dataclass(frozen=True)
class OnnxFiles:
    """A model's file, its external data by the locations that it names, and what the job asks of it."""

    model: HashedFile
    external: dict[str, HashedFile] = field(default_factory=dict)
    options: ModelOptions = field(default_factory=ModelOptions)

    @property
    def sha256(self) -> str:
        """Identifies the whole. Without external data or options it is the hash of the one file."""
        if not self.external and not self.options.stated:
            return self.model.sha256
        hashes = [self.model.sha256, {location: file.sha256 for location, file in self.external.items()}]
        hashes += [self.options.stated] if self.options.stated else []
        return hashlib.sha256(json.dumps(hashes, sort_keys=True).encode()).hexdigest()

    def mapped(self) -> tuple[memoryview, dict[str, memoryview]]:
        """The arguments of `compiler.onnx.read_model`."""
        return self.model.mapped(), {location: file.mapped() for location, file in self.external.items()}


@dataclass(frozen=True)
class Probe:
    """Sizes at which a kernel whose sizes vary is timed, and how much that time counts in its cost."""

    sizes: dict[str, int]
    weight: float = 1.0
    to_beat: float | None = None  # the lowest cost there so far


@dataclass(frozen=True)
class Task:
    """What every task states, and what its bundle records of it. A bench takes a `KernelTask` or a `ModelTask`."""

    source: str
    params: dict[str, Any] = field(default_factory=dict)  # numbers and ranges, as in `compiler.ranges`
    target: str = "cpu"
    threads: int = 1
    rewrites: bool = True
    probes: tuple[Probe, ...] = field(default=(), kw_only=True)  # if none are given, the harness chooses them


@dataclass(frozen=True)
class KernelTask(Task):
    """One definition to make fast."""

    extern_folder: str | None = None
    # With a box, it is part of a search: its kernels serve only those sizes, and are checked at only one probe.
    box: Box | None = None
    # In a model, other layers push its weights out to this level between its calls: 2 for L3, and 3 for memory.
    weights_level: int = 0
    reach: int = 0  # the bytes that timing reads between two calls on the same weights, to the same effect

    def program(self) -> Program:
        return narrowed(self.whole_program(), self.box or {})

    def whole_program(self) -> Program:
        return parse(self.source, self.params, self.extern_folder)


@dataclass(frozen=True, kw_only=True)
class ModelTask(Task):
    """A whole model to make fast. `source` is its network's listing, and `params` fix its symbolic dimensions."""

    onnx: OnnxFiles  # what the result is checked against
    weights: HashedFile  # as its kernels read them: the bundle's weights.bin


@dataclass(frozen=True)
class Candidate:
    """A schedule and its code, which has yet to be built, checked and timed."""

    schedule: list[Step]
    code: Generated


@dataclass(frozen=True)
class Cost:
    value: float
    unit: str = "seconds"
    spread: float = 0.0  # interquartile range over the median
    curve: tuple[tuple[dict[str, int], float], ...] = ()  # each probe's cost; `value` is their weighted geometric mean
    parts: tuple[float, ...] = ()  # of a model's: what all the calls of each of its kernels take

    @property
    def is_exact(self) -> bool:
        """A count has no noise, as a time has, so it is never measured twice."""
        return self.unit != "seconds"


UNTIMED = Cost(0.0, "untimed")  # of a kernel that was checked, but that no processor at hand can run


class TrialState(StrEnum):
    succeeded = "succeeded"
    build_failed = "build_failed"
    wrong = "wrong"
    crashed = "crashed"
    timed_out = "timed_out"


@dataclass(frozen=True)
class Measurement:
    """`cost` and `bundle` are there if and only if the candidate succeeded. A model's bundle lacks its weights."""

    state: TrialState
    cost: Cost | None = None
    bundle: bytes | None = None
    error: str | None = None
    findings: dict[str, Any] = field(default_factory=dict)  # of the check, for the bundle's manifest


@dataclass(frozen=True)
class Trial:
    """One measured candidate. Only the search reads `choices` and `features`, so store them unchanged."""

    schedule: list[Step]
    source_digest: str
    state: TrialState
    cost: Cost | None = None
    error: str | None = None
    predicted: float | None = None  # in the cost's unit
    choices: dict[str, Any] = field(default_factory=dict)
    features: dict[str, float] | list[float] = field(default_factory=dict)  # older trials' have no names
    box: Box | None = None  # the part of a range of sizes that it was planned for and timed on, if not the whole


@dataclass(frozen=True)
class Built:
    """A checked and timed kernel or model. A model's bundle is detached: its weights are those of its task."""

    schedule: list[Step]
    cost: Cost
    bundle: bytes


@dataclass(frozen=True)
class Plan:
    """How far to search. `None` is no ceiling.

    There is no search if `trials` is 0, or if `schedule` gives steps or names a default. `start` seeds the search.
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
    seeds: list[Trial] = field(default_factory=list)  # the best of other shapes and devices, nearest shape first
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
    gain: float | None = None  # the incumbent's cost over that of `best`, when they were timed side by side
