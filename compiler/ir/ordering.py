"""Which stages a program needs, and in what order they run."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from compiler.ir.expr import accesses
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
