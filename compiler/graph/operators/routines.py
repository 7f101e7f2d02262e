"""Tensors that no formula can make, and a whole program does: those of a recurrence, and of an extern function."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from compiler import externs
from compiler.graph.layouts import stored
from compiler.graph.operators.extents import agreed, require_at_least
from compiler.graph.programs import with_loops_renamed
from compiler.graph.tensors import Kind, Shape, Tensor, define, given, held_as, reachable, row_major
from compiler.ir import program
from compiler.ir.dtypes import DType
from compiler.ir.expr import Axis, Compare, Expr, Index, Pad, Read, Select, cast
from compiler.ir.program import Compute, Program, Recurrence
from compiler.scalars import positions

# From the states and one slice of each sequence, to the next states and then any further results.
Step = Callable[[list[Tensor], list[Tensor]], Sequence[Tensor]]

_TIME = "t"


def extern(function: str, x: Tensor, results: Sequence[tuple[DType, Shape]]) -> list[Tensor]:
    operand, outputs = x.declared("X0"), [program.Tensor(f"Y{n or ''}", *typed) for n, typed in enumerate(results)]
    call = externs.specialise(externs.registered()[function], [operand], outputs, 0)
    return _results(Program("stage", (operand,), (call,), tuple(output.name for output in outputs)), [x])


def scan(step: Step, initial: Sequence[Tensor], sequences: Sequence[Tensor], is_reversed: bool = False) -> list[Tensor]:
    """Runs `step` along the first axis of the sequences, and gives each of its results at every step.

    `step` is called once, on stand-ins, and may use any operator that has a formula. A running sum of `x` is
    `scan(lambda states, slices: [pointwise(add, *states, *slices)], [zero], [x])`.
    """
    steps = sequences[0].shape[0]
    for other in sequences:
        agreed(steps, other.shape[0], "the lengths of its sequences")
    require_at_least(steps, 1, "its sequence is empty")
    states, slices = (
        [given(held_as(x.dtype), x.shape) for x in initial],
        [given(x.dtype, x.shape[1:]) for x in sequences],
    )
    results = [stored(result) for result in step(states, slices)]
    for state, result in zip(states, results, strict=False):
        for pair in zip(state.shape, result.shape, strict=True):
            agreed(*pair, "the axes of a state before and after a step")

    block = _Block(Axis(_TIME, steps), is_reversed, dict(zip(slices, sequences, strict=True)))
    stepped = {*states, *slices, *results}
    for stage in (stages := reachable(results)[0]):
        stepped |= {stage} if not stepped.isdisjoint(stage.sources.values()) else set()
    block.name([*states, *(stage for stage in stages if stage in stepped)])
    made = [block.previous(*each) for each in zip(states, initial, results, strict=False)]
    made += [block.lifted(stage) for stage in stages if stage in stepped]
    outputs = tuple(block.made[result].name for result in results)
    return _results(Program("stage", tuple(block.inputs.values()), tuple(made), outputs), list(block.inputs))


def at_step(history: Tensor, step: int) -> Tensor:
    return define(history.dtype, history.shape[1:], lambda i: history.at([Index.of(step), *i]))


def _results(routine: Program, operands: Sequence[Tensor]) -> list[Tensor]:
    sources = {x.name: x for x in (x if x.kind is Kind.given else stored(x) for x in operands)}
    return [
        Tensor(
            made.dtype, made.shape, row_major(len(made.shape)), None, sources, routine=replace(routine, outputs=(n,))
        )
        for n, made in ((name, routine.tensors[name]) for name in routine.outputs)
    ]


class _Block:
    """Turns the stages of one step into those of a `for` block, by giving each a first axis for the steps."""

    def __init__(self, time: Axis, is_reversed: bool, sequences: dict[Tensor, Tensor]) -> None:
        self._time, self._recurrence, self._sequences = time, Recurrence(0, _TIME, is_reversed), sequences
        self.inputs: dict[Tensor, program.Tensor] = {}
        self.made: dict[Tensor, program.Tensor] = {}

    def name(self, stages: Sequence[Tensor]) -> None:
        for n, stage in enumerate(stages):
            self.made[stage] = program.Tensor(f"H{n}", stage.dtype, (self._time.extent, *stage.shape))

    def previous(self, state: Tensor, initial: Tensor, result: Tensor) -> Compute:
        now, at, last = Index.of(_TIME), tuple(positions(state.axes)), Index.of(self._time.extent - 1)
        is_later = Compare("<", now, last) if self._recurrence.is_reversed else Compare(">", now, Index())
        before = Read(self.made[result].name, (now + (1 if self._recurrence.is_reversed else -1), *at), result.dtype)
        first = Read(self._input(initial).name, at, initial.dtype)
        return self._stage(state, Select(is_later, cast(before, state.dtype), cast(first, state.dtype)))

    def lifted(self, stage: Tensor) -> Compute:
        if stage.body is None:
            raise ValueError("a step of its recurrence holds another recurrence, a running sum or a sort")

        def visit(expr: Expr) -> Expr:
            expr = expr.map(visit)
            if not isinstance(expr, Read | Pad):
                return expr
            source = stage.sources[expr.tensor]
            tensor = self.made.get(source) or self._input(self._sequences.get(source, source))
            now = (Index.of(_TIME),) if len(tensor.shape) > source.rank else ()
            expr = replace(expr, tensor=tensor.name, indices=(*now, *expr.indices))
            return replace(expr, shape=tensor.shape) if isinstance(expr, Pad) else expr

        reduced = {axis.name: f"r{n}" for n, axis in enumerate(stage.loops[stage.rank :])}
        return self._stage(stage, visit(with_loops_renamed(stage.body, reduced)))

    def _stage(self, stage: Tensor, body: Expr) -> Compute:
        return Compute(self.made[stage], (self._time, *stage.axes), body, self._recurrence)

    def _input(self, tensor: Tensor) -> program.Tensor:
        return self.inputs.setdefault(tensor, tensor.declared(f"X{len(self.inputs)}"))
