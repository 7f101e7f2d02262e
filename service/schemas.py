"""The JSON that the HTTP API takes and gives."""

from datetime import datetime
from typing import TYPE_CHECKING, Annotated, Any, Generic, Literal, Self, TypeVar

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    JsonValue,
    WithJsonSchema,
    computed_field,
    model_validator,
)
from pydantic_core import PydanticCustomError

from compiler.frontend.limits import INPUTS
from compiler.ir import program
from compiler.ir.sizes import varies
from compiler.machine import FLEET
from compiler.model_options import Precision, WeightForm
from compiler.ranges import MOST_TYPICAL, ranges_of
from compiler.targets import TARGETS
from service.params import size_names
from tuner.records import TrialState

if TYPE_CHECKING:
    TargetName = str
    ModelTargetName = str
    MachineName = str
else:
    TargetName, MachineName = Literal[*TARGETS], Literal[*FLEET]
    ModelTargetName = Literal[*(name for name, target in TARGETS.items() if target.links_models)]

DEFAULT_TARGET = "cpu"  # every machine that runs the service can serve it

T = TypeVar("T")
Id = Annotated[str, BeforeValidator(str)]
State = Literal["queued", "running", "succeeded", "failed", "cancelled"]
Steps = list[dict[str, Any]]
Name = Annotated[str, Field(max_length=1000)]
Sizes = dict[str, int]
Box = dict[str, tuple[int, int]]


def _is_a(*types: type, name: str) -> BeforeValidator:
    """Check a type with one plain message. A union would give one message for each of its members."""

    def check(value: object) -> object:
        if type(value) not in types:
            raise PydanticCustomError("type", f"Input should be {name}")
        return value

    return BeforeValidator(check)


def _has_sound_ranges(params: dict[str, Any]) -> dict[str, Any]:
    try:
        ranges_of(params)
    except ValueError as error:
        raise PydanticCustomError("range", "{cause}", {"cause": f"{error!s:.300}"}) from None
    return params


_WHOLE = {"type": "integer"}
_RANGE = {
    "title": "Range",
    "description": "A size that varies from call to call. Both ends are included. The search favours `typical` values.",
    "type": "object",
    "properties": {
        "min": _WHOLE,
        "max": _WHOLE,
        "typical": {"type": "array", "items": _WHOLE, "maxItems": MOST_TYPICAL},
    },
    "required": ["min", "max"],
    "additionalProperties": False,
}
Param = Annotated[
    int | float | dict[str, JsonValue],
    _is_a(int, float, dict, name='a number, or a range such as {"min": 1, "max": 512}'),
    WithJsonSchema({"anyOf": [_WHOLE, {"type": "number"}, _RANGE]}),
]
Params = dict[str, Param]
Schedule = Annotated[
    list[JsonValue] | str,
    _is_a(list, str, name="a list of steps or the name of a default schedule"),
    WithJsonSchema({"anyOf": [{"type": "array", "items": {"type": "object"}}, {"enum": ["naive", "injective"]}]}),
]


class JobOptions(BaseModel):
    # Any limit on length makes pydantic refuse text that is not Unicode.
    model_config = ConfigDict(extra="forbid", strict=True, str_max_length=1 << 24)

    params: Annotated[Params, AfterValidator(_has_sound_ranges)] = {}
    target: TargetName = DEFAULT_TARGET
    device: str | None = Field(None, min_length=1, max_length=200, description="A kind of device, from /v1/workers.")
    trials: int | None = Field(None, ge=0, description="The most to run. 0 takes the cost model's first choice.")
    seconds: float | None = Field(None, gt=0, allow_inf_nan=False, description="The most running time.")
    seed: int = Field(0, ge=0, lt=2**32)
    threads: int | None = Field(None, ge=1, le=1024, description="For a CPU. The default is every core.")
    rewrites: bool = Field(True, description="Whether inexact algebraic rewrites are allowed.")
    machines: list[MachineName] | None = Field(
        None, min_length=1, max_length=32, description="Processors for which one bundle is to hold code."
    )

    @model_validator(mode="after")
    def _has_machines_only_on_a_cpu(self) -> Self:
        if self.machines and self.target != DEFAULT_TARGET:
            raise PydanticCustomError("machines", "machines are only for the target cpu")
        return self

    @property
    def chosen_threads(self) -> int | None:
        """A target with no thread pool ignores `threads`, so there it must not be part of a kernel's key."""
        return self.threads if TARGETS[self.target].has_thread_pool else None


