"""How one launch is arranged. The steps and the cost model are both read off this."""

from dataclasses import dataclass, field

from compiler.ir.instructions import MatrixInstruction
from tuner.space.choices import Design
from tuner.space.profile import Access, Profile
from tuner.space.structure import Structure


@dataclass(frozen=True, eq=False)
class ThreadMapping:
    """Each thread takes runs of `vector` elements. With a team, so many share each result, along that axis."""

    profile: Profile
    vector: int = 1
    team: tuple[str, int] | None = None


@dataclass(frozen=True)
class TileSide:
    """Of a block's tile: so many threads with so many elements each, or for `mma.sync`, warps and their elements."""

    axis: str
    workers: int
    each: int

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


@dataclass(frozen=True, eq=False)
class LaunchPlan:
    host: ThreadMapping
    threads: int
    block: dict[str, int] = field(default_factory=dict)  # its size along the axes that it cuts; flat if there are none
    producers: tuple[ThreadMapping, ...] = ()  # computed into shared memory for each block, readers first
    staged: tuple[Access, ...] = ()  # copied into shared memory
    product: Product | None = None


@dataclass(frozen=True, eq=False)
class GpuDesign(Design):
    structure: Structure
    plans: tuple[LaunchPlan, ...]  # readers first
