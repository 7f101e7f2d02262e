"""What every rewrite shares: finding a sum in a stage, and putting new stages in its place."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace

from compiler.errors import ScheduleError
from compiler.ir.expr import Axis, Expr, Index, Read, Reduce, substitute, transform
from compiler.ir.facts import Facts
from compiler.ir.program import Compute, Program, Tensor


class Site:
    """A sum in a stage, and the stages that are being made to replace it."""

    def __init__(self, program: Program, stage: Compute, total: Reduce) -> None:
        self.stage, self.total = stage, total
        self.made: list[Compute] = []
        self.tensors = program.tensors
        self.facts = Facts().over(stage.axes + total.axes)
        self._loops = {axis.name for axis in stage.axes + total.axes}

    def axis(self, name: str, extent: int) -> Axis:
        """A new loop. Its name gains `_` until no other loop has it."""
        while name in self._loops:
            name += "_"
        self._loops.add(name)
        return Axis(name, extent)

    def define(self, suffix: str, axes: Iterable[Axis], body: Expr) -> Read:
        """Make the stage `STAGE.suffix`, and return its element at its own axes."""
        name, axes = f"{self.stage.tensor.name}.{suffix}", tuple(axes)
        while name in self.tensors:
            name += "_"
        self.made.append(Compute(Tensor(name, body.dtype, tuple(axis.extent for axis in axes)), axes, body))
        return Read(name, tuple(map(index, axes)), body.dtype)


def index(axis: Axis) -> Index:
    return Index.of(axis.name)


def at(expr: Expr, values: Mapping[Axis, Index | int]) -> Expr:
    return substitute(expr, {axis.name: Index.of(value) for axis, value in values.items()})


@dataclass(frozen=True)
class Rewrite:
    """New stages are named `STAGE.suffix`; the matched stage keeps its name and its meaning."""

    name: str
    exact: bool  # otherwise algebraic: it holds for finite inputs only, and `"rewrites": false` forbids it
    replace_sum: Callable[[Site], Expr | None] = field(repr=False)  # nothing, if the sum is not of its kind

    def applies(self, program: Program, stage_name: str) -> bool:
        return self._attempt(program, stage_name) is not None

    def apply(self, program: Program, stage_name: str) -> Program:
        """Rewrite the first sum in the stage that matches."""
        if rewritten := self._attempt(program, stage_name):
            return rewritten
        choices = [name for name in program.tensors if self.applies(program, name)]
        raise ScheduleError(f"`{self.name}` does not apply to `{stage_name}`", choices)

    def _attempt(self, program: Program, stage_name: str) -> Program | None:
        for position, stage in enumerate(program.stages):
            if not isinstance(stage, Compute) or stage.tensor.name != stage_name or not stage.tensor.size:
                continue
            for total in _outermost_sums(stage.body):
                site = Site(program, stage, total)
                if (value := self.replace_sum(site)) is not None:
                    changed = (*site.made, replace(stage, body=_replaced(stage.body, total, value)))
                    return replace(program, stages=program.stages[:position] + changed + program.stages[position + 1 :])
        return None


def _outermost_sums(expr: Expr) -> Iterator[Reduce]:
    if not isinstance(expr, Reduce):
        for child in expr.children():
            yield from _outermost_sums(child)
    elif expr.reducer == "sum" and all(axis.extent for axis in expr.axes):
        yield expr


def _replaced(body: Expr, old: Expr, new: Expr) -> Expr:
    return transform(body, lambda node: new if node == old else node)
