"""A design as numbers that mean the same for any operator, for the trees to learn from."""

from math import log, log2, prod

from tuner.cost.stage import StageCost
from tuner.space.tiling import Place, Role

_PREFETCHES = ("operands", "output")


def features(costs: list[StageCost], analytic: float) -> list[float]:
    """First the logarithm of the analytic cost. Then each stage's features, weighted by its share of that cost."""
    total = sum(cost.cycles for cost in costs)
    rows = [[value * cost.cycles / total for value in _of_stage(cost)] for cost in costs]
    fused = sum(cost.tiling.site.role is not Role.root for cost in costs)
    return [round(value, 4) for value in (log(analytic), len(costs), fused, *map(sum, zip(*rows, strict=True)))]


def _of_stage(cost: StageCost) -> list[float]:
    tiling, cycles = cost.tiling, cost.cycles
    profile, tile, extents = tiling.profile, tiling.tile, dict(tiling.site.extents)
    rows = [dim for n, dim in enumerate(tile.dims) if n != tile.column]
    columns = [dim for n, dim in enumerate(tile.dims) if n == tile.column]
    terms = prod(extents[axis] for axis in profile.reducing)
    vectors = prod(dim.tile for dim in tile.dims) * tile.width / profile.lanes
    copied = [feed for feed in tiling.feeds if feed.is_copied]
    return [
        *(part / cycles for part in (cost.arithmetic, cost.memory, cost.copying, cost.overhead)),
        cost.imbalance,
        *(log2(1 + size / cycles * 64) for size in cost.traffic.into),
        *(log2(1 + size) for size in cost.traffic.held),
        log2(1 + profile.term_operations),
        log2(1 + profile.result_operations),
        log2(terms),
        log2(terms * (tiling.depth[1] / extents[tiling.depth[0]] if tiling.depth else 1)),
        log2(prod(count for _, count in tiling.unrolled)),
        vectors,
        *(log2(prod(dim.tile for dim in group)) for group in (rows, columns)),
        *(log2(prod(dim.block for dim in group)) for group in (rows, columns)),
        log2(prod(dim.blocks for dim in tile.dims)),
        sum(dim.extent % dim.tile > 0 for dim in tile.dims),
        any(len(dim.axes) > 1 for dim in rows),
        tile.vector in profile.reducing,
        tile.group,
        *(bool(order) and order[-1] == tile.column for order in (tiling.block_order, tiling.tile_order)),
        *(sum(feed.place is place for feed in tiling.feeds) for place in Place),
        sum(feed.packed_dim is not None for feed in copied),
        sum(feed.access.prepared for feed in copied),
        *(tiling.prefetch in (kind, "both") for kind in _PREFETCHES),
        tiling.streaming,
        tiling.threaded,
    ]
