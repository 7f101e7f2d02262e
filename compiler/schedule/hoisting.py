"""The step that takes costly work out of the loops on which it does not depend."""

from dataclasses import replace
from math import prod

from compiler.errors import ScheduleError
from compiler.ir.dtypes import DType
from compiler.ir.expr import Axis, Binary, Expr, Index, Read, Unary, accesses, variables, walk
from compiler.ir.facts import Facts
from compiler.ir.program import Tensor, fresh
from compiler.ir.sizes import capacities
from compiler.schedule.state import Stage, State, Total
from compiler.simplify import reads_stay_inside

_CHEAP = frozenset(["+", "-", "*", "neg", "abs", "max", "min", "floor", "ceil", "round"])
_FEWEST_USES = 4  # of each value
_FEWEST_USES_IF_CHEAP = 32  # as of a factor in a matrix product, whose tile has no registers to spare
_TABLE_BYTES = 16 << 20  # a larger table may be no larger than some input or output


def hoist(state: State, stage: str) -> State:
    """`Y[b, t] = X[b, t] * cos(W[t])` becomes `Y.table[t] = cos(W[t])` and `Y[b, t] = X[b, t] * Y.table[t]`."""
    target = state.stage(stage)
    hoister = _Hoister(state, target)
    changed = hoister.without_invariants(target)
    if not hoister.tables:
        raise ScheduleError(f"stage {stage} repeats no costly work")
    gone = set(target.inputs) - set(changed.inputs)
    changed = replace(changed, prefetches=tuple(plan for plan in target.prefetches if plan.tensor not in gone))
    return state.replacing(target, *hoister.tables.values(), changed)


class _Hoister:
    def __init__(self, state: State, stage: Stage) -> None:
        self._state, self._stage = state, stage
        self._carried = {tensor.name for member in state.members(stage) for tensor in member.outputs}
        self._taken = {*state.tensors, *state.scheduled}
        arguments = (*state.program.inputs, *(state.tensors[name] for name in state.program.outputs))
        self._most_bytes = max(_TABLE_BYTES, *(prod(capacities(t.shape)) * t.dtype.bytes for t in arguments))
        self.tables: dict[Expr, Stage] = {}

    def without_invariants(self, stage: Stage) -> Stage:
        def visit(expr: Expr, scope: tuple[Axis, ...]) -> Expr:
            axes = tuple(axis for axis in scope if axis.name in variables(expr))
            if not self._is_worth_a_table(expr, axes, scope, stage):
                return expr.map(lambda child: visit(child, scope))
            if expr not in self.tables:
                self._taken.add(name := fresh(f"{self._stage.name}.table", self._taken))
                tensor = Tensor(name, expr.dtype, tuple(axis.extent for axis in axes))
                self.tables[expr] = self.without_invariants(Stage.plain(name, (tensor,), axes, (expr,)))
            table = self.tables[expr]
            return Read(table.name, tuple(Index.of(axis.name) for axis in table.axes), expr.dtype)

        return stage.map(lambda expr: visit(expr, stage.all_axes if expr in stage.terms else stage.axes))

    def _is_worth_a_table(self, expr: Expr, axes: tuple[Axis, ...], scope: tuple[Axis, ...], stage: Stage) -> bool:
        """The C compiler already moves what does not change along the last axis or along the reduction."""
        size, whole = (prod(capacities([axis.extent for axis in each])) for each in (axes, scope))
        if not expr.dtype.is_float or set(axes).isdisjoint(scope[max(len(stage.axes) - 1, 0) :]):
            return False
        if not 0 < size * _FEWEST_USES <= whole or size * expr.dtype.bytes > self._most_bytes:
            return False
        nodes, tensors = list(walk(expr)), self._state.tensors
        sources = [tensors[read.tensor] for read in accesses(expr)]
        operations = {node.op for node in nodes if isinstance(node, Unary | Binary) and node.dtype.is_float}
        operations.discard("tf32")  # a matrix instruction looks for it in the term
        is_factor = size * _FEWEST_USES_IF_CHEAP <= whole and not set(axes) <= set(stage.axes)
        return (
            bool(operations if is_factor else operations - _CHEAP)
            and not any(isinstance(node, Total) for node in nodes)
            and not any(t.name in self._carried or _may_be_small_weights(t) for t in sources)
            and reads_stay_inside(expr, Facts().over(axes), tensors)
        )


def _may_be_small_weights(tensor: Tensor) -> bool:
    """Those of a few bits come packed in words."""
    return tensor.const and (tensor.dtype.bytes < 4 or tensor.dtype is DType.i32)
