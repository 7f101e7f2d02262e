"""The features of a tiled design, from which the trees learn."""

from collections.abc import Sequence
from math import log, log2, prod

from tuner.cost.model import LOG_COST, Features, combined
from tuner.cost.sparse import SparseCost
from tuner.cost.stage import StageCost
from tuner.space.tiling import CopyLevel, Role


def tiled_features(stages: Sequence[StageCost | SparseCost], predicted: float) -> Features:
    costs, total = [cost for cost in stages if isinstance(cost, StageCost)], sum(cost.cycles for cost in stages)
    fused = sum(cost.tiling.site.role is not Role.root for cost in costs)
    whole = {LOG_COST: log(predicted), "stages": len(stages), "fused_stages": fused}
    return combined(whole, [_of_stage(cost) for cost in costs], [cost.cycles / total for cost in costs])


def _of_stage(cost: StageCost) -> Features:
    """Sizes and counts that range widely are given as logarithms."""
    tiling, cycles, traffic = cost.tiling, cost.cycles, cost.traffic
    profile, tile, extents = tiling.profile, tiling.tile, dict(tiling.site.extents)
    rows = [dim for n, dim in enumerate(tile.dims) if n != tile.column]
    columns = [dim for n, dim in enumerate(tile.dims) if n == tile.column]
    terms = prod(extents[axis] for axis in profile.reducing)
    copied = [operand for operand in tiling.operands if operand.is_copied]
    levels = [operand.copy_level for operand in tiling.operands]
    return {
        "arithmetic": cost.arithmetic / cycles,
        "memory": cost.memory / cycles,
        "copying": cost.copying / cycles,
        "overhead": cost.overhead / cycles,
        "imbalance": cost.imbalance,
        **{f"into_l{n}": log2(1 + size / cycles * 64) for n, size in enumerate(traffic.into, 1)},
        **{f"{by}_bytes": log2(1 + size) for by, size in zip(("tile", "loop", "block"), traffic.held, strict=True)},
        "term_work": log2(1 + profile.term_operations),
        "result_work": log2(1 + profile.result_operations),
        "terms": log2(terms),
        "pass_terms": log2(terms * (tiling.depth[1] / extents[tiling.depth[0]] if tiling.depth else 1)),
        "unrolled": log2(prod(count for _, count in tiling.unrolled)),
        "vectors": prod(dim.tile for dim in tile.dims) * tile.width / profile.lanes,
        "tile_rows": log2(prod(dim.tile for dim in rows)),
        "tile_columns": log2(prod(dim.tile for dim in columns)),
        "block_rows": log2(prod(dim.block for dim in rows)),
        "block_columns": log2(prod(dim.block for dim in columns)),
        "blocks": log2(prod(dim.blocks for dim in tile.dims)),
        "tails": sum(dim.extent % dim.tile > 0 for dim in tile.dims),
        "fused_rows": any(len(dim.axes) > 1 for dim in rows),
        "reduces_lanes": tile.vector in profile.reducing,
        "dot_terms": tile.group,
        "blocks_by_row": tiling.block_order[-1:] == (tile.column,),
        "tiles_by_row": tiling.tile_order[-1:] == (tile.column,),
        **{f"copy_{level}": levels.count(level) for level in CopyLevel},
        "packed": sum(operand.packed_dim is not None for operand in copied),
        "prepared": sum(operand.access.prepared for operand in copied),
        "prefetch_in": tiling.prefetch in ("operands", "both", "weights"),
        "prefetch_out": tiling.prefetch in ("output", "both"),
        "streaming": tiling.streaming,
        "threaded": tiling.threaded,
    }
