"""Counts a program's operations and bytes as it is written. A scatter or a segment has only the terms that count."""

from dataclasses import dataclass
from math import prod

from compiler.ir.expr import Axis, Binary, Compare, Expr, Pad, Read, Reduce, Select, Unary
from compiler.ir.guards import sparsity
from compiler.ir.program import Compute, Program
from compiler.ir.sizes import capacity
from compiler.narrowing import at_capacity


@dataclass(frozen=True)
class Work:
    flops: int  # arithmetic operations on tensor data, integer ones too; a multiply-add is 2
    bytes: int  # of the inputs and outputs


def work(program: Program) -> Work:
    """If its sizes vary, this is the work with every extent at its capacity."""
    program = at_capacity(program)
    stages = [stage for stage in program.stages if isinstance(stage, Compute)]
    moved = (*program.inputs, *(program.tensors[name] for name in program.outputs))
    return Work(
        flops=round(sum(stage.tensor.size * _flops(stage.body, stage.axes)[0] for stage in stages)),
        bytes=sum(tensor.size * tensor.dtype.bytes for tensor in moved),
    )


def evaluations(stage: Compute) -> int:
    """How many reads, operations and loop steps a stage takes at most. An empty loop counts as one step."""

    def count(expr: Expr, scope: tuple[Axis, ...]) -> float:
        if isinstance(expr, Reduce):
            terms = prod(max(capacity(axis.extent), 1) for axis in expr.axes) * _share(expr, scope)
            return terms * (count(expr.body, scope + expr.axes) + 1)
        inside = sum(count(child, scope) for child in expr.children())
        return inside + isinstance(expr, Read | Pad | Unary | Binary | Compare | Select)

    return round(prod(max(capacity(axis.extent), 1) for axis in stage.axes) * (count(stage.body, stage.axes) + 1))


def _share(reduction: Reduce, scope: tuple[Axis, ...]) -> float:
    found = sparsity(reduction.reducer, reduction.body, scope + reduction.axes)
    return found.share if found else 1


def _flops(expr: Expr, scope: tuple[Axis, ...]) -> tuple[float, bool]:
    """The count for one evaluation, and whether the value comes from tensor data."""
    if isinstance(expr, Read | Pad):
        return 0, True
    children = expr.children()
    if isinstance(expr, Binary) and expr.a is expr.b:  # in `x * x`, `x` is computed once
        children = children[:1]
    parts = [_flops(child, scope + expr.axes if isinstance(expr, Reduce) else scope) for child in children]
    counts, is_data = [count for count, _ in parts], any(is_data for _, is_data in parts)
    match expr:
        case Reduce(_, axes):
            return prod(axis.extent for axis in axes) * _share(expr, scope) * (counts[0] + is_data), is_data
        case Select():
            return counts[0] + max(counts[1:]), is_data
    return sum(counts) + (is_data and isinstance(expr, Unary | Binary | Compare)), is_data
