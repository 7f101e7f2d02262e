"""How one stage's loops are arranged. The steps and the cost model are both read off this.

for each block, in `block_order`:                 one fused loop, which is threaded at the root
    for each pass over `depth`:
        for each tile of the block, in `tile_order`:
            for the reduction axes:               accumulators are held across these
                the tile, unrolled and in vectors
"""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum
from math import inf

from compiler.ir.dtypes import DType
from compiler.ir.instructions import DotInstruction
from tuner.space.profile import Access, Profile


@dataclass(frozen=True)
class Dim:
    """One spatial axis, or several fused. Sizes are in elements, and a block is a whole number of tiles."""

    axes: tuple[str, ...]
    extent: int
    tile: int = 1
    block: int = 1

    @property
    def tiles(self) -> int:
        return -(-self.extent // self.tile)

    @property
    def blocks(self) -> int:
        return -(-self.extent // self.block)


@dataclass(frozen=True)
class DotUse:
    """A dot-product instruction, and the tensor that is its operand `a`."""

    instruction: DotInstruction
    a: str

    def dtype_of(self, tensor: str) -> DType:
        """The type in which the instruction takes the tensor's elements."""
        return self.instruction.a if tensor == self.a else self.instruction.b


@dataclass(frozen=True)
class Tile:
    """What is held in registers. `vector` is an axis: the last of a dim, or one of the reduction."""

    dims: tuple[Dim, ...]
    vector: str | None
    column: int | None  # the dim that varies fastest in the tile
    width: int = 1  # of the vector loop, if it reduces
    dot: DotUse | None = None

    @property
    def group(self) -> int:
        """How many terms one instruction adds to each lane."""
        return self.dot.instruction.terms if self.dot else 1


class CopyLevel(StrEnum):
    """Where an operand is copied."""

    nowhere = "nowhere"
    interior = "interior"  # nowhere, and the loops are partitioned so that most of them never meet its border
    root = "root"
    block = "block"
    panel = "panel"  # for one column of tiles


@dataclass(frozen=True)
class Operand:
    """How an operand reaches the tile."""

    access: Access
    copy_level: CopyLevel
    packed_dim: int | None = None  # the copy keeps each tile of this dim together
    dtype: DType | None = None
    vector_length: int | None = None  # of the copy's vector loop, if not a whole row
    row_multiple: int = 1  # the copy's rows are padded to one
    streams: int = 1  # panels that one tile reads side by side

    @property
    def is_copied(self) -> bool:
        return self.copy_level not in (CopyLevel.nowhere, CopyLevel.interior)

    @property
    def is_compact(self) -> bool:
        """Whether the tile reads it from a copy that has no gaps between the rows that the tile needs."""
        return self.is_copied and (self.packed_dim is not None or self.copy_level is not CopyLevel.root)


class Role(StrEnum):
    root = "root"
    block = "block"  # computed for each block of its host
    tile = "tile"  # computed in registers, for each tile of its host


@dataclass(frozen=True)
class Site:
    """Where a stage is computed, and how much of it at a time."""

    role: Role
    extents: tuple[tuple[str, int], ...]
    host: str | None = None
    whole_axes: frozenset[str] | None = None  # if it has producers: the axes that its blocks must not cut
    largest_block: float = inf  # and the most elements that they may have along the others
    ragged: bool = False  # the last block of its host overhangs
    local_inputs: frozenset[str] = frozenset()  # those of its inputs that are never there whole


def in_place(access: Access, site: Site) -> CopyLevel:
    """How an operand is read without a copy. A stage in registers has no loops to partition."""
    return CopyLevel.interior if access.padded_axes and site.role is not Role.tile else CopyLevel.nowhere


@dataclass(frozen=True, eq=False)
class Tiling:
    profile: Profile
    site: Site
    tile: Tile  # its dims have their blocks
    block_order: tuple[int, ...]
    tile_order: tuple[int, ...]
    depth: tuple[str, int] | None  # the reduction axis that is cut into passes, and the terms in one
    unrolled: tuple[tuple[str, int], ...]  # reduction axes, and by how much
    operands: tuple[Operand, ...]
    threaded: bool
    prefetch: str = "none"
    streaming: bool = False

    @property
    def dims(self) -> tuple[Dim, ...]:
        return self.tile.dims

    @property
    def partitioned_axes(self) -> set[str]:
        """The axes whose loops get an interior that needs no tests for padding."""
        operands = (operand for operand in self.operands if operand.copy_level is CopyLevel.interior)
        return {axis for operand in operands for axis in operand.access.padded_axes}

    @property
    def tile_box(self) -> dict[str, int]:
        return self.box([dim.tile for dim in self.dims])

    def box(self, sizes: Sequence[int]) -> dict[str, int]:
        """The extent along each axis of a piece with the given size along each dim, and the whole reduction."""
        box = dict(self.site.extents)
        for dim, size in zip(self.dims, sizes, strict=True):
            for axis in reversed(dim.axes):
                box[axis], size = min(size, box[axis]), -(-size // box[axis])
        return box
