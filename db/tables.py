"""The tables. Every change here needs a revision in migrations/versions."""

from typing import Any

from sqlalchemy import BigInteger, Double, ForeignKey, Index, LargeBinary, MetaData, UniqueConstraint
from sqlalchemy.orm import DeclarativeBase, Mapped, mapped_column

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
    """What is computed, and how. A kernel copies these columns from the job that made it."""

    kind: Mapped[str] = mapped_column(default="operator", server_default="operator")  # or "model"
    name: Mapped[str]
    definition: Mapped[str]
    params: Mapped[dict[str, Any]]
    inputs: Mapped[list[Any]]
    outputs: Mapped[list[Any]]
    computation: Mapped[str]
    family: Mapped[str]
    sizes: Mapped[list[Any]]  # every extent in the program, to tell how near two members of a family are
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
    short: Mapped[bool]
    shared: Mapped[bool]  # false if its kernels take other layouts than the definition's, and so serve no other job

    # Asked for, or else fixed when the job first runs.
    device_kind: Mapped[str | None]
    threads: Mapped[int | None]
    device: Mapped[dict[str, Any] | None]
    key: Mapped[str | None]
    compiler_version: Mapped[int | None]

    epoch: Mapped[int] = mapped_column(default=0)  # counts claims; only the latest claimant may write
    lease_until: Mapped[float] = mapped_column(default=0.0)
    deaths: Mapped[int] = mapped_column(default=0)  # of its search process, since its last trial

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

    @property
    def searches(self) -> bool:
        return self.schedule is None and self.max_trials > 0


class Trial(Numbered):
    """Never changes once written. It repeats its job's key and device, so that history needs no join."""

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


class Checkpoint(Base):
    """An unfinished job's best kernel so far."""

    __tablename__ = "checkpoints"

    job_id: Mapped[int] = mapped_column(Identifier, ForeignKey("jobs.id", ondelete="CASCADE"), primary_key=True)
    cost: Mapped[dict[str, Any]]
    schedule: Mapped[list[Any]]
    bundle: Mapped[bytes]


class Upload(Base):
    """An unfinished job's ONNX file."""

    __tablename__ = "uploads"

    job_id: Mapped[int] = mapped_column(Identifier, ForeignKey("jobs.id", ondelete="CASCADE"), primary_key=True)
    content: Mapped[bytes]


class Kernel(Subject, Numbered):
    __tablename__ = "kernels"
    __table_args__ = (*(Index(None, by, "id") for by in ("name", "computation", "key", "family")), _NEVER_REUSE_IDS)

    key: Mapped[str]
    best_for: Mapped[str | None] = mapped_column(unique=True)  # its key, for as long as it is that key's best
    job_id: Mapped[int | None] = mapped_column(Identifier, index=True)  # none once the job is deleted
    device_kind: Mapped[str]
    device: Mapped[dict[str, Any]]
    threads: Mapped[int]
    compiler_version: Mapped[int]
    cost: Mapped[dict[str, Any]]
    baseline: Mapped[dict[str, Any] | None]
    schedule: Mapped[list[Any]]
    created_at: Mapped[float] = mapped_column(default=Now())
    bundle: Mapped[bytes] = mapped_column(deferred=True, sort_order=1)  # last, so SQLite need not read past it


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
