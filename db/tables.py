"""The tables. Every change here needs a revision in migrations/versions."""

from dataclasses import dataclass
from typing import Any

from sqlalchemy import BigInteger, Double, ForeignKey, Index, LargeBinary, MetaData, UniqueConstraint, false, select
from sqlalchemy.orm import DeclarativeBase, Mapped, column_property, mapped_column

from db.columns import AnyText, Document, Identifier, Now

UNFINISHED = ("queued", "running")
_NEVER_REUSE_IDS = {"sqlite_autoincrement": True}


class Base(DeclarativeBase):
    metadata = MetaData(
        naming_convention={
            "pk": "%(table_name)s_pkey",
            "ix": "%(table_name)s_by_%(column_0_N_name)s",
            "uq": "%(table_name)s_unique_%(column_0_N_name)s",
            "fk": "%(table_name)s_%(column_0_name)s_fkey",
        }
    )
    type_annotation_map = {  # noqa: RUF012
        str: AnyText,
        float: Double,
        bytes: LargeBinary,
        dict[str, Any]: Document,
        list[Any]: Document,
    }


class Numbered(Base):
    """Ids only grow, so they order rows by age and serve as page tokens."""

    __abstract__ = True
    id: Mapped[int] = mapped_column(Identifier, primary_key=True, sort_order=-1)


class Subject:
    """The columns that say what is computed. A kernel copies them from the job that made it."""

    kind: Mapped[str] = mapped_column(default="operator", server_default="operator")  # or "model"
    name: Mapped[str]
    definition: Mapped[str]
    params: Mapped[dict[str, Any]]  # numbers and ranges; the ranges are in the order of a call's sizes
    inputs: Mapped[list[Any]]
    outputs: Mapped[list[Any]]
    computation: Mapped[str]  # a hash of the formula and its shapes, whatever the names in it
    family: Mapped[str]  # the same without the shapes
    sizes: Mapped[list[Any]]  # every extent or its [least, greatest], to tell how near two relatives are
    flops: Mapped[float]
    bytes_moved: Mapped[float]
    target: Mapped[str]
    rewrites: Mapped[bool]


SUBJECT = tuple(Subject.__annotations__)


class Job(Subject, Numbered):
    __tablename__ = "jobs"
    __table_args__ = (
        *(Index(None, by, "id") for by in ("state", "name", "computation", "key")),
        Index(None, "name", "computation", "created_at"),
        _NEVER_REUSE_IDS,
    )

    state: Mapped[str] = mapped_column(default="queued")
    request: Mapped[dict[str, Any]]
    idempotency_key: Mapped[str | None] = mapped_column(unique=True)
    label: Mapped[str]  # what a text search looks through
    max_trials: Mapped[int]
    max_seconds: Mapped[float]
    seed: Mapped[int] = mapped_column(BigInteger)
    schedule: Mapped[list[Any] | None]
    start: Mapped[list[Any] | None]
    short: Mapped[bool]  # whether it may use the search slots that are kept for short jobs
    shared: Mapped[bool]  # false if its kernels take other layouts than the definition's, and so serve no other job

    # The request may give the first two. Whatever is missing is filled in when the job first runs.
    device_kind: Mapped[str | None]
    threads: Mapped[int | None]
    device: Mapped[dict[str, Any] | None]
    key: Mapped[str | None]
    compiler_version: Mapped[int | None]

    epoch: Mapped[int] = mapped_column(default=0)  # counts claims; only the latest claimant may write
    lease_until: Mapped[float] = mapped_column(default=0.0)
    deaths: Mapped[int] = mapped_column(default=0)  # how often its search process has died since its last trial

    trials_done: Mapped[int] = mapped_column(default=0)
    seconds_used: Mapped[float] = mapped_column(default=0.0)
    parts: Mapped[list[Any] | None]  # how far each of a model's kernels has come
    baseline: Mapped[dict[str, Any] | None]
    best: Mapped[dict[str, Any] | None]
    kernel_id: Mapped[int | None] = mapped_column(Identifier, ForeignKey("kernels.id"), index=True)
    own_kernel_id: Mapped[int | None] = mapped_column(Identifier, ForeignKey("kernels.id"), index=True)
    stopped: Mapped[str | None]
    error: Mapped[str | None]
    created_at: Mapped[float] = mapped_column(default=Now())
    started_at: Mapped[float | None]
    finished_at: Mapped[float | None]

    # A job with `machines` has a child for each. It runs once they have ended, and joins their kernels.
    parent_id: Mapped[int | None] = mapped_column(Identifier, index=True)
    machine: Mapped[str | None]
    owner: Mapped[str | None]  # the local command that alone may run it; see `db.owners`
    waiting_for: Mapped[str | None]  # what held up its search a moment ago

    @property
    def searches(self) -> bool:
        return self.schedule is None and self.max_trials > 0

    @property
    def part_ids(self) -> list[int]:
        """The kernels that a model's job has chosen so far."""
        return [part["kernel_id"] for part in self.parts or () if part["kernel_id"]]


