"""From a register tile outward: unrolling, passes, blocks, loop orders, and copies of operands."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from math import prod
from typing import Protocol, TypeVar

from compiler.ir.dtypes import DType
from compiler.machine import Machine
from tuner.cost.arithmetic import TileModel
from tuner.space.profile import Access, Profile
from tuner.space.tiles import reuse_dims, tile_options
from tuner.space.tiling import Dim, Feed, Place, Role, Site, Tile, Tiling

_Option = TypeVar("_Option", int, str)
_MAX_UNROLLED = 160  # vector operations in the innermost loop: more builds slowly, and gains nothing
_WORTH_THREADS = 1 << 11  # points in a stage
_SPLITS = (1, 2, 3, 4, 6, 8, 12, 16, 24, 32, 48, 64, 96, 128, 256, 512, 1024, 4096)


class Ask(Protocol):
    def __call__(self, question: str, options: Sequence[_Option]) -> _Option: ...


@dataclass(frozen=True)
class Rules:
    """Those of one kind of processor."""

    tiling: Callable[[Profile, Site, Machine, int, Ask], Tiling]
    fuses_blocks: bool = True


def choose_tile(profile: Profile, site: Site, machine: Machine, model: Callable[..., TileModel], ask: Ask) -> Tile:
    by_axis = tile_options(profile, site, machine, model)
    vector = ask("vector", list(by_axis))
    return by_axis[vector][ask(f"tile along {vector}", list(by_axis[vector]))]


def choose_tiling(profile: Profile, site: Site, machine: Machine, threads: int, ask: Ask) -> Tiling:
    tile = choose_tile(profile, site, machine, TileModel, ask)
    extents = dict(site.extents)
    is_big = prod(extents.values()) >= _WORTH_THREADS or site.whole_axes is not None
    threaded = site.role is Role.root and threads > 1 and not profile.prepared and is_big
    if threaded and site.whole_axes is None and prod(extents.values()) < 256 * _WORTH_THREADS:
        threaded = ask("threads", ["yes", "no"]) == "yes"

    columns = [] if tile.column is None else [tile.column]
    others = [n for n in range(len(tile.dims)) if n != tile.column]
    reused = reuse_dims(profile, tile) if profile.reducing else []
    reused = reused if any(tile.dims[n].extent > 1 for n in reused) else []
    rows, batch = reused or others, [n for n in others if reused and n not in reused]
    # Blocks matter where data is used again, read across the grain or shared among threads.
    two_dimensional = bool(reused) or any(a.strides.get(tile.vector or "", 0) not in (0, 1) for a in profile.operands)
    dims = list(tile.dims)
    matters = two_dimensional or threaded or site.whole_axes is not None
    _cut(dims, batch, site, min)
    _cut(dims, rows, site, partial(ask, "rows") if matters else max)
    _cut(dims, columns, site, partial(ask, "columns") if matters else max)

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
    feeds = _choose_feeds(profile, site, tile, machine, has_panels, ask)
    tiling = Tiling(
        profile,
        site,
        tile,
        block_order,
        tile_order,
        depth,
        choose_unrolling(profile, tile, extents, ask, _MAX_UNROLLED, (2, 4)),
        feeds,
        threaded,
    )
    return _choose_hints(tiling, machine, ask)


def _cut(dims: list[Dim], group: list[int], site: Site, choose: Callable[[list[int]], int]) -> None:
    """Give a group of dims blocks with a chosen number of elements, filling the innermost dims first."""
    free = [n for n in group if not site.whole_axes or site.whole_axes.isdisjoint(dims[n].axes)]
    shapes = _block_shapes(tuple(dims[n] for n in free))
    sizes = [size for size in shapes if size <= site.largest_block] or [min(shapes)]
    blocks = dict(zip(free, shapes[choose(sizes)], strict=True))
    for n in group:
        dims[n] = Dim(dims[n].axes, dims[n].extent, dims[n].tile, blocks.get(n, dims[n].tiles * dims[n].tile))


@lru_cache(maxsize=4096)
def _block_shapes(dims: tuple[Dim, ...]) -> dict[int, tuple[int, ...]]:
    """By size, with the one nearest an eighth of the whole first."""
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


def choose_unrolling(
    profile: Profile, tile: Tile, extents: dict[str, int], ask: Ask, most: int, factors: Sequence[int]
) -> tuple[tuple[str, int], ...]:
    """Short reduction axes unroll whole, from the innermost out; a long one by a small factor."""
    axes = [axis for axis in profile.reducing if axis != tile.vector and extents[axis] > 1]
    is_spatial = tile.vector not in profile.reducing
    body = prod(dim.tile for dim in tile.dims) * tile.width / profile.lanes * max(profile.term_operations / 4, 1)
    options: dict[int, tuple[tuple[str, int], ...]] = {1: ()}
    whole: tuple[tuple[str, int], ...] = ()
    for axis in reversed(axes if tile.group == 1 else []):
        whole = ((axis, extents[axis]), *whole)
        copies = prod(count for _, count in whole)
        if body * copies > most or extents[axis] > 8:
            break
        options[copies] = whole
    if len(options) == 1 and axes and is_spatial and extents[axes[-1]] >= 16:
        options |= {factor: ((axes[-1], factor),) for factor in factors if body * factor <= most / 2}
    return options[ask("unroll", sorted(options, reverse=True))]


def _choose_feeds(
    profile: Profile, site: Site, tile: Tile, machine: Machine, has_panels: bool, ask: Ask
) -> tuple[Feed, ...]:
    dot = tile.dot
    feeds: dict[str, Feed] = {}
    for number, access in enumerate(profile.operands):
        if access.tensor in feeds:
            continue
        packed = packed_dim(profile, tile, access)
        dtype = dot.dtype_of(access.tensor) if dot else access.dtype
        places = []
        if packed is not None or access.padded_axes or dtype is not access.dtype:
            is_alone = sum(other.tensor == access.tensor for other in profile.accesses) == 1
            places += [Place.block] * (is_alone and not access.prepared and bool(profile.spatial))
            places += [Place.panel] * (bool(places) and has_panels and packed == tile.column)
            places += [Place.root] * (access.tensor not in site.local_inputs)
        if not (dot and places):
            places.append(Place.interior if access.padded_axes and site.role is not Role.tile else Place.nowhere)
        place = Place(ask(f"operand {number}", [place.value for place in places]))
        if dtype in (DType.f16, DType.bf16) and place in (Place.block, Place.panel):
            dtype = DType.f32
        feed = Feed(access, place)
        if feed.is_copied:
            feed = Feed(access, place, packed, None if dtype is access.dtype else dtype)
            if len(counts := _stream_counts(profile, tile, feed, machine)) > 1:
                feed = replace(feed, streams=ask(f"streams {number}", counts))
        feeds[access.tensor] = feed
    return tuple(feeds.values())


def _stream_counts(profile: Profile, tile: Tile, feed: Feed, machine: Machine) -> list[int]:
    """Weights that are read once come faster in several streams, since the hardware prefetches each by itself."""
    access = feed.access
    is_read_once = all(dim.tiles == 1 for dim in tile.dims if access.strides.keys().isdisjoint(dim.axes))
    is_far = access.elements * access.dtype.bytes > 4 * machine.l2_bytes
    if feed.packed_dim is None or not (access.prepared and is_read_once and is_far):
        return [1]
    return [count for count in (4, 2) if tile.dims[feed.packed_dim].tile % (count * profile.lanes) == 0] + [1]


def packed_dim(profile: Profile, tile: Tile, access: Access) -> int | None:
    """The dim by whose tiles a copy of the operand would be laid out, if such a copy could pay."""
    if not access.in_term or tile.vector in profile.reducing or tile.column is None:
        return None
    is_reused = access.prepared or any(
        dim.extent > 1 and access.strides.keys().isdisjoint(dim.axes) for dim in tile.dims
    )
    if not (is_reused or tile.group > 1) or access.strides.keys().isdisjoint(profile.reducing):
        return None
    for n, dim in enumerate(tile.dims):
        # Rows are worth packing only if they lie across the reduction, so that each term is on a line of its own.
        is_across = dim.tile > 1 and access.strides.get(dim.axes[0]) == 1 and tile.vector not in access.strides
        if (n == tile.column or is_across) and len(dim.axes) == 1 and access.subscript_of(dim.axes[0]) is not None:
            return n
    return None


def _choose_hints(tiling: Tiling, machine: Machine, ask: Ask) -> Tiling:
    """Prefetches and streaming stores, for a stage whose data does not stay in the nearer caches."""
    profile = tiling.profile
    sizes = [access.elements * access.dtype.bytes for access in profile.accesses]
    if profile.prepared or tiling.site.role is Role.tile or sum(sizes) < 2 * machine.l2_bytes:
        return tiling
    if tiling.site.role is Role.block:
        has_stream = any(feed.access.tensor not in tiling.site.local_inputs for feed in tiling.feeds)
        return replace(tiling, prefetch=ask("prefetch", ["none", "operands"])) if has_stream else tiling
    prefetch = ask("prefetch", ["none", "operands", "output", "both"])
    may_stream = profile.is_output and not tiling.depth and sizes[-1] >= 4 * machine.l2_bytes
    return replace(tiling, prefetch=prefetch, streaming=may_stream and ask("stream", ["no", "yes"]) == "yes")


CPU_RULES = Rules(choose_tiling)
