"""Turns stages of the graph into an ordinary `Program`, which the rest of the compiler can print, check and tune."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain, count

from compiler import externs
from compiler.graph.layouts import coordinates, simplest_coordinates
from compiler.graph.tensors import Shape, Tensor
from compiler.ir import program
from compiler.ir.expr import Axis, Expr, Index, Pad, Read, Reduce, substitute
from compiler.ir.program import Compute, ExternCall, Program

_OPERATORS_IN_A_NAME = 4


@dataclass
class Kernel:
    """Stages that run in one call, each after those that it reads. `results` are those that are needed afterwards."""

    stages: list[Tensor]
    results: list[Tensor]


def stage_program(stage: Tensor) -> Program:
    """One stage under its logical shape, whatever its layout. The inputs are its sources, in order."""
    inputs = {name: source.declared(f"X{n}") for n, (name, source) in enumerate(stage.sources.items())}
    result = stage.declared("Y")
    if stage.body is None:
        return Program("stage", tuple(inputs.values()), (_extern_call(stage, [*inputs.values()], result),), ("Y",))
    body = with_loops_renamed(stage.body, {a.name: f"r{n}" for n, a in enumerate(stage.loops[stage.rank :])})
    body = with_tensors_renamed(body, {name: tensor.name for name, tensor in inputs.items()})
    return Program("stage", tuple(inputs.values()), (Compute(result, tuple(stage.axes), body),), ("Y",))


def kernel_program(kernel: Kernel) -> tuple[Program, list[Tensor]]:
    """The kernel with every tensor shaped as it lies in memory, and the graph's tensor for each of its inputs.

    A tensor that is read under two shapes is passed twice.
    """
    builder = _Builder(kernel)
    stages = tuple(map(builder.stage, kernel.stages))
    operators = list(dict.fromkeys(origin for stage in kernel.stages for origin in stage.origins)) or ["Copy"]
    name = "_".join(operators[:_OPERATORS_IN_A_NAME]).lower()
    outputs = tuple(builder.made[result].name for result in kernel.results)
    return Program(name, tuple(builder.inputs.values()), stages, outputs), [tensor for tensor, _ in builder.inputs]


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

    def __init__(self, kernel: Kernel) -> None:
        self.inputs: dict[tuple[Tensor, Shape], program.Tensor] = {}
        self.made: dict[Tensor, program.Tensor] = {}
        self._results, self._counts = kernel.results, Counter[str]()

    def stage(self, stage: Tensor) -> Compute | ExternCall:
        name = self._fresh("Y" if stage in self._results else (stage.origins or ["Copy"])[-1])
        if stage.body is None:
            self.made[stage] = stage.declared(name)
            return _extern_call(stage, [self._input(t, t.shape) for t in stage.sources.values()], self.made[stage])
        own = [stage.axes[axis] for axis in stage.order if stage.shape[axis] != 1]
        names = dict(zip((axis.name for axis in own), _letters("ijklmnopq"), strict=False))
        names |= zip((axis.name for axis in stage.loops[stage.rank :]), _letters("rstuvwxyz"), strict=False)
        body = with_loops_renamed(self._laid_out(stage, stage.body), names)
        self.made[stage] = program.Tensor(name, stage.dtype, tuple(axis.extent for axis in own))
        return Compute(self.made[stage], tuple(Axis(names[axis.name], axis.extent) for axis in own), body)

    def _laid_out(self, stage: Tensor, expr: Expr) -> Expr:
        if isinstance(expr, Read | Pad):
            source = stage.sources[expr.tensor]
            found = (coordinates if source in self.made else simplest_coordinates)(stage, expr)
            tensor = self.made.get(source) or self._input(source, tuple(extent for extent, _ in found))
            expr = replace(expr, tensor=tensor.name, indices=tuple(index for _, index in found))
            expr = replace(expr, shape=tensor.shape) if isinstance(expr, Pad) else expr
        return expr.map(lambda child: self._laid_out(stage, child))

    def _input(self, tensor: Tensor, shape: Shape) -> program.Tensor:
        if (tensor, shape) not in self.inputs:
            name = self._fresh("W" if tensor.is_weight else "X")
            self.inputs[tensor, shape] = program.Tensor(name, tensor.dtype, shape, const=tensor.is_weight)
        return self.inputs[tensor, shape]

    def _fresh(self, stem: str) -> str:
        name = stem
        while name in self._counts:
            self._counts[stem] += 1
            name = f"{stem}_{self._counts[stem]}"
        self._counts[name] = 1
        return name


def _letters(letters: str) -> Iterator[str]:
    return chain(letters, (f"{letters[0]}{number}" for number in count(2)))


def _extern_call(stage: Tensor, inputs: Sequence[program.Tensor], result: program.Tensor) -> ExternCall:
    return externs.specialise(externs.registered()[stage.extern], inputs, [result], 0)
