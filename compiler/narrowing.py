"""The same program for a part of its range of sizes."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

from compiler.ir.expr import Axis, Binary, Const, Expr, Index, Pad, Reduce, Select, Size, mentions_size
from compiler.ir.facts import Facts
from compiler.ir.folding import fold
from compiler.ir.program import Compute, Program, Tensor
from compiler.ir.sizes import Varying, capacity, extent_of, varies
from compiler.ranges import Box
from compiler.simplify import simplify_index


def narrowed(program: Program, box: Box) -> Program:
    """It is called as `program` is, but only with sizes in the box. A size that has one value there is folded in."""
    sizes = tuple(Size(size.name, *box[size.name]) if size.name in box else size for size in program.sizes)
    if sizes == program.sizes:
        return program
    values = {size.name: Index.of(extent_of(size)) for size in sizes}
    return replace(
        _mapped(_without_varying_consts(program), values, partial(narrowed_extent, sizes=sizes)), sizes=sizes
    )


def narrowed_extent(extent: int, sizes: Sequence[Size]) -> int:
    """The same extent, given narrower ranges for its sizes."""
    if not isinstance(extent, Varying):
        return extent
    values = {size.name: Index.of(extent_of(size)) for size in sizes}
    length = _with_sizes(extent.length, values, partial(narrowed_extent, sizes=sizes))
    return extent_of(simplify_index(Index.of(length), Facts()))


def at_capacity(program: Program) -> Program:
    """A program of fixed sizes, with each extent at its capacity. It is for planning schedules, and is never run."""
    if not program.sizes:
        return program
    return replace(_mapped(program, {size.name: Index.of(size.high) for size in program.sizes}, capacity), sizes=())


def for_planning(program: Program) -> Program:
    """`at_capacity`, with only those inputs const that `prepare` can repack."""
    return at_capacity(_without_varying_consts(program))


def _without_varying_consts(program: Program) -> Program:
    """`prepare` is not told the sizes, so a const input whose shape varies is an ordinary one."""
    inputs = tuple(replace(tensor, const=False) if varies(*tensor.shape) else tensor for tensor in program.inputs)
    return replace(program, inputs=inputs)


def _mapped(program: Program, values: dict[str, Index], extent: Callable[[int], int]) -> Program:
    def tensor(old: Tensor) -> Tensor:
        return replace(old, shape=tuple(map(extent, old.shape)))

    stages = (
        Compute(tensor(stage.tensor), _axes(stage.axes, extent), _with_sizes(stage.body, values, extent))
        if isinstance(stage, Compute)
        else stage
        for stage in program.stages
    )
    return replace(program, inputs=tuple(map(tensor, program.inputs)), stages=tuple(stages))


def _axes(axes: tuple[Axis, ...], extent: Callable[[int], int]) -> tuple[Axis, ...]:
    return tuple(Axis(axis.name, extent(axis.extent)) for axis in axes)


def _with_sizes(old: Expr, values: dict[str, Index], extent: Callable[[int], int]) -> Expr:
    if isinstance(old, Size):
        return values[old.name]
    node = old.map(lambda child: _with_sizes(child, values, extent))
    match node:
        case Pad():
            return replace(node, shape=tuple(map(extent, node.shape)))
        case Reduce():
            return replace(node, axes=_axes(node.axes, extent))
        case _ if not mentions_size(old):
            return node
        case Index():
            return simplify_index(node, Facts())
        case Binary("//" | "%" as op, Index() as a, Index((), divisor) as b) if divisor > 0:
            return Facts().divide(op, a, b)
        case Select(Const(truth), then, otherwise):
            return then if truth else otherwise
    return fold(node)
