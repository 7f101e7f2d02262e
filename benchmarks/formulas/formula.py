"""What the benchmark knows of one formula. Its right answer is PyTorch's in `f64`, and not our reference's."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from textwrap import dedent
from typing import Any

import numpy as np
import torch

from benchmarks.case import TOLERANCE, Array, Case
from compiler.frontend import parse
from compiler.gradients import gradient
from compiler.ir.program import Program, Tensor
from compiler.library import operators

Draw = Callable[[np.random.Generator, tuple[int, ...]], Array]
Prepare = Callable[..., Callable[[], Any]]  # given the inputs, does what can be done once, and gives what is timed


@dataclass(frozen=True)
class Formula:
    title: str
    definition: str  # its text, or the name of a library operator
    params: dict[str, int | float]
    function: Callable[..., torch.Tensor]  # in PyTorch, eager and compiled
    draws: Mapping[str, Draw] = field(default_factory=dict)  # for the inputs that are not standard normal
    eager: Mapping[str, Prepare] = field(default_factory=dict)  # further ways in PyTorch
    scipy: Mapping[str, Prepare] = field(default_factory=dict)
    gradient: str | None = None  # the input whose gradient it is
    compiles: bool = True  # `torch.compile` unrolls a Python loop over many steps, which takes it far too long
    tolerance: float = TOLERANCE

    @property
    def source(self) -> str:
        library = operators()
        return library[self.definition].source if self.definition in library else dedent(self.definition)

    @cached_property
    def program(self) -> Program:
        program = parse(self.source, self.params)
        return gradient(program, [self.gradient]) if self.gradient else program

    def case(self, name: str) -> Case:
        rng = np.random.default_rng(0)

        def drawn(tensor: Tensor) -> Array:
            draw = self.draws.get(tensor.name, normal(1))
            return np.asarray(draw(rng, tensor.shape)).astype(tensor.dtype.numpy_name)

        inputs, output = list(map(drawn, self.program.inputs)), self.program.tensors[self.program.outputs[0]]
        exact = [x.double() if x.is_floating_point() else x for x in map(as_tensor, inputs)]
        expected = as_array(self.function(*exact)).astype(output.dtype.numpy_name, order="C")
        return Case(name, self.params, inputs, expected, self.tolerance)


def as_tensor(array: Array) -> torch.Tensor:
    is_bf16 = array.dtype.name == "bfloat16"
    return torch.from_numpy(array.view(np.int16)).view(torch.bfloat16) if is_bf16 else torch.from_numpy(array)


def as_array(tensor: torch.Tensor) -> Array:
    return (tensor.float() if tensor.dtype is torch.bfloat16 else tensor).detach().numpy()


def normal(scale: float) -> Draw:
    return lambda rng, shape: rng.standard_normal(shape) * scale


def uniform(low: float, high: float) -> Draw:
    return lambda rng, shape: rng.uniform(low, high, shape)


def below(count: int) -> Draw:
    return lambda rng, shape: rng.integers(0, count, shape)


def segment_starts(total: int, longest: int = 0) -> Draw:
    """Of segments that cover `total` places. One has `longest` more than its share."""

    def draw(rng: np.random.Generator, shape: tuple[int, ...]) -> Array:
        starts = np.sort(rng.integers(0, total - longest, shape))
        starts[0], starts[-1] = 0, total - longest
        starts[len(starts) // 3 :] += longest
        return starts

    return draw
