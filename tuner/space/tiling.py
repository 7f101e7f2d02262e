"""How one stage's loops are arranged. Both its steps and its predicted cost are worked out from this.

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
    """The results that are held in registers. Lanes run along `vector`: the last axis of a dim, or a reduction axis."""

    dims: tuple[Dim, ...]
    vector: str | None
    column: int | None  # the dim that varies fastest in the tile
    width: int = 1  # the extent of the vector loop, if it runs along the reduction
    dot: DotUse | None = None

    @property
    def group(self) -> int:
        """How many terms one instruction adds to each lane."""
        return self.dot.instruction.terms if self.dot else 1


class CopyLevel(StrEnum):
    """The loop level at which an operand is copied. Trials store these values."""

    nowhere = "nowhere"
    interior = "interior"  # no copy, but the loops are partitioned so that most iterations never meet its border
    root = "root"  # once, whole
    block = "block"  # for each block
    panel = "panel"  # for each column of tiles


@dataclass(frozen=True)
class Operand:
    """A tensor that the tile reads, and whether and how it is copied first."""

    access: Access
    copy_level: CopyLevel
    packed_dim: int | None = None  # the copy keeps each tile of this dim together
    dtype: DType | None = None  # the type to which the copy widens it
    vector_length: int | None = None  # the extent of the copy's vector loop, if that is not a whole row
    row_multiple: int = 1  # the copy's rows are padded to a multiple of this
    streams: int = 1  # how many packed panels one tile reads side by side

    @property
    def is_copied(self) -> bool:
        return self.copy_level not in (CopyLevel.nowhere, CopyLevel.interior)

    @property
    def is_packed_weight(self) -> bool:
        return self.access.prepared and self.packed_dim is not None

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
    whole_axes: frozenset[str] | None = None  # if producers are fused into it: the axes that its blocks must not cut
    largest_block: float = inf  # the most elements that a block may have along the other axes
    ragged: bool = False  # its host's last block is a partial one
    local_inputs: frozenset[str] = frozenset()  # its inputs that are fused producers, and so never exist whole


def in_place(access: Access, site: Site) -> CopyLevel:
    """How an operand is read without a copy. A stage in registers has no loops to partition."""
    return CopyLevel.interior if access.padded_axes and site.role is not Role.tile else CopyLevel.nowhere


@dataclass(frozen=True, eq=False)
class Tiling:
    profile: Profile
    site: Site
    tile: Tile  # with the size of each dim's blocks filled in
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

    def reusing(self, operand: Operand) -> list[int]:
        """The dims along which the operand stays the same."""
        return [n for n, dim in enumerate(self.dims) if operand.access.strides.keys().isdisjoint(dim.axes)]

    def box(self, sizes: Sequence[int]) -> dict[str, int]:
        """The extent along each axis of a piece with the given size along each dim, and the whole reduction."""
        box = dict(self.site.extents)
        for dim, size in zip(self.dims, sizes, strict=True):
            for axis in reversed(dim.axes):
                box[axis], size = min(size, box[axis]), -(-size // box[axis])
        return box
