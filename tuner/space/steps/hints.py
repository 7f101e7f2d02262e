"""The steps that prefetch and stream."""

from itertools import takewhile
from math import prod

from compiler.schedule.script import Script
from tuner.space.steps.loops import Landmarks
from tuner.space.tiling import Role, Tiling

_PREFETCH_BYTES = 1024  # how far ahead to prefetch a sequential read
_WEIGHT_PREFETCH_BYTES = 8192


def add_hints(script: Script, tiling: Tiling, loops: Landmarks, sources: list[str]) -> None:
    stage, tile = tiling.profile.name, tiling.tile
    if tiling.streaming:
        script.add("stream", stage)
    if not loops.innermost:
        return
    if tiling.prefetch == "weights":
        return _prefetch_next_panels(script, tiling, loops, sources)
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
            unrolled = prod(count for axis, count in tiling.unrolled if axis in operand.access.strides)
            if operand.is_packed_weight:  # which has its own width, and may come from afar
                width = tile.dims[operand.packed_dim or 0].tile // operand.streams * tile.group
                distance = _WEIGHT_PREFETCH_BYTES // (width * (operand.dtype or operand.access.dtype).bytes * unrolled)
            else:
                distance = _PREFETCH_BYTES // (max(row_bytes, 4 * tile.width) * unrolled)
            script.add(
                "prefetch",
                stage,
                tensor=source,
                loop=loops.terms[-1],
                distance=max(distance, 2),
            )


def _prefetch_next_panels(script: Script, tiling: Tiling, loops: Landmarks, sources: list[str]) -> None:
    """While some weights are being reused, the next are fetched a little at a time."""
    for operand, source in zip(tiling.operands, sources, strict=True):
        if not operand.is_packed_weight or not loops.terms:
            continue
        outer, ahead, reusing = loops.passes or loops.block, None, tiling.reusing(operand)
        for n, loop in loops.tiles.items():
            ahead, outer = (ahead or outer, outer) if n in reusing else (ahead, loop)
        if ahead := ahead or outer:
            order = [n for n in reversed(tiling.block_order) if tiling.dims[n].blocks > 1]
            sharing = prod(tiling.dims[n].blocks for n in takewhile(reusing.__contains__, order))
            fields = {"loop": loops.terms[-1], "distance": sharing if ahead == loops.block else 1, "ahead_in": ahead}
            script.add("prefetch", tiling.profile.name, tensor=source, **fields)