class ModelRequest(JobOptions):
    """The options of an ONNX model's job. `params` gives each symbolic dimension a number or a range."""

    target: ModelTargetName = DEFAULT_TARGET
    state: dict[Name, Name] | None = Field(
        None,
        max_length=1000,
        description='Outputs, and the inputs that they feed in the next call: `{"present.*": "past_key_values.*"}`.',
    )
    weights: WeightForm | None = Field(None, description="The form in which to store large constant matrices.")
    precision: Precision | None = Field(None, description="What large products may round their operands to.")


class JobRequest(JobOptions):
    """Exactly one of `source`, `operator` and `einsum` says what to compute."""

    model_config = ConfigDict(
        json_schema_extra={"examples": [{"einsum": "ik,kj->ij", "params": {"i": 8, "j": 8, "k": 8}, "trials": 0}]}
    )

    source: str | None = Field(None, description="A definition.")
    operator: str | None = Field(None, description="The name of a library operator.")
    einsum: str | None = Field(None, description='Such as "ik,kj->ij", its letters sized by `params`.')
    schedule: Schedule | None = Field(None, description="Build, check and time this schedule; do not search.")
    start: Schedule | None = Field(None, description="Search from this schedule.")
    gradient: list[str] | None = Field(
        None,
        min_length=1,
        max_length=INPUTS,
        description="Build the kernel that gives the gradients of these float inputs. It takes the definition's "
        "inputs, and then a gradient for each float output.",
    )

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        if [self.source, self.operator, self.einsum].count(None) != 2:
            raise PydanticCustomError("definition", "give exactly one of source, operator and einsum")
        if self.start is not None and (self.schedule is not None or self.trials == 0):
            raise PydanticCustomError("start", "start needs a search, so it goes with neither schedule nor trials 0")
        return self


class Page(BaseModel, Generic[T]):
    items: list[T]
    next_page_token: Id | None = None


class Problem(BaseModel):
    """RFC 9457. A faulty definition adds `line` and `column`; an illegal schedule `step`, `position` and `choices`."""

    model_config = ConfigDict(extra="allow")

    type: str
    title: str
    status: int
    detail: str


class Point(BaseModel):
    """The cost of a call with these sizes."""

    sizes: Sizes
    cost: float
    gflops: float | None
    gbps: float | None


class Cost(BaseModel):
    cost: float = Field(description="If sizes vary, the weighted geometric mean of `curve`.")
    unit: Literal["seconds", "packets", "untimed"] = Field(description="`untimed` if no processor at hand can run it.")
    spread: float = Field(description="The interquartile range of the timings over their median.")
    curve: list[Point] = Field([], description="Only if sizes vary.", exclude_if=lambda curve: not curve)


class Tensor(BaseModel):
    name: str
    dtype: str
    shape: list[int | str] = Field(description='An extent that varies is a formula, such as "M" or "H // 2 + 1".')
    const: bool


def signature(tensor: program.Tensor) -> dict[str, object]:
    shape = [str(extent) if varies(extent) else extent for extent in tensor.shape]
    return {"name": tensor.name, "dtype": tensor.dtype.name, "shape": shape, "const": tensor.const}


class Device(BaseModel):
    kind: str = Field(description="Devices of one kind share their timings and kernels.")
    name: str
    target: str
    cores: int
    peak_flops: float = Field(description="The measured f32 operations a second of one core.")
    bandwidth: float = Field(description="The measured bytes a second.")


