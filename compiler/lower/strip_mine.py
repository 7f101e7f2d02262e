"""Cut vector loops down to the machine's width, so that a schedule runs on any machine."""

from collections.abc import Iterator
from dataclasses import replace

from compiler.ir.dtypes import DType
from compiler.ir.expr import Expr, Index, Pad, Read, Unary, walk
from compiler.ir.loops import LoopKind
from compiler.machine import Machine
from compiler.schedule.bounds import infer_nests
from compiler.schedule.state import Loop, Split, Stage, State

MAX_UNROLLED_VECTORS = 8

_CHAINS = 4


def strip_mine(state: State, machine: Machine) -> State:
    nests = infer_nests(state)
    stages = (_strip(s, nests[s.name].extents, machine) if isinstance(s, Stage) else s for s in state.stages)
    return replace(state, stages=tuple(stages))


def vector_lanes(stage: Stage, machine: Machine) -> int:
    """How many of the stage's widest values fill a register."""
    widths = [width for expr in stage.terms + stage.results for width in _widths(expr)]
    return machine.vector_bytes // max(widths + [expr.dtype.bytes for expr in stage.terms + stage.results])


def _widths(expr: Expr) -> Iterator[int]:
    """Of the values computed, leaving out indices, which are mostly the same in every lane."""
    if not isinstance(expr, Index):
        yield expr.dtype.bytes
    if not isinstance(expr, Read | Pad | Index):
        for child in expr.children():
            yield from _widths(child)


def _is_one_long_chain(stage: Stage) -> bool:
    """Each step of `exp` waits for the one before, so several registers go through it side by side."""
    functions = [node for node in walk(stage.results[0]) if isinstance(node, Unary) and node.op != "neg"]
    return not stage.reduction and [(node.op, node.dtype) for node in functions] == [("exp", DType.f32)]


def _strip(stage: Stage, extents: dict[str, int], machine: Machine) -> Stage:
    if not stage.loops or stage.loops[-1].kind is not LoopKind.vectorized:
        return stage
    *around, whole = stage.loops
    lanes = vector_lanes(stage, machine)
    few = extents[whole.name] <= lanes * MAX_UNROLLED_VECTORS
    if _is_one_long_chain(stage) and extents[whole.name] >= lanes * _CHAINS:
        lanes *= _CHAINS
    if extents[whole.name] <= lanes:
        return stage
    kind = LoopKind.unrolled if few else LoopKind.serial
    outer = Loop(f"{whole.name}'vector", whole.reduces, kind, whole.partitioned, private=few and whole.reduces)
    inner = replace(whole, name=f"{whole.name}'lane")
    around.insert(len(around) - sum(loop.kind is LoopKind.tensorized for loop in around), outer)
    return replace(
        stage, loops=(*around, inner), relations=(*stage.relations, Split(whole.name, outer.name, inner.name, lanes))
    )
