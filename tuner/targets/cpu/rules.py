"""The rules for a CPU. From a register tile outward, they choose blocks, orders, passes, copies and hints."""

from collections.abc import Callable
from dataclasses import replace
from functools import lru_cache, partial
from math import prod

from compiler.ir.dtypes import DType
from compiler.machine import Machine
from tuner.cost.arithmetic import TileModel
from tuner.space.choices import Ask
from tuner.space.profile import HALVES, Profile
from tuner.space.spaces import TiledSpace
from tuner.space.tiles import choose_tile, choose_unrolling, packed_dim, reuse_dims
from tuner.space.tiling import CopyLevel, Dim, Operand, Role, Site, Tile, Tiling, in_place

_MAX_UNROLLED = 160  # vector operations in the innermost loop: more builds slowly, and gains nothing
_WORTH_THREADS = 1 << 11  # the fewest evaluations in a stage that are worth sharing among threads
_SPLITS = (1, 2, 3, 4, 6, 8, 12, 16, 24, 32, 48, 64, 96, 128, 256, 512, 1024, 4096)


class CpuSpace(TiledSpace):
    fuses_blocks = True

    def choose_tiling(self, profile: Profile, site: Site, ask: Ask) -> Tiling:
        return _choose_tiling(profile, site, self.machine, self.threads, self.has_cold_weights, ask)