class Subject(BaseModel):
    kind: Literal["operator", "model"]
    name: str = Field(description="The name of the definition's function, or of the model's file.")
    params: Params
    inputs: list[Tensor]
    outputs: list[Tensor]
    computation: str = Field(description="The same for all definitions that differ only in their names.")
    flops: float = Field(description="Of one call. If sizes vary, with every extent at its greatest.")
    bytes_moved: float = Field(description="The least that such a call must read and write.")

    @computed_field(description="The parameters that are ranges, in the order of a call's sizes.")  # type: ignore[prop-decorator]
    @property
    def sizes(self) -> list[str]:
        return size_names(self.params)


class Definition(Subject):
    definition: str
    stages: str = Field(description="Stages and loops by the names that a schedule uses.")
    unavailable: str | None = Field(None, description="Why no worker could run the job now, if none could.")


class Approximation(BaseModel):
    """An inexact rewrite in use. It rounds differently, and holds for finite inputs only."""

    rewrite: str
    stage: str = Field(description="The stage's name in the kernel's `definition`.")
    kernel: str | None = Field(description="For a model: the name of the kernel that has the stage.")


class Remark(BaseModel):
    """A reason why a kernel may be slow."""

    stage: str
    kind: Literal["scalar", "serial", "recomputed"] = Field(description="`serial` means on one thread.")
    reason: str
    kernel: str | None = Field(None, description="For a model: the name of the kernel that has the stage.")


class RoundingError(BaseModel):
    """How far `weights` and `precision` move one output from the original model's, on the check's random inputs."""

    output: str
    relative: float = Field(description="The root mean square of the differences, over that of the output.")
    largest: float = Field(description="The largest difference.")


class Part(BaseModel):
    """One of a model's distinct kernels. Costs are in seconds, for one call."""

    name: str
    uses: int = Field(description="Calls in one run of the model.")
    state: Literal["waiting", "tuning", "ready", "finished"] = Field(description="A finished search has converged.")
    kernel_id: Id | None
    reused: bool = Field(description="Whether the job found it stored.")
    first: float | None = Field(description="Its cost before any search.")
    cost: float | None
    in_model: float | None = Field(None, description="What all its calls take, as timed within the whole model.")
    share: float | None = Field(None, description="Of the whole model's time.")
    trials: int
    seconds: float


class Machine(BaseModel):
    """One of a job's `machines`, which has a job of its own."""

    name: str
    job_id: Id
    state: State
    trials_done: int
    best: Cost | None


class Placed(BaseModel):
    """What runs on a target."""

    target: str

    @computed_field(description="Whether `threads` matters on this target.")  # type: ignore[prop-decorator]
    @property
    def has_thread_pool(self) -> bool:
        return TARGETS[self.target].has_thread_pool


class Job(Subject, Placed):
    id: Id
    state: State
    request: dict[str, Any] = Field(description="As it was submitted. Post it again to tune further.")
    device: Device | None
    threads: int | None
    rewrites: bool
    key: str | None = Field(description="Jobs with the same key share their trials and their best kernel.")
    trials: int = Field(description="The most that it may use.")
    seconds: float = Field(description="The most that it may use.")
    trials_done: int
    seconds_used: float
    progress: float = Field(description="From 0 to 1.")
    parts: list[Part] | None = Field(description="A model's kernels.")
    machines: list[Machine] | None
    parent_id: Id | None = Field(description="The job for one of whose `machines` this one tunes.")
    best: Cost | None = Field(description="The job's best so far; once it has ended, that of `kernel_id`.")
    baseline: Cost | None
    speedup: float | None
    gflops: float | None
    kernel_id: Id | None
    approximations: list[Approximation] | None = Field(description="Those of `kernel_id`, once the job has one.")
    remarks: list[Remark] | None = Field(description="Likewise. A list of jobs leaves them out.")
    rounding_errors: list[RoundingError] | None = Field(description="Likewise, if `weights` or `precision` is set.")
    own_kernel_id: Id | None = Field(description="The best that this job built, even if a stored one is better.")
    stopped: str | None = Field(description="trials, seconds, exhausted, converged, cancelled or single.")
    waiting_for: str | None
    error: str | None
    created_at: datetime
    started_at: datetime | None
    finished_at: datetime | None


