"""The steps that prefetch and stream."""

from math import prod

from compiler.schedule.script import Script
from tuner.space.steps.loops import Landmarks
from tuner.space.tiling import Role, Tiling

_PREFETCH_BYTES = 1024  # how far ahead to prefetch a sequential read


def add_hints(script: Script, tiling: Tiling, loops: Landmarks, sources: list[str], threads: int) -> None:
    stage, tile = tiling.profile.name, tiling.tile
    if tiling.streaming:
        script.add("stream", stage)
    if not loops.innermost:
        return
    if tiling.prefetch == "weights":
        return _prefetch_next_panels(script, tiling, loops, sources, threads)
    row_bytes = tiling.profile.output.dtype.bytes * (tile.width if tile.column is None else tile.dims[tile.column].tile)
    tiles_ahead = 1 if tiling.profile.reducing else max(_PREFETCH_BYTES // 4 // row_bytes, 1)
    if tiling.site.role is Role.block:
        tiles_ahead = prod(dim.tiles for dim in tile.dims)  # the same place in the next block
    if tiling.prefetch in ("output", "both") and not tiling.streaming:
        script.add(
            "prefetch",
            stage,
            tensor=stage,
            loop=loops.innermost,
            distance=0 if tiling.profile.reducing else tiles_ahead,
        )
    if tiling.prefetch not in ("operands", "both"):
        return
    for operand, source in zip(tiling.operands, sources, strict=True):
        if operand.access.tensor in tiling.site.local_inputs:
            continue
        if not loops.terms:
            script.add("prefetch", stage, tensor=source, loop=loops.innermost, distance=tiles_ahead)
        elif tile.vector in operand.access.strides:
            step_bytes = max(row_bytes, 4 * tile.width) * prod(count for _, count in tiling.unrolled)
            script.add(
                "prefetch", stage, tensor=source, loop=loops.terms[-1], distance=max(_PREFETCH_BYTES // step_bytes, 2)
            )


def _prefetch_next_panels(script: Script, tiling: Tiling, loops: Landmarks, sources: list[str], threads: int) -> None:
    """While some weights are being reused, the next are fetched a little at a time."""
    stage = tiling.profile.name
    for operand, source in zip(tiling.operands, sources, strict=True):
        if not operand.is_packed_weight or not loops.terms:
            continue
        outer, ahead = loops.passes or loops.block, None
        for n, loop in loops.tiles.items():
            is_reuse = operand.access.strides.keys().isdisjoint(tiling.dims[n].axes)
            ahead, outer = ahead or (outer if is_reuse else None), outer if is_reuse else loop
        if ahead := ahead or outer:
            distance = threads if ahead == loops.block and tiling.threaded else 1
            script.add("prefetch", stage, tensor=source, loop=loops.terms[-1], distance=distance, ahead_in=ahead)
