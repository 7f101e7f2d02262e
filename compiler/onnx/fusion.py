"""Which tensors are computed in one kernel.

Elementwise work goes into the formula of its only reader. Then, from the outputs back, a tensor joins the kernel that
holds all of its readers if that gives one of these:

- a product, with the elementwise work that follows it;
- reductions and elementwise work, as in a softmax or a normalisation;
- two products without weights around such work, if what lies between them is larger than their result: attention.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from math import prod

from compiler.ir.expr import Index
from compiler.onnx.layouts import coordinates, innermost, order_of
from compiler.onnx.terms import (
    Fold,
    Kind,
    Load,
    Readers,
    Tensor,
    Term,
    axis_name,
    children,
    loads,
    reachable,
    rewrite,
    sources,
    walk,
)

_LARGEST_FORMULA = 48  # operations and reads, with repeats
_MOST_STAGES = 12
_MOST_READS = 60


@dataclass
class _Group:
    stages: list[Tensor]  # readers first
    is_attention: bool = False


def fuse(outputs: list[Tensor]) -> list[list[Tensor]]:
    """Kernels in an order in which they can run. The last stage of each is its result."""
    stages, readers = reachable(outputs)
    for stage in stages:
        stage.order = order_of(stage)  # a view that is still read has to be stored
    epilogues = _epilogues(stages, readers)
    for stage in reversed(stages):
        if len(readers[stage]) == 1 and _inline(stage, reader := readers[stage][0], stage in epilogues):
            for source in sources(stage):
                readers[source] = list(dict.fromkeys(reader if r is stage else r for r in readers[source]))
            if stage in epilogues:
                epilogues.add(reader)

    stages, readers = reachable(outputs)
    groups: list[_Group] = []
    group_of: dict[Tensor, _Group] = {}
    for stage in reversed(stages):
        hosts = [group_of[reader] for reader in readers[stage]]
        if hosts and all(host is hosts[0] for host in hosts) and _joins(stage, readers[stage], hosts[0], epilogues):
            group = hosts[0]
            group.is_attention |= any(reader.kind is Kind.product for reader in readers[stage])
        else:
            groups.append(group := _Group([]))
        group.stages.append(stage)
        group_of[stage] = group
    return [group.stages[::-1] for group in reversed(groups)]


def _epilogues(stages: list[Tensor], readers: Readers) -> set[Tensor]:
    """Products, and the elementwise tensors that have one to themselves."""
    found: set[Tensor] = set()
    for stage in stages:
        follows = (s in found and len(readers[s]) == 1 and s.size == stage.size for s in sources(stage))
        if stage.kind is Kind.product or (stage.kind is Kind.pointwise and any(follows)):
            found.add(stage)
    return found


def _reads(term: Term | None, tensor: Tensor, times: int = 1) -> Iterator[tuple[Load, int]]:
    """Each load of the tensor, with how often it is made for one element."""
    if isinstance(term, Load) and term.tensor is tensor:
        yield term, times
    for child in children(term) if term else ():
        yield from _reads(child, tensor, times * prod(a.extent for a in term.axes) if isinstance(term, Fold) else times)


def _is_plain(load: Load, reader: Tensor) -> bool:
    """Whether each axis is read whole, by a loop of its own."""
    ranges = reader.facts.ranges
    loops = {Index.of(name): high + 1 for name, (_, high) in ranges.items()}
    return not load.fill and all(
        isinstance(index, Index) and loops.pop(index, None) == extent for extent, index in coordinates(load)
    )


def _keeps_rows(load: Load, reader: Tensor) -> bool:
    axis, found = innermost(reader), coordinates(load)
    return axis is None or not found or found[-1].position == Index.of(axis_name(axis))


def _inline(stage: Tensor, reader: Tensor, is_epilogue: bool) -> bool:
    reads = list(_reads(reader.body, stage))
    if stage.kind not in (Kind.pointwise, Kind.view) or reader.kind in (Kind.product, Kind.extern):
        return False
    if not all(_is_plain(load, reader) and reader.size * times == stage.size for load, times in reads):
        return False
    if is_epilogue and not all(times == 1 and _keeps_rows(load, reader) for load, times in reads):
        return False
    assert reader.body
    body = rewrite(
        reader.body, lambda t: stage.formula_at(t.indices) if isinstance(t, Load) and t.tensor is stage else t
    )
    if sum(bool(children(term)) for term in walk(body)) > _LARGEST_FORMULA:
        return False
    reader.body, reader.origins = body, stage.origins + reader.origins
    return True


def _has_weights(stage: Tensor) -> bool:
    folds = (term for term in walk(stage.body) if isinstance(term, Fold))
    return any(load.tensor.data is not None for fold in folds for load in loads(fold))


def _joins(stage: Tensor, readers: list[Tensor], group: _Group, epilogues: set[Tensor]) -> bool:
    if Kind.extern in (stage.kind, group.stages[0].kind):
        return False
    reads = [(load, reader) for reader in readers for load, _ in _reads(reader.body, stage)]
    every = {load for member in (stage, *group.stages) for load in loads(member.body)}
    if len(group.stages) == _MOST_STAGES or len(every) > _MOST_READS or not all(_is_plain(*read) for read in reads):
        return False
    products = [member for member in group.stages if member.kind is Kind.product]
    if any(reader.kind is Kind.product for reader in readers):
        is_between = stage not in epilogues and stage.size >= products[0].size
        return is_between and len(products) == 1 and not group.is_attention and not _has_weights(products[0])
    if stage.size > max(member.size for member in group.stages):
        return False
    if stage not in epilogues:
        return True
    if group.is_attention:
        return len(products) == 1 and not _has_weights(stage)
    is_elementwise = all(member.kind in (Kind.pointwise, Kind.view) for member in group.stages)
    return is_elementwise and all(_keeps_rows(*read) for read in reads)