class Trial(BaseModel):
    id: Id
    number: int = Field(description="Its position in the job, from 1.")
    part: int | None = Field(description="For a model: the position of the kernel among its job's `parts`.")
    name: str = Field(description="Of what it computes. For a model, that is one of its kernels.")
    computation: str | None
    state: TrialState
    box: Box | None = Field(
        description="The part of the ranges that it serves, if not all. Costs compare within a box."
    )
    curve: list[Point]
    cost: float | None
    unit: str | None
    spread: float | None
    predicted: float | None
    seconds: float = Field(description="The job's running time when the trial ended.")
    error: str | None
    source_digest: str
    schedule: Steps


class Series(BaseModel):
    """Trials as columns of equal length."""

    unit: str
    more: bool = Field(description="Whether further trials may follow; ask again with `after` the last number.")
    delivered: list[int] = Field(description="The numbers of the trials whose schedules make up the job's kernel.")
    number: list[int]
    state: list[str]
    cost: list[float | None]
    spread: list[float | None]
    predicted: list[float | None]
    seconds: list[float]
    error: list[str | None]
    box: list[Box | None]


class Roofline(BaseModel):
    """The least that the kernel's work can cost on its device. For a count of packets it has no rates."""

    least: float = Field(description="In the kernel's unit.")
    share: float = Field(description="`least` over the kernel's cost. Noise in either can take it a little past 1.")
    bound: Literal["compute", "memory", "loads", "stores", "multiplies"]
    level: str | None = Field(
        default=None, description="The nearest of L1, L2, L3 and memory that holds what a call touches."
    )
    peak_gflops: float | None = Field(default=None, description="Of the cores that the kernel uses, on its types.")
    peak_gbps: float | None = Field(default=None, description="For that much data.")
    gflops: float | None = Field(default=None, description="Counting only the operations that are left after rewrites.")
    intensity: float | None = Field(default=None, description="Those operations, for each byte.")

    @computed_field(description="What sets the limit, in words.")  # type: ignore[prop-decorator]
    @property
    def limit(self) -> str:
        if self.bound == "memory":
            return f"{self.level} bandwidth"
        return "peak arithmetic" if self.bound == "compute" else f"the issue rate of {self.bound}"


class Kernel(Subject, Placed, Cost):
    id: Id
    job_id: Id | None
    key: str
    is_best: bool = Field(description="Whether lookup gives this kernel for its key.")
    best_id: Id | None = Field(None, description="The best for its key, if that is another kernel.")
    definition: str
    schedule: Steps
    device: Device
    threads: int
    rewrites: bool
    approximations: list[Approximation] = Field(description='Empty if it has none. `"rewrites": false` forbids them.')
    compiler_version: int
    baseline: Cost | None
    speedup: float | None
    gflops: float | None
    gbps: float | None
    roofline: Roofline | None
    created_at: datetime


class Found(Kernel):
    asked_sizes: dict[str, int | str] = Field(
        description="For each of the kernel's `sizes`: its value in the request, or the name of the request's range."
    )


class Worker(BaseModel):
    id: str
    local: bool = Field(description="A server's own processes, not a member of a cluster.")
    device: Device
    state: Literal["idle", "busy", "offline"]
    last_contact: datetime


class Operator(BaseModel):
    name: str
    summary: str
    source: str
    params: Params = Field(description="Every parameter, with its default.")


class Target(BaseModel):
    name: TargetName
    unit: str
    available: bool
    reason: str | None = Field(description="Why it is not available.")
    devices: list[Device]


class History(BaseModel):
    name: str
    jobs: int
    computations: int
    last_job_at: datetime


class BestChange(Placed):
    """A kernel became the best for its key."""

    id: Id
    key: str
    kernel_id: Id | None = Field(description="Unless it has been deleted.")
    job_id: Id | None = Field(description="Likewise.")
    best: Cost
    gain: float | None = Field(description="Over the best before it, if that is known.")
    device: Device
    threads: int
    rewrites: bool
    created_at: datetime


class Limits(BaseModel):
    max_body_bytes: int
    max_model_bytes: int = Field(description="For an ONNX file and its external data together.")
    max_queued_jobs: int
    max_trials: int
    max_seconds: float


class Pruned(BaseModel):
    deleted: int
