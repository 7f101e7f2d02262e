"""How long float sums are cut into blocks.

Adding many like terms to one total rounds the same way each time, so the error grows with the length of the chain. Each
block is therefore summed from zero, and so is each block of blocks. The check relies on the lengths given here.
"""

import sys
from dataclasses import replace
from math import isqrt, prod

from compiler.ir.expr import ZERO, Binary, Expr, Index, accesses, is_of_sizes, variables, walk
from compiler.ir.facts import Facts
from compiler.ir.loops import Body, For, LoopKind
from compiler.ir.reducers import SUM
from compiler.ir.sizes import capacity, extent_of
from compiler.machine import Machine
from compiler.schedule.state import Stage

CHAIN = 16
PRODUCT_CHAIN = 256  # a matrix product is bound by arithmetic, and would feel more frequent additions of its totals
GPU_TILE_CHAIN = 4096  # a thread has nowhere cheap for a second copy of a large tile
_GPU_SMALL_TILE = 16
_SHORT = 32  # such a chain errs by too little to be worth cutting
_BLOCK = "'block"


def longest_chain(stage: Stage) -> int:
    """How many terms may be added to one total."""
    assert stage.reduction
    if stage.reduction.reducer != SUM or not stage.terms[0].dtype.is_float:
        return sys.maxsize
    return PRODUCT_CHAIN if any(_reuses_a_factor(stage, node) for node in walk(stage.terms[0])) else CHAIN


def longest_chain_in_registers(stage: Stage, accumulators: int, machine: Machine) -> int:
    longest = longest_chain(stage)
    is_large_gpu_tile = machine.has_grid and accumulators > _GPU_SMALL_TILE
    return GPU_TILE_CHAIN if longest == PRODUCT_CHAIN and is_large_gpu_tile else longest


def block_sizes(extents: dict[str, int], longest: int) -> list[tuple[str, int]]:
    """For nested loops that all add to one total: each loop to cut and the iterations in a block, innermost first.

    Where a loop comes again, it is the loop over its blocks that is cut.
    """
    if prod(extents.values()) <= _SHORT:
        return []
    cuts, chain = [], 1
    for name, extent in reversed(extents.items()):
        while chain * extent > longest:
            blocks = -(-extent // (longest // chain))
            cuts.append((name, -(-extent // blocks)))
            extent, chain, longest = blocks, 1, CHAIN
        chain *= extent
    return cuts


def sparse_block_sizes(stage: Stage, extents: dict[str, int], narrowed: set[str]) -> list[tuple[str, int]]:
    """The same for a scatter or a segment, which is cut only once.

    Most segments are far shorter than their axis. And each block of a scatter adds up all of its totals, so it needs
    many more terms than there are places.
    """
    assert stage.sparsity
    terms = max([prod(n for name, n in extents.items() if name not in narrowed), *extents.values()])
    places = prod(capacity(axis.extent) for axis in stage.axes if axis.name in stage.sparsity.bounded)
    longest = max(longest_chain(stage), PRODUCT_CHAIN, CHAIN * places, isqrt(terms))
    outermost = [(name, extent) for name, extent in extents.items() if extent > 1][:1]
    sizes = [(name, -(-extent * longest // terms)) for name, extent in outermost if terms > longest]
    return [(name, 1 << (size - 1).bit_length()) for name, size in sizes]  # so that counting blocks takes no division


def cut(loop: For, size: int) -> tuple[For, Body]:
    """The loop over blocks, and the loop over one block. The latter keeps the variable, so the body is unchanged."""
    kind = LoopKind.unrolled if loop.kind is LoopKind.tensorized else loop.kind
    if size == 1:
        return replace(loop, kind=kind), loop.body
    length = loop.stop - loop.start
    if length.terms and not is_of_sizes(length):  # it is narrowed
        count, is_ragged = Facts().floordiv(length + (size - 1), size), True
    else:
        count, is_ragged = Index.of(-(-extent_of(length) // size)), bool(extent_of(length) % size)
    blocks = For(loop.variable + _BLOCK, ZERO, count, (), kind)
    start = loop.start + Index.of(blocks.variable) * size
    stop = Index.of(Binary("min", start + size, loop.stop)) if is_ragged else start + size
    return blocks, (replace(loop, start=start, stop=stop, kind=kind),)


def uncut_variable(loop: For) -> str:
    """The variable of the loop that this one was cut from, or else its own."""
    return loop.variable.partition(_BLOCK)[0]


def _reuses_a_factor(stage: Stage, node: Expr) -> bool:
    """Whether it multiplies two tensors along the reduction, one of which serves several results."""
    if not isinstance(node, Binary) or node.op != "*":
        return False
    kept = {axis.name for axis in stage.axes}
    a, b = (set[str]().union(*map(variables, accesses(factor))) for factor in (node.a, node.b))
    return bool(a - kept and b - kept and (a ^ b) & kept)
