"""The same program for a part of its range of sizes, or in terms of other sizes."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

from compiler.ir.expr import (
    Atom,
    Axis,
    Binary,
    Const,
    Expr,
    Index,
    Opaque,
    Pad,
    Reduce,
    Select,
    Size,
    mentions_size,
    walk,
)
from compiler.ir.facts import Facts
from compiler.ir.folding import fold
from compiler.ir.program import Compute, Program, Tensor
from compiler.ir.sizes import Varying, capacity, extent_of, sizes_in, varies
from compiler.ranges import Box
from compiler.simplify import simplify_index


def narrowed(program: Program, box: Box) -> Program:
    """It is called as `program` is, but only with sizes in the box. A size that has one value there is folded in."""
    sizes = tuple(Size(size.name, *box[size.name]) if size.name in box else size for size in program.sizes)
    if sizes == program.sizes:
        return program
    values = {size.name: Index.of(extent_of(size)) for size in sizes}
    extent = partial(narrowed_extent, sizes=sizes)
    body = partial(with_sizes, values=values, extent=extent)
    return replace(_mapped(_without_varying_consts(program), body, extent), sizes=sizes)


def narrowed_extent(extent: int, sizes: Sequence[Size]) -> int:
    """The same extent, given narrower ranges for its sizes."""
    if not isinstance(extent, Varying):
        return extent
    values = {size.name: Index.of(extent_of(size)) for size in sizes}
    length = with_sizes(extent.length, values, partial(narrowed_extent, sizes=sizes))
    return extent_of(simplify_index(Index.of(length), Facts()))


def at_capacity(program: Program) -> Program:
    """A program of fixed sizes, with each extent at its capacity. It is for planning schedules, and is never run."""
    if not program.sizes:
        return program
    body = partial(with_sizes, values={size.name: Index.of(size.high) for size in program.sizes}, extent=capacity)
    return replace(_mapped(program, body, capacity), sizes=())


def for_planning(program: Program) -> Program:
    """`at_capacity`, with only those inputs const that `prepare` can repack."""
    return at_capacity(_without_varying_consts(program))


def sizes_used(program: Program) -> list[Size]:
    """Those that its shapes and formulas mention, whatever `program.sizes` says."""
    bodies = [stage.body for stage in program.stages if isinstance(stage, Compute)]
    extents = [extent for tensor in program.tensors.values() for extent in tensor.shape]
    extents += [a.extent for body in bodies for node in walk(body) if isinstance(node, Reduce) for a in node.axes]
    return list(dict.fromkeys(size for expr in (*map(Index.of, extents), *bodies) for size in sizes_in(expr)))


def with_atoms_replaced(program: Program, replacement: Callable[[Atom], Index | None]) -> Program:
    """In every extent and index, outermost atoms first. The caller gives the result its `sizes`."""

    def extent(old: int) -> int:
        return extent_of(Index.of(changed(old.length))) if isinstance(old, Varying) else old

    def term(atom: Atom) -> Index:
        return Index.of(atom).map(changed) if (new := replacement(atom)) is None else new

    def changed(old: Expr) -> Expr:
        if isinstance(old, Size):
            return replacement(Opaque(old)) or old
        if isinstance(old, Index):
            return sum((term(atom) * factor for atom, factor in old.terms), Index((), old.offset))
        return _with_extents(old.map(changed), extent)

    return _mapped(program, changed, extent)


def _without_varying_consts(program: Program) -> Program:
    """`prepare` is not told the sizes, so a const input whose shape varies is an ordinary one."""
    inputs = tuple(replace(tensor, const=False) if varies(*tensor.shape) else tensor for tensor in program.inputs)
    return replace(program, inputs=inputs)


def _mapped(program: Program, body: Callable[[Expr], Expr], extent: Callable[[int], int]) -> Program:
    def tensor(old: Tensor) -> Tensor:
        return replace(old, shape=tuple(map(extent, old.shape)))

    stages = (
        Compute(tensor(stage.tensor), _axes(stage.axes, extent), body(stage.body), stage.recurrence)
        if isinstance(stage, Compute)
        else stage
        for stage in program.stages
    )
    return replace(program, inputs=tuple(map(tensor, program.inputs)), stages=tuple(stages))


def _axes(axes: tuple[Axis, ...], extent: Callable[[int], int]) -> tuple[Axis, ...]:
    return tuple(Axis(axis.name, extent(axis.extent)) for axis in axes)


def _with_extents(node: Expr, extent: Callable[[int], int]) -> Expr:
    if isinstance(node, Pad):
        return replace(node, shape=tuple(map(extent, node.shape)))
    return replace(node, axes=_axes(node.axes, extent)) if isinstance(node, Reduce) else node


def with_sizes(old: Expr, values: dict[str, Index], extent: Callable[[int], int]) -> Expr:
    """Gives each size its value by name, and each extent of a `Pad` or a `Reduce` its new one."""
    if isinstance(old, Size):
        return values[old.name]
    node = old.map(lambda child: with_sizes(child, values, extent))
    match node:
        case Pad() | Reduce():
            return _with_extents(node, extent)
        case _ if not mentions_size(old):
            return node
        case Index():
            return simplify_index(node, Facts())
        case Binary("//" | "%" as op, Index() as a, Index((), divisor) as b) if divisor > 0:
            return Facts().divide(op, a, b)
        case Select(Const(truth), then, otherwise):
            return then if truth else otherwise
    return fold(node)
