"""The steps that give a stage the loops of its tiling."""

from dataclasses import dataclass, field
from itertools import product
from math import prod

from compiler.schedule.script import Script
from tuner.space.tiling import Role, Tiling


@dataclass
class Landmarks:
    """The loops of a stage at which something else may be placed."""

    block_stage: str
    block: str | None = None
    passes: str | None = None
    tiles: dict[int, str] = field(default_factory=dict)  # by dim, in order
    terms: list[str] = field(default_factory=list)

    @property
    def innermost(self) -> str | None:
        """The last loop outside the tile."""
        return [self.passes or self.block, *self.tiles.values()][-1]


@dataclass
class _Pieces:
    """The loops that the stage's axes have been cut into, by the part that they play."""

    blocks: dict[int, list[str]] = field(default_factory=dict)  # by dim
    tiles: dict[int, list[str]] = field(default_factory=dict)
    passes: list[str] = field(default_factory=list)
    terms: list[str] = field(default_factory=list)
    guarded_terms: list[str] = field(default_factory=list)  # those of `terms` that conditions bound
    unrolled_terms: list[str] = field(default_factory=list)
    unrolled: list[str] = field(default_factory=list)
    tensorized: list[str] = field(default_factory=list)
    vector: list[str] = field(default_factory=list)


def shape_loops(script: Script, tiling: Tiling) -> Landmarks:
    stage, pieces = tiling.profile.name, _Pieces()
    _cut_dims(script, tiling, pieces)
    _cut_reduction(script, tiling, pieces)
    blocks = [loop for n in tiling.block_order for loop in pieces.blocks[n]]
    tiles = {n: loop for n in tiling.tile_order for loop in pieces.tiles[n]}
    unrolled = pieces.unrolled_terms + pieces.unrolled
    script.reorder(
        stage, [*blocks, *pieces.passes, *tiles.values(), *pieces.terms, *unrolled, *pieces.tensorized, *pieces.vector]
    )
    block = script.fuse(stage, blocks, name="all.blocks") if blocks else None
    landmarks = Landmarks(stage, block, next(iter(pieces.passes), None), tiles, pieces.terms)

    for op, loops in (("unroll", unrolled), ("vectorize", pieces.vector)):
        for loop in loops:
            script.add(op, stage, loop=loop)
    if dot := tiling.tile.dot:
        script.add("tensorize", stage, loop=pieces.tensorized[0], instruction=dot.instruction.full_name)
    if tiling.profile.reducing and landmarks.innermost:
        script.add("cache_write", stage, loop=landmarks.innermost)
    if tiling.threaded and prod(dim.blocks for dim in tiling.dims) > 1:
        script.add("parallel", stage, loop=block)
    for op, loop in product(("narrow", "partition"), pieces.guarded_terms):
        script.add(op, stage, loop=loop)
    padded = tiling.partitioned_axes
    borders = (tiles.get(n, block) for n, dim in enumerate(tiling.dims) if not padded.isdisjoint(dim.axes))
    for loop in filter(None, dict.fromkeys(borders)):
        script.add("partition", stage, loop=loop)
    return landmarks


def _cut_dims(script: Script, tiling: Tiling, pieces: _Pieces) -> None:
    stage = tiling.profile.name
    # Fused producers and copies are attached to the loop over blocks, so even a single block needs that loop.
    has_attached = bool(tiling.site.local_inputs) or any(operand.is_copied for operand in tiling.operands)
    needs_loop = has_attached and tiling.site.role is not Role.tile and all(dim.blocks == 1 for dim in tiling.dims)
    for n, dim in enumerate(tiling.dims):
        whole = script.fuse(stage, list(dim.axes))
        only_block: list[str] = []
        if needs_loop and n == 0:
            *only_block, whole = script.split(stage, whole, dim.extent)
        outer, inner = script.cut(stage, whole, dim.extent, dim.tile)
        blocks, pieces.tiles[n] = script.cut(stage, outer[0], dim.tiles, dim.block // dim.tile) if outer else ([], [])
        pieces.blocks[n] = only_block + blocks
        (pieces.vector if tiling.tile.vector in dim.axes else pieces.unrolled).extend(inner)


def _cut_reduction(script: Script, tiling: Tiling, pieces: _Pieces) -> None:
    """Each axis is cut from the inside out: into vectors or groups, then unrolled runs, then passes."""
    stage, tile, unrolled = tiling.profile.name, tiling.tile, dict(tiling.unrolled)
    for axis in tiling.profile.reducing:
        extent, loops, unit = dict(tiling.site.extents)[axis], [axis], 1
        is_grouped = axis == tiling.profile.reducing[-1]
        cuts = (
            (tile.width if axis == tile.vector else 1, pieces.vector),
            (tile.group if is_grouped else 1, pieces.tensorized),
            (unrolled.get(axis, 1), pieces.unrolled_terms),
        )
        for factor, role in cuts:
            if loops:
                loops, inner = script.cut(stage, loops[0], -(-extent // unit), factor)
                role.extend(inner)
                unit *= factor
        if loops and tiling.depth and axis == tiling.depth[0]:
            pieces.passes, loops = script.cut(stage, loops[0], -(-extent // unit), max(tiling.depth[1] // unit, 1))
        pieces.terms += loops
        pieces.guarded_terms += loops if axis in tiling.profile.guarded_axes else []