def _choose_tiling(profile: Profile, site: Site, machine: Machine, threads: int, is_cold: bool, ask: Ask) -> Tiling:
    tile = choose_tile(profile, site, machine, TileModel.estimate, ask)
    extents = dict(site.extents)
    is_big = prod(extents.values()) >= _WORTH_THREADS or site.whole_axes is not None
    threaded = site.role is Role.root and threads > 1 and not profile.prepared and profile.batches == 1 and is_big
    if threaded and site.whole_axes is None and prod(extents.values()) < 256 * _WORTH_THREADS:
        threaded = ask("threads", ["yes", "no"]) == "yes"

    columns = [] if tile.column is None else [tile.column]
    others = [n for n in range(len(tile.dims)) if n != tile.column]
    reused = reuse_dims(profile, tile) if profile.reducing else []
    reused = reused if any(tile.dims[n].extent > 1 for n in reused) else []
    rows, batch = reused or others, [n for n in others if reused and n not in reused]
    # Blocks matter where data is reused, read with a stride, or shared among threads.
    two_dimensional = bool(reused) or any(a.strides.get(tile.vector or "", 0) not in (0, 1) for a in profile.operands)
    dims = list(tile.dims)
    matters = two_dimensional or threaded or site.whole_axes is not None
    _cut(dims, batch, site, min)
    for question, group in (("rows", rows), ("columns", columns)):
        _cut(dims, group, site, partial(_choose_size, ask, question, profile.batches > 1) if matters else max)

    def order(question: str, count: Callable[[Dim], int]) -> tuple[int, ...]:
        differs = two_dimensional and all(prod(count(dims[n]) for n in group) > 1 for group in (rows, columns))
        return (
            (*batch, *columns, *rows)
            if differs and ask(question, ["rows", "columns"]) == "columns"
            else (*batch, *rows, *columns)
        )

    block_order = order("outer blocks", lambda dim: dim.blocks)
    tile_order = order("outer tiles", lambda dim: dim.block // dim.tile)
    tile = replace(tile, dims=tuple(dims))
    depth = _choose_depth(profile, tile, extents, ask) if reused else None
    has_panels = tile.column is not None and tile_order[-1] != tile.column
    operands = _choose_operands(profile, site, tile, machine, has_panels, is_cold, ask)
    tiling = Tiling(
        profile,
        site,
        tile,
        block_order,
        tile_order,
        depth,
        choose_unrolling(profile, tile, extents, ask, _MAX_UNROLLED, (2, 4)),
        operands,
        threaded,
    )
    if is_cold and not profile.prepared and (weights := [operand for operand in operands if operand.is_packed_weight]):
        is_reused = any(tiling.dims[n].tiles > 1 for n in tiling.reusing(weights[0]))
        return replace(tiling, prefetch=ask("prefetch", ["weights", "none", "operands"][:: 1 if is_reused else -1]))
    return _choose_hints(tiling, machine, ask)


def _choose_size(ask: Ask, question: str, is_batched: bool, sizes: list[int]) -> int:
    """One step of one batch is already a block, so its usual choice is to stay whole."""
    return ask(question, sorted(sizes, reverse=True) if is_batched else sizes)


def _cut(dims: list[Dim], group: list[int], site: Site, choose: Callable[[list[int]], int]) -> None:
    """Choose how many elements a block has along this group of dims. The innermost dims are filled first."""
    free = [n for n in group if not site.whole_axes or site.whole_axes.isdisjoint(dims[n].axes)]
    shapes = _block_shapes(tuple(dims[n] for n in free))
    sizes = [size for size in shapes if size <= site.largest_block] or [min(shapes)]
    blocks = dict(zip(free, shapes[choose(sizes)], strict=True))
    for n in group:
        dims[n] = Dim(dims[n].axes, dims[n].extent, dims[n].tile, blocks.get(n, dims[n].tiles * dims[n].tile))


@lru_cache(maxsize=4096)
def _block_shapes(dims: tuple[Dim, ...]) -> dict[int, tuple[int, ...]]:
    """The shapes that a block may have, by its size. The one nearest to an eighth of the whole comes first."""
    shapes = {}
    for n, dim in enumerate(dims):
        for tiles in {-(-dim.tiles // parts) for parts in _SPLITS} | {min(count, dim.tiles) for count in (1, 2, 4, 8)}:
            shape = (*(d.tile for d in dims[:n]), tiles * dim.tile, *(d.tiles * d.tile for d in dims[n + 1 :]))
            shapes[prod(shape)] = shape
    return dict(sorted(shapes.items(), key=lambda item: (abs(item[0] * 8 - max(shapes)), item[0]))) or {1: ()}


def _choose_depth(profile: Profile, tile: Tile, extents: dict[str, int], ask: Ask) -> tuple[str, int] | None:
    axis = max(profile.reducing, key=extents.__getitem__)
    extent, terms = extents[axis], prod(extents[other] for other in profile.reducing)
    step = tile.width if axis == tile.vector else 16
    sizes = [extent]
    for wanted in (512, 384, 256, 192, 128, 64, 1024):
        passes = -(-terms // (wanted * (profile.lanes if axis == tile.vector else tile.group)))
        sizes.append(min(-(-extent // (passes * step)) * step, extent))
    size = ask("depth", list(dict.fromkeys(sizes)))
    return (axis, size) if size < extent else None


def _choose_operands(
    profile: Profile, site: Site, tile: Tile, machine: Machine, has_panels: bool, is_cold: bool, ask: Ask
) -> tuple[Operand, ...]:
    dot = tile.dot
    operands: dict[str, Operand] = {}
    for number, access in enumerate(profile.operands):
        if access.tensor in operands:
            continue
        packed = packed_dim(profile, tile, access)
        is_reused = profile.reads_of(access.tensor) > 2 * access.elements > 2
        is_widened = access.dtype in HALVES and not access.prepared and is_reused
        dtype = dot.dtype_of(access.tensor) if dot else DType.f32 if is_widened else access.dtype
        levels = []
        if not access.is_carried and (packed is not None or access.padded_axes or dtype is not access.dtype):
            is_alone = sum(other.tensor == access.tensor for other in profile.accesses) == 1
            levels += [CopyLevel.block] * (is_alone and not access.prepared and bool(profile.spatial))
            levels += [CopyLevel.panel] * (bool(levels) and has_panels and packed == tile.column)
            levels += [CopyLevel.root] * (access.tensor not in site.local_inputs)
            levels = levels[::-1] if profile.step_axis else levels  # any other copy is made again in every step
        if not (dot and levels):
            levels.append(in_place(access, site))
        level = CopyLevel(ask(f"operand {number}", [level.value for level in levels]))
        operand = Operand(access, level)
        if operand.is_copied:
            operand = Operand(access, level, packed, None if dtype is access.dtype else dtype)
            if len(counts := _stream_counts(profile, tile, operand, machine, is_cold)) > 1:
                operand = replace(operand, streams=ask(f"streams {number}", counts))
        operands[access.tensor] = operand
    return tuple(operands.values())


def _stream_counts(profile: Profile, tile: Tile, operand: Operand, machine: Machine, is_cold: bool) -> list[int]:
    """Weights that are read once come faster in several streams, since the hardware prefetches each by itself."""
    access = operand.access
    is_read_once = all(dim.tiles == 1 for dim in tile.dims if access.strides.keys().isdisjoint(dim.axes))
    is_large = access.elements * access.dtype.bytes > 4 * machine.l2_bytes
    if operand.packed_dim is None or not (access.prepared and is_read_once and (is_large or is_cold)):
        return [1]
    counts = [count for count in (4, 2) if tile.dims[operand.packed_dim].tile % (count * profile.lanes) == 0]
    return [*counts, 1] if is_large else [1, *counts]  # a short stream ends before the hardware has noticed it


def _choose_hints(tiling: Tiling, machine: Machine, ask: Ask) -> Tiling:
    """Prefetches and streaming stores, for a stage whose data does not stay in the nearer caches."""
    profile = tiling.profile
    sizes = [access.elements * access.dtype.bytes for access in profile.accesses]
    if profile.prepared or tiling.site.role is Role.tile or sum(sizes) < 2 * machine.l2_bytes:
        return tiling
    if tiling.site.role is Role.block:
        has_stream = any(operand.access.tensor not in tiling.site.local_inputs for operand in tiling.operands)
        return replace(tiling, prefetch=ask("prefetch", ["none", "operands"])) if has_stream else tiling
    prefetch = ask("prefetch", ["none", "operands", "output", "both"])
    may_stream = profile.is_output and not tiling.depth and not profile.step_axis and sizes[-1] >= 4 * machine.l2_bytes
    return replace(tiling, prefetch=prefetch, streaming=may_stream and ask("stream", ["no", "yes"]) == "yes")
