"""Decides which stages run in one kernel. The rules see only sizes and access patterns, never an operator's name.

First, elementwise work is inlined into the formula of its only reader. Then, from the outputs back, each stage joins
the first kernel that reads it if `_joins` allows that, and otherwise starts a kernel of its own.

A product's *epilogue* is the chain of elementwise stages that alone read its result, such as a bias and an activation.
"""

from dataclasses import replace
from math import prod

from compiler.graph.layouts import coordinates, innermost, lies_as, order_of, stored
from compiler.graph.programs import Kernel
from compiler.graph.tensors import Graph, Kind, Readers, Tensor, reachable, sources_in
from compiler.ir.expr import Expr, Index, Pad, Read, transform, walk
from compiler.ir.folding import fold

# These keep a kernel well inside the limits on a definition, and its search space small.
_LARGEST_FORMULA = 80  # operations and reads, counting repeats
_MOST_STAGES = 12
_MOST_READS = 60
_MOST_PRODUCTS = 2

_SMALL_RESULT = 8192  # elements, which fit in the first-level cache

_ELEMENTWISE = (Kind.pointwise, Kind.view)
_OPAQUE = (Kind.routine, Kind.joined)


def fuse(graph: Graph) -> tuple[Graph, list[Kernel]]:
    """The graph after inlining, and its kernels in an order in which they can run. `graph` is left as it is."""
    outputs = dict(zip(graph.outputs, _inlined(_results(graph)), strict=True))
    return replace(graph, outputs=outputs), _grouped(set(outputs.values()))


def _results(graph: Graph) -> list[Tensor]:
    """A separate stage for each output, which lies in memory as the caller's arrays need.

    That is a copy, which inlining makes free. But a stage that others read too cannot be inlined, so it is written
    straight to the output if its layout fits.
    """
    readers, results = reachable(graph.outputs.values())[1], dict[Tensor, None]()
    parts = {part for output in graph.outputs.values() if output.is_joined for part in output.sources.values()}
    for output in graph.outputs.values():
        made = output.sources[output.view.tensor] if output.view else output
        is_shared = len(readers[made]) > (made is not output)
        fits = made.kind not in (Kind.given, Kind.view, Kind.joined) and lies_as(made, output) and made not in parts
        results[made if output.is_joined or (fits and is_shared and made not in results) else stored(output)] = None
    return list(results)


def _inlined(results: list[Tensor]) -> list[Tensor]:
    (stages, readers), kept = reachable(results), set(results)
    products = _products_of_epilogues(stages, readers)
    # A view that still has readers cannot be seen through, so it is stored, in the order of the memory that it shows.
    current = {stage: replace(stage, order=order_of(stage), is_stored=True) for stage in stages}
    for stage in reversed(stages):
        if len(readers[stage]) == 1 and stage not in kept:
            [reader] = readers[stage]
            is_open = reader.kind not in (Kind.product, *_OPAQUE)  # those need their operands in memory
            if stage in products and products.get(reader, products[stage]) is not products[stage]:
                is_open &= stage.dtype.bytes >= products[stage].dtype.bytes  # else it is the smaller one to store
            if is_open and (merged := _merged(current[stage], current[reader], stage in products)):
                current[reader] = merged
                for source in current.pop(stage).sources.values():
                    del readers[source][stage]
                    readers[source][reader] = None
    for tensor in current.values():
        tensor.sources = {name: current.get(source, source) for name, source in tensor.sources.items()}
    return [current.get(result, result) for result in results]


def _merged(stage: Tensor, reader: Tensor, is_epilogue: bool) -> Tensor | None:
    """The reader with the stage inlined, unless that would repeat work or part an epilogue from its product."""
    if stage.kind not in _ELEMENTWISE:
        return None
    reader = replace(reader, sources={**reader.sources, stage.name: stage})
    for read, reduced in reader.reads():
        if read.tensor == stage.name:
            if not _is_whole(reader, read) or reader.size * prod(axis.extent for axis in reduced) != stage.size:
                return None
            if is_epilogue and (reduced or not _keeps_rows(reader, read)):
                return None

    def expanded(node: Expr) -> Expr:
        return stage.formula_at(node.indices) if isinstance(node, Read) and node.tensor == stage.name else fold(node)

    assert reader.body
    body = transform(reader.body, expanded)
    if sum(bool(node.children()) for node in walk(body)) > _LARGEST_FORMULA:
        return None
    sources = sources_in(body, {**reader.sources, **stage.sources})
    return replace(reader, body=body, sources=sources, origins=stage.origins + reader.origins)


