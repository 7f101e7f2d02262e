"""How one launch is arranged. Both its steps and its predicted cost are worked out from this."""

from dataclasses import dataclass, field

from compiler.ir.instructions import MatrixInstruction
from tuner.space.choices import Design
from tuner.space.profile import Access, Profile
from tuner.space.structure import Structure


@dataclass(frozen=True, eq=False)
class ThreadMapping:
    """How a stage is shared among threads. Each takes runs of `vector` adjacent elements.

    A team is the threads that share one result. It is given as the reduction axis that they split, and their number.
    """

    profile: Profile
    vector: int = 1
    team: tuple[str, int] | None = None


@dataclass(frozen=True)
class TileSide:
    """One side of a block's tile. Its workers are threads, or with a matrix instruction they are warps."""

    axis: str
    workers: int
    each: int  # elements for each worker

    @property
    def size(self) -> int:
        return self.workers * self.each


@dataclass(frozen=True)
class Product:
    """A contraction whose operands pass through shared memory, `depth` terms at a time."""

    rows: TileSide
    columns: TileSide
    axis: str
    depth: int
    buffers: int
    instruction: MatrixInstruction | None
    is_pipelined: bool = False  # each copy starts `buffers - 1` passes early
    has_column_runs: bool = True  # a thread's columns are adjacent, as they are in the operand


@dataclass(frozen=True, eq=False)
class LaunchPlan:
    host: ThreadMapping
    threads: int
    block: dict[str, int] = field(default_factory=dict)  # its size along each axis that it cuts, if they are not fused
    producers: tuple[ThreadMapping, ...] = ()  # fused, and computed into shared memory; readers first
    staged: tuple[Access, ...] = ()  # copied into shared memory
    product: Product | None = None


@dataclass(frozen=True, eq=False)
class BatchPlan:
    """One launch for a recurrence and its followers. A block takes a batch, with the members in shared memory."""

    stages: tuple[LaunchPlan, ...]
    member_bytes: int


@dataclass(frozen=True, eq=False)
class GpuDesign(Design):
    structure: Structure
    plans: tuple[LaunchPlan, ...]  # readers first
    batch_plans: tuple[BatchPlan, ...] = ()
    unplanned: tuple[Profile, ...] = ()  # these take the default schedule
