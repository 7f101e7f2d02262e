"""Counts a program's operations and bytes as it is written, before any schedule or rewrite."""

from dataclasses import dataclass
from math import prod

from compiler.ir.expr import Binary, Compare, Expr, Pad, Read, Reduce, Select, Unary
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
        flops=sum(stage.tensor.size * _flops(stage.body)[0] for stage in stages),
        bytes=sum(tensor.size * tensor.dtype.bytes for tensor in moved),
    )


def evaluations(stage: Compute) -> int:
    """How many reads, operations and loop steps a stage takes at most. An empty loop counts as one step."""

    def count(expr: Expr) -> int:
        inside = sum(map(count, expr.children()))
        if isinstance(expr, Reduce):
            return prod(max(capacity(axis.extent), 1) for axis in expr.axes) * (inside + 1)
        return inside + isinstance(expr, Read | Pad | Unary | Binary | Compare | Select)

    return prod(max(capacity(axis.extent), 1) for axis in stage.axes) * (count(stage.body) + 1)


def _flops(expr: Expr) -> tuple[int, bool]:
    """The count for one evaluation, and whether the value comes from tensor data."""
    if isinstance(expr, Read | Pad):
        return 0, True
    children = expr.children()
    if isinstance(expr, Binary) and expr.a is expr.b:  # in `x * x`, `x` is computed once
        children = children[:1]
    parts = [_flops(child) for child in children]
    counts, is_data = [count for count, _ in parts], any(is_data for _, is_data in parts)
    match expr:
        case Reduce(_, axes):
            return prod(axis.extent for axis in axes) * (counts[0] + is_data), is_data
        case Select():
            return counts[0] + max(counts[1:]), is_data
    return sum(counts) + (is_data and isinstance(expr, Unary | Binary | Compare)), is_data
