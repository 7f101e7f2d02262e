"""Stages that are far larger than the program's arguments, as attention's scores are, a few rows at a time."""

from collections.abc import Callable, Iterator, MutableMapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from compiler.ir.expr import Axis, Expr, Index, Pad, Read, accesses, substitute, transform
from compiler.ir.ordering import Stage, matching_axes, sources_of
from compiler.ir.program import Compute, Program, by_recurrence
from compiler.reference.estimate import Estimate, estimate, numpy_type

_SLAB_ELEMENTS = 1 << 24


@dataclass(frozen=True)
class Slabs:
    """Neighbouring stages, each with an axis along which it reads the others only at its own place."""

    stages: Sequence[Compute]
    axes: dict[str, Axis]
    large: frozenset[str]  # those that never exist whole

    def run(self, tensors: MutableMapping[str, Estimate], compute: Callable[[Compute], Estimate]) -> None:
        kept = [stage for stage in self.stages if stage.tensor.name not in self.large]
        whole = [(np.empty(s.tensor.shape, numpy_type(s.tensor.dtype)), np.zeros(s.tensor.shape)) for s in kept]
        extent = next(iter(self.axes.values())).extent
        rows = max(_SLAB_ELEMENTS * extent // max(stage.tensor.size for stage in self.stages), 1)
        for start in range(0, extent, rows):
            for stage in self.stages:
                tensors[stage.tensor.name] = compute(self._part(stage, start, min(rows, extent - start)))
            for stage, (values, errors) in zip(kept, whole, strict=True):
                part, at = tensors[stage.tensor.name], stage.axes.index(self.axes[stage.tensor.name])
                place = (*[slice(None)] * at, slice(start, start + rows))
                values[place], errors[place] = part.value, part.error
        tensors.update({stage.tensor.name: estimate(*arrays) for stage, arrays in zip(kept, whole, strict=True)})

    def _part(self, stage: Compute, start: int, rows: int) -> Compute:
        own = self.axes[stage.tensor.name]
        places = {each.tensor.name: each.axes.index(self.axes[each.tensor.name]) for each in self.stages}

        def within_slab(node: Expr) -> Expr:
            if not isinstance(node, Read | Pad) or node.tensor not in places:
                return node
            return replace(
                node, indices=tuple(i - start * (n == places[node.tensor]) for n, i in enumerate(node.indices))
            )

        body = transform(substitute(stage.body, {own.name: Index.of(own.name) + start}), within_slab)
        return replace(stage, axes=tuple(Axis(a.name, rows) if a == own else a for a in stage.axes), body=body)


def in_slabs(program: Program) -> Iterator[Slabs | Stage | list[Compute]]:
    """As `by_recurrence`. But the stages from a large one to its last reader are gathered, if they share an axis."""
    parts, sources = list(by_recurrence(program.stages)), sources_of(program.stages)
    arguments = (*program.inputs, *(program.tensors[name] for name in program.outputs))
    most = max(_SLAB_ELEMENTS, *(tensor.size for tensor in arguments))

    def stop_for(start: int, large: set[str]) -> int:
        groups = enumerate((part if isinstance(part, list) else [part] for part in parts[start:]), start + 1)
        return max((n for n, each in groups for s in each if large & {*sources[s.outputs[0].name]}), default=0)

    start = 0
    while start < len(parts):
        stop, large = start + 1, set[str]()
        while (
            more := {s.tensor.name for s in parts[start:stop] if isinstance(s, Compute) and s.tensor.size > most}
            - large
        ):
            large |= more
            stop = max(stop, stop_for(start, large))
        stages = [part for part in parts[start:stop] if isinstance(part, Compute)]
        slabs = _gathered(stages, frozenset(large)) if large and len(stages) == stop - start else None
        yield slabs or parts[start]
        start = stop if slabs else start + 1


def _gathered(stages: list[Compute], large: frozenset[str]) -> Slabs | None:
    axes, first = {stage.tensor.name: stage.axes for stage in stages}, stages[0]
    reads = [(s.tensor.name, read.tensor, read) for s in stages for read in accesses(s.body) if read.tensor in axes]
    by_length = sorted(first.axes, key=lambda axis: -axis.extent)
    found = (matching_axes(axes, reads, first.tensor.name, axis) for axis in by_length)
    return next((Slabs(stages, each, large) for each in found if each), None)
