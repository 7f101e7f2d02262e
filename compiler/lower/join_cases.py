"""Make one kernel of those that were lowered for the cases of a schedule."""

from collections.abc import Sequence
from dataclasses import replace
from functools import reduce

from compiler.errors import ScheduleError
from compiler.ir.expr import Index
from compiler.ir.facts import Facts
from compiler.ir.loops import Home, Kernel, Space
from compiler.ir.program import Program, Tensor
from compiler.narrowing import narrowed_extent
from compiler.schedule.cases import WHEN


def join_cases(program: Program, cases: Sequence[Kernel]) -> Kernel:
    """Cases that pack alike share one copy, which the first of them makes. All share the workspace."""
    whole = (*program.inputs, *(program.tensors[name] for name in program.outputs))
    arguments = tuple(_argument(tensor, position, cases) for position, tensor in enumerate(whole))
    inputs, outputs = arguments[: len(program.inputs)], arguments[len(program.inputs) :]
    packed: dict[str, dict[str, Home]] = {}
    packed_bytes, joined = 0, []
    for case in cases:
        own = {name: home for name, home in case.homes.items() if home.space is Space.packed}
        is_first = case.packing not in packed
        if is_first:
            packed[case.packing] = {name: Home(Space.packed, packed_bytes + at.position) for name, at in own.items()}
            packed_bytes += case.packed_bytes
        homes = case.homes | {name: home for name, home in packed[case.packing].items() if name in own}
        joined.append(replace(case, inputs=inputs, homes=homes, prepare=case.prepare if is_first else ()))
    return Kernel(
        program.name,
        inputs,
        outputs,
        prepare=(),
        run=(),
        homes={},
        packed_bytes=packed_bytes,
        workspace_bytes=max(case.workspace_bytes for case in cases),
        task_bytes=0,
        threads=cases[0].threads,
        sizes=program.sizes,
        packing="+".join(filter(None, packed)),
        cases=tuple(joined),
    )


def _argument(tensor: Tensor, position: int, cases: Sequence[Kernel]) -> Tensor:
    """The tensor as callers pass it. A step may have set its layout, and then every case must find it laid out so."""
    seen = [(case.inputs + case.outputs)[position] for case in cases]
    layout = seen[0].layout
    for case, own in zip(cases, seen, strict=True):
        is_alike = own.layout == layout
        if is_alike and layout:
            expected = [narrowed_extent(extent, case.sizes) for part in layout.extents(tensor.shape) for extent in part]
            found = (extent for part in layout.extents(own.shape) for extent in part)
            facts = reduce(Facts.given, (Index.of(extent) - 1 for extent in own.shape), Facts())  # it has elements
            gaps = (facts.bounds(Index.of(a - b)) for a, b in zip(expected, found, strict=True))
            is_alike = facts.impossible or all(gap == (0, 0) for gap in gaps)
        if not is_alike:
            raise ScheduleError(f"the cases would not all lay out the argument {tensor.name} alike", step=WHEN)
    return replace(tensor, layout=layout)
