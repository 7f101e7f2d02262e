"""The steps that make a scatter or a sum over segments cost as much as the terms that count.

    a segment:  for each result:            for the terms in its bounds:    add, in vectors along the last axis
    a scatter:  for each block of results:  for each term:  if its result is in the block:  add, likewise

Each thread owns the blocks that it takes, so no two threads add to one result.
"""

from math import prod

from compiler.ir.expr import Index, accesses
from compiler.schedule.bounds import infer_nests
from compiler.schedule.script import Script
from compiler.schedule.state import Stage

_GRID_BLOCK = 64


def is_scatter(stage: Stage) -> bool:
    assert stage.sparsity
    return any(axis.name in stage.sparsity.bounded for axis in stage.axes)


def vector_axis(stage: Stage) -> str | None:
    """The last axis, if the data that picks the terms does not depend on it."""
    assert stage.sparsity
    tied = stage.sparsity.bounded | stage.sparsity.keys
    return next((axis.name for axis in stage.axes[-1:] if axis.name not in tied), None)


def scattered_axes(stage: Stage, extents: dict[str, int], held: int) -> list[str]:
    """The spatial axes of a scatter's block of up to `held` results, starting with the one that is cut into blocks.

    A key is among them only if its data is contiguous along it, as in `ids[n, d] == v`.
    """
    sparsity, names = stage.sparsity, [axis.name for axis in stage.axes]
    assert sparsity
    first, *rest = names[next(n for n, name in enumerate(names) if name in sparsity.bounded) :]
    contiguous = {read.indices[-1] for gap in sparsity.term.gaps for read in accesses(gap) if read.indices}
    rest = [name for name in rest if name not in sparsity.keys - sparsity.bounded or Index.of(name) in contiguous]
    while prod(extents[name] for name in rest) > held:
        rest.pop(0)
    return [first, *rest]


def sparse_loops(script: Script, stage: str, held: int, width: int, workers: str | None) -> None:
    """A scatter holds up to `held` totals at once, and a segment `width`. `workers` is "cores", "grid" or none."""
    target, extents = script.state.stage(stage), infer_nests(script.state)[stage].extents
    sparsity, vector = target.sparsity, vector_axis(target) if width > 1 else None
    assert sparsity and target.reduction
    if not all(extents.values()):
        return
    outer, inner = [axis.name for axis in target.axes], [axis.name for axis in target.reduction.axes]
    narrowed = {name: name for name in sparsity.bounded}
    if is_scatter(target):
        first, *rest = scattered_axes(target, extents, held)
        rows = max(held // prod(extents[name] for name in rest), 1)
        blocks, narrowed[first] = script.split(stage, first, rows)
        outer = [blocks if name == first else name for name in outer if name not in rest]
        inner, vector = [*inner, first, *rest], vector if vector in rest else None
    elif vector:
        outer[-1], vector = script.split(stage, vector, width)
        inner.append(vector)
    inner = [narrowed.get(name, name) for name in sparsity.in_order(inner)]
    script.reorder(stage, outer + inner)
    if workers and outer:
        outer = [script.fuse(stage, outer, name="all.blocks")]
        if workers == "grid":
            outer = [*script.split(stage, outer[0], _GRID_BLOCK)]
            for loop, to in zip(outer, ("block.x", "thread.x"), strict=True):
                script.add("bind", stage, loop=loop, to=to)
        else:
            script.add("parallel", stage, loop=outer[0])
    script.add("cache_write", stage, loop=outer[-1] if outer else None)
    for loop in inner:
        if loop in narrowed.values():
            script.add("narrow", stage, loop=loop)
    if vector:
        script.add("vectorize", stage, loop=vector)
