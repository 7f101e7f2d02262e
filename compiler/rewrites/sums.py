"""What the rewrites of sums share: finding a sum in a stage, and putting new stages in its place."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace

from compiler.ir.expr import Axis, Expr, Index, Read, Reduce, Reducer, substitute, transform
from compiler.ir.facts import Facts
from compiler.ir.program import Compute, Program, Tensor
from compiler.ir.reducers import SUM


class SumSite:
    """A sum in a stage, and the stages that are being made to replace it."""

    def __init__(self, program: Program, stage: Compute, total: Reduce) -> None:
        self.stage, self.total = stage, total
        self.made: list[Compute] = []
        self.tensors = program.tensors
        self.facts = Facts().over(stage.axes + total.axes)
        self._loops = {axis.name for axis in stage.axes + total.axes}

    def axis(self, name: str, extent: int) -> Axis:
        """Make a new loop. If the name is taken, underscores are appended."""
        while name in self._loops:
            name += "_"
        self._loops.add(name)
        return Axis(name, extent)

    def define(self, suffix: str, axes: Iterable[Axis], body: Expr, separator: str = ".") -> Read:
        """Make the stage `STAGE.suffix[axes] = body`, and return the read `STAGE.suffix[axes]`.

        A dot tells `schedule/repeats.py` that the formula is not the user's, so no other stage has a copy of it.
        """
        name, axes = f"{self.stage.tensor.name}{separator}{suffix}", tuple(axes)
        while name in self.tensors:
            name += "_"
        self.made.append(Compute(Tensor(name, body.dtype, tuple(axis.extent for axis in axes)), axes, body))
        return Read(name, tuple(map(index, axes)), body.dtype)


def index(axis: Axis) -> Index:
    return Index.of(axis.name)


def at(expr: Expr, values: Mapping[Axis, Index | int]) -> Expr:
    return substitute(expr, {axis.name: Index.of(value) for axis, value in values.items()})


def replace_sum(
    replacement: Callable[[SumSite], Expr | None],
    program: Program,
    stage_name: str,
    reducers: Sequence[Reducer] = (SUM,),
) -> Program | None:
    """Rewrite the first sum in the stage, or other such reduction, for which `replacement` gives a value."""
    for position, stage in enumerate(program.stages):
        if not isinstance(stage, Compute) or stage.tensor.name != stage_name or not stage.tensor.size:
            continue
        for total in () if stage.recurrence else outermost_reductions(stage.body):
            if total.reducer not in reducers or not all(axis.extent for axis in total.axes):
                continue
            site = SumSite(program, stage, total)
            if (value := replacement(site)) is not None:
                changed = (*site.made, replace(stage, body=_replaced(stage.body, total, value)))
                return replace(program, stages=program.stages[:position] + changed + program.stages[position + 1 :])
    return None


def outermost_reductions(expr: Expr) -> Iterator[Reduce]:
    """Each of them once, from left to right."""
    if isinstance(expr, Reduce):
        yield expr
    else:
        yield from dict.fromkeys(node for child in expr.children() for node in outermost_reductions(child))


def _replaced(body: Expr, old: Expr, new: Expr) -> Expr:
    return transform(body, lambda node: new if node == old else node)
