"""Counts a program's operations and bytes as it is written. A scatter or a segment has only the terms that count."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from math import prod

from compiler.ir.expr import Axis, Binary, Compare, Expr, Pad, Read, Reduce, Select, Unary, variables
from compiler.ir.guards import sparsity
from compiler.ir.program import Compute, ExternCall, Program
from compiler.ir.sizes import capacity
from compiler.narrowing import at_capacity


@dataclass(frozen=True)
class Work:
    flops: int  # arithmetic operations on tensor data, integer ones too; a multiply-add is 2
    bytes: int  # of the outputs, and of as much of the inputs as a call can read
    const_bytes: int = 0  # those of them that are in const inputs


def work(program: Program) -> Work:
    """If its sizes vary, this is the work with every extent at its capacity."""
    program = at_capacity(program)
    stages = [stage for stage in program.stages if isinstance(stage, Compute)]
    read, outputs = bytes_read(program), (program.tensors[name] for name in program.outputs)
    return Work(
        flops=round(sum(stage.tensor.size * _flops(stage.body, stage.axes)[0] for stage in stages)),
        bytes=sum(read.values()) + sum(tensor.size * tensor.dtype.bytes for tensor in outputs),
        const_bytes=sum(read[tensor.name] for tensor in program.inputs if tensor.const),
    )


def bytes_read(program: Program) -> dict[str, int]:
    """Of each input. A gather, a slice or a stride reads only a part."""
    elements = Counter[str]()
    for stage in program.stages:
        if isinstance(stage, ExternCall):
            elements.update({name: program.tensors[name].size for name in stage.inputs})
            continue
        for read, scope in set(_reads(stage.body, stage.axes)):
            extents, shape = {axis.name: capacity(axis.extent) for axis in scope}, program.tensors[read.tensor].shape
            along = (
                min(prod(extents.get(name, 1) for name in variables(i)), n)
                for i, n in zip(read.indices, shape, strict=True)
            )
            elements[read.tensor] += min(prod(along), prod(extents.get(name, 1) for name in variables(read)))
    return {tensor.name: min(elements[tensor.name], tensor.size) * tensor.dtype.bytes for tensor in program.inputs}


def _reads(expr: Expr, scope: tuple[Axis, ...]) -> Iterator[tuple[Read | Pad, tuple[Axis, ...]]]:
    if isinstance(expr, Read | Pad):
        yield expr, scope
    children = expr.children()
    for child in children[:1] if isinstance(expr, Binary) and expr.a is expr.b else children:
        yield from _reads(child, scope + expr.axes if isinstance(expr, Reduce) else scope)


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
