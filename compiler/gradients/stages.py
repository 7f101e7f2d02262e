"""The list of stages that differentiation writes, with a name for each that nothing else has."""

from collections.abc import Iterable, Sequence

from compiler.ir.expr import Axis, Expr, Index, Read
from compiler.ir.program import Compute, ExternCall, Program, Recurrence, Tensor, fresh


class Stages:
    def __init__(self, program: Program) -> None:
        self.written: list[Compute | ExternCall] = []
        self.recurrence: Recurrence | None = None  # the one that new stages belong to, if they have its axis
        self.tensors = dict(program.tensors)
        self._taken = {*program.tensors, *(size.name for size in program.sizes)}
        self._size_names = {size.name for size in program.sizes}

    def name(self, wanted: str) -> str:
        self._taken.add(name := fresh(wanted, self._taken))
        return name

    def loop_name(self, wanted: str, others: Iterable[str]) -> str:
        """In a definition's text, a loop would hide a size of the same name."""
        return fresh(wanted, {*self._size_names, *others})

    def add(self, stage: Compute | ExternCall) -> None:
        self.written.append(stage)
        self.tensors |= {tensor.name: tensor for tensor in stage.outputs}

    def define(self, name: str, axes: Sequence[Axis], body: Expr) -> Read:
        """Adds a stage, and gives a read of it at its own axes."""
        tensor = Tensor(name, body.dtype, tuple(axis.extent for axis in axes))
        is_member = self.recurrence and any(axis.name == self.recurrence.axis for axis in axes)
        self.add(Compute(tensor, tuple(axes), body, self.recurrence if is_member else None))
        return element(tensor, axes)


def element(tensor: Tensor, axes: Sequence[Axis]) -> Read:
    return Read(tensor.name, tuple(Index.of(axis.name) for axis in axes), tensor.dtype)
