"""Turns stages of the graph into an ordinary `Program`, which the rest of the compiler can print, check and tune."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import chain, count
from typing import NamedTuple

from compiler.graph.layouts import coordinates, run_that_is_read, simplest_coordinates
from compiler.graph.tensors import Shape, Tensor
from compiler.ir import program
from compiler.ir.expr import Axis, Expr, Index, Pad, Read, Reduce, substitute
from compiler.ir.facts import Facts
from compiler.ir.program import Compute, Program

_OPERATORS_IN_A_NAME = 4


@dataclass
class Kernel:
    """Stages that run in one call, each after those that it reads. `results` are those that are needed afterwards."""

    stages: list[Tensor]
    results: list[Tensor]


class Operand(NamedTuple):
    tensor: Tensor
    start: int = 0  # the element of its memory at which the kernel's input begins


def stage_program(stage: Tensor) -> Program:
    """One stage under its logical shape, whatever its layout. The inputs are its sources, in order."""
    if stage.routine:
        return stage.routine
    assert stage.body
    inputs = {name: source.declared(f"X{n}") for n, (name, source) in enumerate(stage.sources.items())}
    result = stage.declared("Y")
    body = with_loops_renamed(stage.body, {a.name: f"r{n}" for n, a in enumerate(stage.loops[stage.rank :])})
    body = with_tensors_renamed(body, {name: tensor.name for name, tensor in inputs.items()})
    return Program("stage", tuple(inputs.values()), (Compute(result, tuple(stage.axes), body),), ("Y",))


def kernel_program(kernel: Kernel, has_whole_operands: bool = False) -> tuple[Program, list[Operand]]:
    """The kernel with every tensor shaped as it lies in memory, and the graph's tensor for each of its inputs.

    A tensor that is read under two shapes is passed twice. If only one run of it is read, the input is just that run,
    so that layers which read different runs share a kernel.
    """
    operators = list(dict.fromkeys(origin for stage in kernel.stages for origin in stage.origins)) or ["Copy"]
    name = "_".join(operators[:_OPERATORS_IN_A_NAME]).lower()
    if routine := kernel.stages[0].routine:
        sources = list(kernel.stages[0].sources.values())
        inputs = tuple(replace(own, const=t.is_weight) for own, t in zip(routine.inputs, sources, strict=True))
        outputs = tuple(stage_program(result).outputs[0] for result in kernel.results)
        return Program(name, inputs, routine.stages, outputs), list(map(Operand, sources))
    builder = _Builder(kernel, has_whole_operands)
    stages = tuple(map(builder.stage, kernel.stages))
    outputs = tuple(builder.made[result].name for result in kernel.results)
    return Program(name, tuple(builder.inputs.values()), stages, outputs), [operand for operand, _ in builder.inputs]


def with_tensors_renamed(expr: Expr, names: dict[str, str]) -> Expr:
    expr = expr.map(lambda child: with_tensors_renamed(child, names))
    return replace(expr, tensor=names[expr.tensor]) if isinstance(expr, Read | Pad) else expr


def with_loops_renamed(expr: Expr, names: dict[str, str]) -> Expr:
    def with_axes_renamed(node: Expr) -> Expr:
        if isinstance(node, Reduce):
            node = replace(node, axes=tuple(Axis(names[axis.name], axis.extent) for axis in node.axes))
        return node.map(with_axes_renamed)

    return with_axes_renamed(substitute(expr, {old: Index.of(new) for old, new in names.items()}))


class _Builder:
    """Names inputs `X`, weights `W`, results `Y`, and other stages after their operators, as in `Softmax_2`."""

    def __init__(self, kernel: Kernel, has_whole_operands: bool) -> None:
        self._takes_runs = not has_whole_operands
        self.inputs: dict[tuple[Operand, Shape], program.Tensor] = {}
        self.made: dict[Tensor, program.Tensor] = {}
        self._results, self._counts = kernel.results, Counter[str]()
        self._reads = Counter(read.tensor for stage in kernel.stages for read in {read for read, _ in stage.reads()})

    def stage(self, stage: Tensor) -> Compute:
        name = self._fresh("Y" if stage in self._results else (stage.origins or ["Copy"])[-1])
        assert stage.body
        own = [stage.axes[axis] for axis in stage.order if stage.shape[axis] != 1]
        names = dict(zip((axis.name for axis in own), _letters("ijklmnopq"), strict=False))
        names |= zip((axis.name for axis in stage.loops[stage.rank :]), _letters("rstuvwxyz"), strict=False)
        body = with_loops_renamed(self._laid_out(stage, stage.body), names)
        self.made[stage] = program.Tensor(name, stage.dtype, tuple(axis.extent for axis in own))
        return Compute(self.made[stage], tuple(Axis(names[axis.name], axis.extent) for axis in own), body)

    def _laid_out(self, stage: Tensor, expr: Expr) -> Expr:
        if isinstance(expr, Read | Pad):
            source = stage.sources[expr.tensor]
            found, start = (coordinates if source in self.made else simplest_coordinates)(stage, expr), 0
            if self._takes_runs and source not in self.made and source.data is None and isinstance(expr, Read):
                found, start = run_that_is_read(found, Facts().over(stage.loops), self._reads[source.name] == 1)
            tensor = self.made.get(source) or self._input(Operand(source, start), tuple(extent for extent, _ in found))
            expr = replace(expr, tensor=tensor.name, indices=tuple(index for _, index in found))
            expr = replace(expr, shape=tensor.shape) if isinstance(expr, Pad) else expr
        return expr.map(lambda child: self._laid_out(stage, child))

    def _input(self, operand: Operand, shape: Shape) -> program.Tensor:
        if (operand, shape) not in self.inputs:
            name = self._fresh("W" if (is_weight := operand.tensor.is_weight) else "X")
            self.inputs[operand, shape] = program.Tensor(name, operand.tensor.dtype, shape, const=is_weight)
        return self.inputs[operand, shape]

    def _fresh(self, stem: str) -> str:
        name = stem
        while name in self._counts:
            self._counts[stem] += 1
            name = f"{stem}_{self._counts[stem]}"
        self._counts[name] = 1
        return name


def _letters(letters: str) -> Iterator[str]:
    return chain(letters, (f"{letters[0]}{number}" for number in count(2)))