@dataclass(frozen=True)
class Search:
    """One computation that a job tunes: the job's own, or that of one of its model's kernels. This is not a table."""

    job: Job
    subject: dict[str, Any]  # the columns of `Subject`
    key: str | None
    part: int | None = None  # the kernel's position among the model's

    @staticmethod
    def of(job: Job) -> "Search":
        return Search(job, {column: getattr(job, column) for column in SUBJECT}, job.key)

    @property
    def shared_key(self) -> str | None:
        """The key under which other jobs may find its trials and its kernel, if they may."""
        return self.key if self.job.shared else None


class Trial(Numbered):
    """One measured candidate. It never changes, and repeats its job's key and device so that history needs no join."""

    __tablename__ = "trials"
    __table_args__ = (
        UniqueConstraint("job_id", "number"),
        Index(None, "key", "cost"),
        Index(None, "key", "id"),
        Index(None, "device_kind", "compiler_version", "state", "id"),
        _NEVER_REUSE_IDS,
    )

    job_id: Mapped[int] = mapped_column(Identifier, ForeignKey("jobs.id", ondelete="CASCADE"))
    number: Mapped[int]  # from 1 within the job
    part: Mapped[int | None]  # which of a model's kernels it tried; `key` is then that kernel's
    key: Mapped[str | None]  # none if the job is not shared
    device_kind: Mapped[str]
    compiler_version: Mapped[int]
    state: Mapped[str]
    cost: Mapped[float | None]
    unit: Mapped[str | None]
    spread: Mapped[float | None]
    predicted: Mapped[float | None]
    seconds: Mapped[float]  # the job's running time when the trial ended
    error: Mapped[str | None]
    source_digest: Mapped[str]
    schedule: Mapped[list[Any]]
    choices: Mapped[dict[str, Any]]
    features: Mapped[Any] = mapped_column(Document)  # an object, or in older rows a list
    # If sizes vary: the [least, greatest] of each that it serves, unless that is the whole range, and its cost at some.
    box: Mapped[list[Any] | None]
    curve: Mapped[list[Any] | None]


class Checkpoint(Base):
    """An unfinished job's best kernel so far."""

    __tablename__ = "checkpoints"

    job_id: Mapped[int] = mapped_column(Identifier, ForeignKey("jobs.id", ondelete="CASCADE"), primary_key=True)
    cost: Mapped[dict[str, Any]]
    schedule: Mapped[list[Any]]
    bundle: Mapped[bytes]
    weights_id: Mapped[int | None] = mapped_column(Identifier, ForeignKey("blobs.id"))


class ModelFile(Base):
    """A file of the model that an unfinished job is tuning: the ONNX file, or one that holds external data."""

    __tablename__ = "model_files"

    job_id: Mapped[int] = mapped_column(Identifier, ForeignKey("jobs.id", ondelete="CASCADE"), primary_key=True)
    location: Mapped[str] = mapped_column(primary_key=True)  # as the ONNX file names it; empty for that file itself
    blob_id: Mapped[int] = mapped_column(Identifier, ForeignKey("blobs.id"), index=True)