def _grouped(results: set[Tensor]) -> list[Kernel]:
    stages, readers = reachable(results)
    products = _products_of_epilogues(stages, readers)
    kernels: list[Kernel] = []  # the last to run comes first
    position: dict[Tensor, int] = {}
    for stage in reversed(stages):
        # Every other reader runs after the first one's kernel, so that kernel can give the stage as one more result.
        first = max((position[reader] for reader in readers[stage]), default=-1)
        inside = [reader for reader in readers[stage] if position[reader] == first]
        is_result = stage in results or len(inside) < len(readers[stage])
        if kernels and _share_a_routine(stage, kernels[-1].stages[0]):
            first, is_result = len(kernels) - 1, True
        elif not (inside and _joins(stage, inside, kernels[first], products.get(stage), is_result)):
            first, is_result = len(kernels), True
            kernels.append(Kernel([], []))
        position[stage] = first
        kernels[first].stages.insert(0, stage)
        if is_result:
            kernels[first].results.insert(0, stage)
    return [kernel for kernel in reversed(kernels) if not kernel.stages[0].is_joined]


def _share_a_routine(a: Tensor, b: Tensor) -> bool:
    """Whether they are two results of one routine."""
    if not (a.routine and b.routine) or [*a.sources.values()] != [*b.sources.values()]:
        return False
    return a.routine.stages == b.routine.stages and a.routine.outputs != b.routine.outputs


def _joins(stage: Tensor, readers: list[Tensor], kernel: Kernel, product: Tensor | None, is_result: bool) -> bool:
    """Whether the stage should run in the kernel of these readers. `product` is the one that it is, or follows."""
    members = kernel.stages
    reads = [(reader, read) for reader in readers for read, _ in reader.reads() if read.tensor == stage.name]
    every_read = {read for member in (stage, *members) for read, _ in member.reads()}
    if stage.kind in _OPAQUE or members[0].kind in _OPAQUE:
        return False
    if len(members) == _MOST_STAGES or len(every_read) > _MOST_READS:
        return False
    if not all(_is_whole(*pair) for pair in reads):
        return False
    largest = max(member.capacity for member in members)
    products = [member for member in members if member.kind is Kind.product] + ([product] if product else [])
    if is_result:
        # It is stored whole either way, so joining saves only a call, and a kernel to tune. That counts for a small
        # tensor, but is not worth disturbing a product's kernel.
        return not products and stage.capacity <= _SMALL_RESULT
    feeds_product = any(reader.kind is Kind.product for reader in readers)
    if not product and not feeds_product:
        return stage.capacity <= largest  # as in a softmax or a normalisation
    if all(member.kind in _ELEMENTWISE for member in members):
        return stage.capacity <= largest and all(_keeps_rows(*pair) for pair in reads)  # a product and its epilogue
    # Any other join limits how a product can be tiled. That pays where the stage is the kernel's largest, as the scores
    # of attention are, since it is then never stored whole. But weights would be read again for each block, and so
    # would the operands of a product that directly follows another.
    is_cheap = len(products) <= _MOST_PRODUCTS and not any(map(has_weights, products))
    return stage.capacity >= largest and is_cheap and not (product and feeds_product)


def _products_of_epilogues(stages: list[Tensor], readers: Readers) -> dict[Tensor, Tensor]:
    """Maps each product, and each stage of its epilogue, to that product."""
    found: dict[Tensor, Tensor] = {}
    for stage in stages:
        if stage.kind is Kind.product:
            found[stage] = stage
        elif stage.kind is Kind.pointwise:
            for source in stage.sources.values():
                if source in found and len(readers[source]) == 1 and source.size == stage.size:
                    found.setdefault(stage, found[source])
    return found


def _is_whole(reader: Tensor, read: Read | Pad) -> bool:
    """Whether the read runs over each axis from end to end, by a loop of its own."""
    loops = {Index.of(axis.name): axis.extent for axis in reader.loops}
    return isinstance(read, Read) and all(loops.pop(i, None) == extent for extent, i in coordinates(reader, read))


def _keeps_rows(reader: Tensor, read: Read | Pad) -> bool:
    """Whether the reader's innermost axis is also that of the tensor that it reads."""
    axis, found = innermost(reader), coordinates(reader, read)
    return axis is None or not found or found[-1].position == Index.of(reader.axes[axis].name)


def has_weights(product: Tensor) -> bool:
    return any(reduced and product.sources[read.tensor].is_weight for read, reduced in product.reads())
