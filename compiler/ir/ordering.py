"""How stages depend on each other: which are needed, in what order they run, and along which axes they can be cut."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from compiler.ir.expr import Axis, Index, Pad, Read, accesses
from compiler.ir.program import Compute, ExternCall

Stage = Compute | ExternCall


def live_stages(stages: Sequence[Stage], outputs: Iterable[str]) -> tuple[Stage, ...]:
    wanted = reachable(outputs, sources_of(stages))
    return tuple(stage for stage in stages if any(tensor.name in wanted for tensor in stage.outputs))


def with_least_recurrences(stages: Sequence[Stage]) -> tuple[Stage, ...]:
    """Only stages that depend on their own earlier steps stay in a recurrence, and each such cycle gets its own.

    The others become ordinary stages, so an LSTM multiplies all of its inputs by their weights at once.
    """
    if not any(stage.recurrence for stage in stages):
        return tuple(stages)
    sources, makers = sources_of(stages), {tensor.name: stage for stage in stages for tensor in stage.outputs}
    needs = {name: reachable(sources[name], sources) for name in makers}
    placed: dict[str, Stage] = {}

    def place(stage: Stage) -> None:
        name = stage.outputs[0].name
        if name in placed:
            return
        cycle = [other for other in makers if other in needs[name] and name in needs[other]]
        for other in makers:
            if other in needs[name] and other not in cycle:
                place(makers[other])
        number = len({each.recurrence.number for each in placed.values() if each.recurrence})
        for member in map(makers.__getitem__, cycle or [name]):
            if isinstance(member, Compute) and member.recurrence:
                member = replace(member, recurrence=replace(member.recurrence, number=number) if cycle else None)
            placed[member.outputs[0].name] = member

    for stage in stages:
        place(stage)
    return tuple(placed.values())


def matching_axes(
    axes: Mapping[str, Sequence[Axis]], reads: Sequence[tuple[str, str, Read | Pad]], first: str, axis: Axis
) -> dict[str, Axis]:
    """Follows an axis of the first stage through the `reads`, each of which comes with its reader and its source.

    If every read has the axis, unchanged, as a whole index, this gives it in each stage. Otherwise it gives nothing.
    """
    found = {first: axis}
    for _ in axes:
        for reader, source, read in (each for each in reads if each[0] in found or each[1] in found):
            pairs = [
                (own, theirs)
                for theirs, index in zip(axes[source], read.indices, strict=True)
                for own in axes[reader]
                if index == Index.of(own.name) and own.extent == theirs.extent and (source != reader or own == theirs)
                if found.get(reader, own) == own and found.get(source, theirs) == theirs
            ]
            if not pairs:
                return {}
            found[reader], found[source] = pairs[0]
    return found if len(found) == len(axes) else {}


def reachable(starts: Iterable[str], edges: Mapping[str, Iterable[str]]) -> set[str]:
    """The starts, and every name that a chain of edges leads to from one."""
    found, pending = set[str](), list(starts)
    while pending:
        if (name := pending.pop()) not in found:
            found.add(name)
            pending.extend(edges.get(name, ()))
    return found


def sources_of(stages: Sequence[Stage]) -> dict[str, Sequence[str]]:
    return {
        tensor.name: stage.inputs if isinstance(stage, ExternCall) else [read.tensor for read in accesses(stage.body)]
        for stage in stages
        for tensor in stage.outputs
    }