class Kernel(Subject, Numbered):
    __tablename__ = "kernels"
    __table_args__ = (
        *(Index(None, by, "id") for by in ("name", "computation", "key", "family", "outline")),
        _NEVER_REUSE_IDS,
    )

    key: Mapped[str]
    best_for: Mapped[str | None] = mapped_column(unique=True)  # its key, for as long as it is that key's best
    # Deleting the job leaves this as it is, because SQLite rewrites a row's whole bundle to change any column.
    job_id: Mapped[int | None] = mapped_column(Identifier, index=True)
    existing_job_id: Mapped[int | None] = column_property(select(Job.id).where(Job.id == job_id).scalar_subquery())
    device_kind: Mapped[str]
    device: Mapped[dict[str, Any]]
    threads: Mapped[int]
    compiler_version: Mapped[int]
    cost: Mapped[dict[str, Any]]
    baseline: Mapped[dict[str, Any] | None]
    schedule: Mapped[list[Any]]
    created_at: Mapped[float] = mapped_column(default=Now())
    # These come last and are read on demand, so that listing kernels never reads through a bundle.
    bundle: Mapped[bytes] = mapped_column(deferred=True, sort_order=1)
    # A model's weights. If it has none here, its bundle holds them.
    weights_id: Mapped[int | None] = mapped_column(
        Identifier, ForeignKey("blobs.id"), index=True, deferred=True, sort_order=2
    )
    # Whether it was tuned as a model's layer, and no job has asked for its key alone. If so it goes with its models.
    only_for_models: Mapped[bool] = mapped_column(server_default=false(), deferred=True, sort_order=3)
    # Only if its sizes vary: what it has in common with every request that it can serve. See `kernels.outline_of`.
    outline: Mapped[str | None] = mapped_column(deferred=True, sort_order=4)


class BestChange(Numbered):
    """A kernel became its key's best. This outlives that kernel and its job, and goes only with the key's last best."""

    __tablename__ = "best_changes"
    __table_args__ = _NEVER_REUSE_IDS

    key: Mapped[str] = mapped_column(index=True)
    kernel_id: Mapped[int] = mapped_column(Identifier)
    job_id: Mapped[int | None] = mapped_column(Identifier)
    cost: Mapped[dict[str, Any]]
    gain: Mapped[float | None]  # over the best before, if the two were timed side by side
    created_at: Mapped[float] = mapped_column(default=Now())


class Layer(Base):
    """The key of one of a stored model's kernels. The model's bundle has its own copy of that kernel's code."""

    __tablename__ = "layers"

    model_id: Mapped[int] = mapped_column(Identifier, ForeignKey("kernels.id", ondelete="CASCADE"), primary_key=True)
    key: Mapped[str] = mapped_column(primary_key=True, index=True)


class Blob(Numbered):
    """Large content. Its chunks are in the table `blob_ID`, which `db.blobs` makes and drops."""

    __tablename__ = "blobs"
    __table_args__ = _NEVER_REUSE_IDS

    sha256: Mapped[str | None] = mapped_column(unique=True)  # none while it is being written or deleted
    size: Mapped[int] = mapped_column(BigInteger)


class Pin(Numbered):
    """Keeps a blob from being collected until its writer has referred to it."""

    __tablename__ = "pins"

    writer: Mapped[str]
    blob_id: Mapped[int] = mapped_column(Identifier, ForeignKey("blobs.id"))
    until: Mapped[float]


class Worker(Base):
    __tablename__ = "workers"

    id: Mapped[str] = mapped_column(primary_key=True)
    local: Mapped[bool]
    target: Mapped[str]
    device_kind: Mapped[str]
    device: Mapped[dict[str, Any]]
    state: Mapped[str]
    last_contact: Mapped[float]


class Token(Numbered):
    __tablename__ = "tokens"
    __table_args__ = _NEVER_REUSE_IDS

    name: Mapped[str]
    digest: Mapped[str] = mapped_column(unique=True)
    read_only: Mapped[bool]
    created_at: Mapped[float] = mapped_column(default=Now())
    revoked_at: Mapped[float | None]
