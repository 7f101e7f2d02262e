"""Why a kernel may be slow: each stage that runs scalar, runs on one thread or is recomputed, with the reason."""

from collections.abc import Iterator
from math import prod
from typing import Literal, TypedDict

from compiler.ir.dtypes import DType
from compiler.ir.expr import Binary, Expr, Pad, Read, accesses, variables, walk
from compiler.ir.folding import value_of
from compiler.ir.loops import LoopKind
from compiler.ir.program import ExternCall
from compiler.ir.sizes import capacities, capacity
from compiler.lower.narrow_integers import with_narrow_integers
from compiler.lower.packing import prepared_tensors
from compiler.lower.strip_mine import vector_lanes
from compiler.machine import Machine
from compiler.schedule import Stage, State
from compiler.schedule.bounds import Nest, infer_nests, variable
from compiler.schedule.recurrences import independent_axes, loops_around

Kind = Literal["scalar", "serial", "recomputed"]

_LITTLE_WORK = 1 << 19  # evaluations; up to here the search may find that waking threads does not pay
_REPEATED = 1.05


class Remark(TypedDict):
    stage: str
    kind: Kind
    reason: str


def remarks(state: State, machine: Machine, threads: int) -> list[Remark]:
    """What runs only in `prepare` is left out. So is one thread, for a stage inside another's loops."""
    nests, prepared, has_threads = infer_nests(state), prepared_tensors(state), threads > 1 or machine.has_grid
    found: list[tuple[str, Kind, str | None]] = []
    for stage in state.stages:
        name = stage.outputs[0].name
        if isinstance(stage, ExternCall):
            if has_threads and name not in prepared:
                found.append((name, "serial", f"`extern.{stage.function}` is called once, as it is written"))
        elif state.root_of(stage).name not in prepared and all((nest := nests[name]).extents.values()):
            found.append((name, "scalar", None if machine.has_grid else _why_scalar(stage, nest, machine)))
            found.append((name, "serial", _why_serial(state, stage, nest) if has_threads else None))
            found.append((name, "recomputed", _why_recomputed(state, stage, nests)))
    found += [
        (name, "recomputed", f"it is inlined, and each element is read {times:.3g} times")
        for name, times in state.inlined
        if times > _REPEATED
    ]
    return [Remark(stage=stage, kind=kind, reason=reason) for stage, kind, reason in found if reason]


def _why_scalar(stage: Stage, nest: Nest, machine: Machine) -> str | None:
    if vector_lanes(with_narrow_integers(stage), machine) == 1:
        return "this processor's vectors cannot compute on its types"
    if stage.loops and stage.loops[-1].kind is LoopKind.vectorized and nest.extents[stage.loops[-1].name] > 1:
        return next(_lane_by_lane(stage, nest), None)
    if stage.sparsity:
        return "its data says where each term belongs, and its last axis is not free of that data"
    if prod(nest.extents[loop.name] for loop in stage.loops) > 1 and not stage.recurrence:
        return "its schedule has no vector loop"
    if stage.recurrence and prod(capacities(nest.shape)) > 1:
        return "its schedule has no vector loop, as when neighbouring steps, and not lanes, lie together in memory"
    return "each step has one element, and needs the step before" if stage.recurrence else None


def _lane_by_lane(stage: Stage, nest: Nest) -> Iterator[str]:
    lane = variable(stage, stage.loops[-1].name)
    for node in (node for expr in stage.terms + stage.results for node in walk(expr)):
        if _has_no_vector_form(node) and isinstance(node, Binary) and lane in variables(nest.bind(node)):
            yield f"`{node.op}` on {node.dtype.name} has no vector form, so it is done lane by lane"
        elif isinstance(node, Read | Pad):
            gathered = (read for index in node.indices for read in accesses(index))
            if any(lane in variables(nest.bind(read)) for read in gathered):
                yield f"it gathers from {node.tensor} lane by lane"


def _has_no_vector_form(node: Expr) -> bool:
    match node:
        case Binary("//" | "%", _, divisor):
            return node.dtype.is_float or not (value_of(divisor) or 0) > 0
        case Binary("**"):
            return node.dtype is not DType.f32
    return False


def _why_serial(state: State, stage: Stage, nest: Nest) -> str | None:
    shared = (loop for loop in stage.loops if loop.kind is LoopKind.parallel or loop.binding)
    if stage.attached or any(nest.extents[loop.name] > 1 for loop in shared):
        return None
    work = prod(nest.extents[loop.name] for loop in stage.loops) * (stage.sparsity.share if stage.sparsity else 1)
    if stage.follows is not None and capacity(loops_around(stage)[0].extent) > 1:
        return None
    if stage.recurrence:
        if capacity(loops_around(stage)[0].extent) > 1:
            return None
        extents = {axis.name: axis.extent for axis in stage.axes}
        if any(capacity(extents[axis]) > 1 for axis in (*independent_axes(state, stage), *dict(stage.batches))):
            return "its recurrence is not cut into several batches"
        return "each step needs all of the step before, and is not itself shared among threads"
    if work < _LITTLE_WORK:
        return f"it has only {work:,.0f} elements or terms, and waking threads costs time too"
    return "its schedule has no parallel loop"


def _why_recomputed(state: State, stage: Stage, nests: dict[str, Nest]) -> str | None:
    """Partial blocks count as the share that they have of their host."""
    if not stage.attached or not (stage.reduction or any(not isinstance(e, Read | Pad) for e in stage.results)):
        return None
    root, boxes = state.root_of(stage), 1.0
    for host, position in state.hosts(stage):
        boxes *= prod(nests[host.name].extents[loop.name] for loop in host.loops[: position + 1])
    boxes *= prod(capacities([axis.extent for axis in loops_around(root)]))
    covered = prod(nests[root.name].extents[loop.name] for loop in root.loops if not loop.reduces)
    if not covered or not (elements := prod(capacities(stage.outputs[0].shape))):
        return None
    boxes *= min(prod(capacities(nests[root.name].shape)) / covered, 1)
    times = boxes * prod(capacities(nests[stage.name].shape)) / elements
    place = f"loop {stage.attached[1]} of {stage.attached[0]}"
    reason = f"each element is computed {times:.3g} times, since iterations of {place} need the same ones"
    return reason if times > _REPEATED else None
