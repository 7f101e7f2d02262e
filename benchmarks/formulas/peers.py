"""A formula in eager PyTorch, under `torch.compile` or in SciPy."""

from collections.abc import Iterator
from functools import partial

import scipy
import torch
from torch._inductor import config

from benchmarks.case import Case, Way
from benchmarks.formulas.formula import Formula, as_array, as_tensor
from benchmarks.formulas.table import FORMULAS

VERSION = f"PyTorch {torch.__version__} and SciPy {scipy.__version__}"


def configure_process(threads: int) -> None:
    torch.set_num_threads(threads)
    torch.set_grad_enabled(False)
    config.freezing = True


class _Module(torch.nn.Module):
    """Holds the const inputs, so that Inductor may fold and repack them as we do."""

    def __init__(self, formula: Formula, inputs: list[torch.Tensor]) -> None:
        super().__init__()
        self.function, self.is_const = formula.function, [tensor.const for tensor in formula.program.inputs]
        consts = (x for x, is_const in zip(inputs, self.is_const, strict=True) if is_const)
        self.consts = torch.nn.ParameterList(torch.nn.Parameter(x, requires_grad=False) for x in consts)

    def forward(self, *others: torch.Tensor) -> torch.Tensor:
        sides = iter(others), iter(self.consts)
        return self.function(*[next(sides[is_const]) for is_const in self.is_const])


def ways(case: Case, threads: int, peer: str) -> Iterator[Way]:
    formula, inputs = FORMULAS[case.operator], list(map(as_tensor, case.inputs))
    if peer == "scipy":
        yield from (Way(name, prepare(*case.inputs)) for name, prepare in formula.scipy.items())
    elif peer == "eager":
        yield Way("as written", partial(formula.function, *inputs), as_array)
        yield from (Way(name, prepare(*inputs), as_array) for name, prepare in formula.eager.items())
    elif formula.compiles:
        torch.compiler.reset()
        module = _Module(formula, inputs)
        others = [x for x, is_const in zip(inputs, module.is_const, strict=True) if not is_const]
        yield Way("frozen", partial(torch.compile(module, dynamic=False), *others), as_array)
