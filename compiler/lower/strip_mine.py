"""Cut vector loops down to the machine's width, so that a schedule runs on any machine."""

from collections.abc import Iterator
from dataclasses import replace

from compiler.ir.dtypes import DType
from compiler.ir.expr import Compare, Const, Expr, Index, Pad, Read, Select, Unary, is_of_sizes, walk
from compiler.ir.loops import LoopKind
from compiler.lower.fraction_products import with_fraction_products
from compiler.machine import Machine
from compiler.schedule.bounds import infer_nests
from compiler.schedule.loop_steps import summed_factors
from compiler.schedule.state import Loop, Split, Stage, State

_CHAINS = 4
# The functions that are long chains of dependent steps, and the most values that each keeps live at once.
_LIVE_VALUES = {"exp": 3, "sigmoid": 4, "tanh": 4, "log": 4, "erf": 5, "expm1": 4, "log1p": 5}


def strip_mine(state: State, machine: Machine) -> State:
    nests = infer_nests(state)
    stages = (_strip(s, nests[s.name].extents, machine) if isinstance(s, Stage) else s for s in state.stages)
    return replace(state, stages=tuple(stages))


def vector_lanes(stage: Stage, machine: Machine) -> int:
    """How many of the stage's widest values fill a register, or 1 if the machine's vectors cannot compute it."""
    if machine.isa.widest_lane_bytes < DType.i64.bytes:
        stage = with_fraction_products(stage)  # so that the i64 values which they replace do not count
    values = [value for expr in stage.terms + stage.results for value in _values(expr)]
    widest = max(value.dtype.bytes for value in (*values, *stage.terms, *stage.results))
    if widest > machine.isa.widest_lane_bytes:
        return 1
    computes_floats = any(term.dtype.is_float for term in stage.terms) or any(map(_computes_floats, values))
    if computes_floats and not machine.isa.has_float_lanes:
        return 1
    if summed_factors(stage) and stage.terms[0].dtype.is_integer:
        # A dot product needs totals that fill a register, so wider values after the sum take two registers each.
        return machine.lanes(DType.i32)
    # A test of 64-bit keys is mostly the same in every lane, so it does not halve the lanes of what it chooses.
    chosen = (value for expr in stage.terms + stage.results for value in _values(expr, with_keys=False))
    widest = max(
        min(widest, DType.i32.bytes), *(value.dtype.bytes for value in (*chosen, *stage.terms, *stage.results))
    )
    return machine.vector_bytes // widest


def _values(expr: Expr, with_keys: bool = True) -> Iterator[Expr]:
    """The nodes that are computed in lanes. Indices and sizes are left out, since most are the same in every lane."""
    if not isinstance(expr, Index):
        yield expr
        if is_of_sizes(expr) or (not with_keys and isinstance(expr, Compare) and expr.a.dtype.is_integer):
            return
        for child in (expr.fill,) if isinstance(expr, Pad) else () if isinstance(expr, Read) else expr.children():
            yield from _values(child, with_keys)


def _computes_floats(node: Expr) -> bool:
    if isinstance(node, Pad):
        return node.type is not node.dtype and node.dtype.is_float
    return not isinstance(node, Read | Const | Select) and any(n.dtype.is_float for n in (node, *node.children()))


def _interleaves(stage: Stage, machine: Machine) -> bool:
    """Whether to send several vectors through the stage side by side.

    That pays for a function whose steps each wait for the one before, as long as it causes no spills. A reduction's
    registers are taken by its accumulators. A quarter of the registers are left for the functions' constants.
    """
    result = stage.results[0]
    if stage.reduction or not any(map(is_long_function, walk(result))):
        return False
    return _CHAINS * _live_values(result) <= machine.vector_registers * 3 // 4


def is_long_function(node: Expr) -> bool:
    return _live_inside(node) > 0


def _live_inside(node: Expr) -> int:
    return _LIVE_VALUES.get(node.op, 0) if isinstance(node, Unary) else 0


def _live_values(expr: Expr) -> int:
    """The registers that evaluating it takes, if the neediest operand goes first: its Sethi-Ullman number."""
    operands = () if isinstance(expr, Read | Pad | Index) else expr.children()
    needs = sorted(map(_live_values, operands), reverse=True)
    return max(1, _live_inside(expr), *(need + held for held, need in enumerate(needs)))


def _strip(stage: Stage, extents: dict[str, int], machine: Machine) -> Stage:
    if not stage.loops or stage.loops[-1].kind is not LoopKind.vectorized:
        return stage
    *around, whole = stage.loops
    lanes = vector_lanes(stage, machine)
    few = extents[whole.name] <= lanes * machine.unrolled_vectors(lanes)
    if lanes > 1 and _interleaves(stage, machine) and extents[whole.name] >= lanes * _CHAINS:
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
