"""The gradient of any linear operator, such as a convolution or a pool, from its formula alone."""

from collections.abc import Callable, Mapping, Sequence
from operator import add

from compiler.gradients import gradient
from compiler.graph.operators.elementwise import pointwise
from compiler.graph.programs import stage_program, with_loops_renamed
from compiler.graph.tensors import Shape, Tensor, define, filled, held_as, reachable, row_major
from compiler.ir.expr import Axis, Expr, Index, Pad, Read, Reduce, substitute, variables, walk
from compiler.ir.facts import Facts
from compiler.ir.folding import value_of
from compiler.ir.program import Compute
from compiler.scalars import Scalar, reduction


def adjoint(
    operator: Callable[[Tensor], Tensor], shape: Sequence[int], seed: Tensor, order: Shape | None = None
) -> Tensor:
    """The gradient of the operator's operand, which has this shape and order, when `seed` is that of its result."""
    operand = Tensor(held_as(seed.dtype), tuple(shape), order or row_major(len(shape)))
    result = operator(operand)
    stages, linear = reachable([result])[0], {operand}
    for stage in stages:
        linear |= {stage} if not linear.isdisjoint(stage.sources.values()) else set()
    gradients = {result: seed}
    for stage in reversed(stages):
        for source in (source for source in stage.sources.values() if source in linear and stage in gradients):
            part = _through(stage, source, gradients[stage])
            gradients[source] = pointwise(add, gradients[source], part) if source in gradients else part
    return gradients.get(operand) or filled(shape, 0, operand.dtype)


def _through(stage: Tensor, source: Tensor, seed: Tensor) -> Tensor:
    forward, operands = stage_program(stage), list(stage.sources.values())
    backward = gradient(forward, [forward.inputs[operands.index(source)].name])
    tensors = dict(zip((tensor.name for tensor in backward.inputs), [*operands, seed], strict=True))
    for made in backward.stages:
        assert isinstance(made, Compute)
        order = source.order if made.tensor.shape == source.shape else stage.order
        tensors[made.tensor.name] = _imported(made, tensors, order)
    return tensors[backward.outputs[0]]


def _imported(made: Compute, tensors: Mapping[str, Tensor], order: Shape) -> Tensor:
    """A program's stage as the graph's. Its reads go through `Tensor.at`, and so see through views."""

    def element(i: list[Index]) -> Scalar:
        # The program's loops may have the very names that the graph gives to other loops.
        reduced = [axis for node in walk(made.body) if isinstance(node, Reduce) for axis in node.axes]
        names = {axis.name: f"'{axis.name}" for axis in (*made.axes, *reduced)}
        return at(with_loops_renamed(made.body, names), [Axis(names[a.name], a.extent) for a in made.axes], i, Facts())

    def at(expr: Expr, axes: Sequence[Axis], indices: list[Index], facts: Facts) -> Scalar:
        pairs = list(zip(axes, indices, strict=True))
        loops = (Axis(name, axis.extent) for axis, index in pairs for name in variables(index))
        return rebuilt(substitute(expr, {axis.name: index for axis, index in pairs}), facts.over(loops))

    def rebuilt(expr: Expr, facts: Facts) -> Scalar:
        if isinstance(expr, Reduce):
            extents = [axis.extent for axis in expr.axes]
            return reduction(expr.reducer, extents, lambda r: at(expr.body, expr.axes, r, facts))
        if isinstance(expr, Read | Pad):
            source = tensors[expr.tensor]
            outside = [
                n for n, pair in enumerate(zip(expr.indices, source.shape, strict=True)) if not facts.is_inside(*pair)
            ]
            fill = value_of(expr.fill) if isinstance(expr, Pad) else None
            return source.at(expr.indices, fill or 0, () if fill is None else outside).cast(expr.dtype)
        parts = [rebuilt(child, facts) for child in expr.children()]
        children = iter(part.expr for part in parts)
        return Scalar(expr.map(lambda _: next(children)), {n: t for part in parts for n, t in part.sources.items()})

    rank = len(made.axes)
    return define(made.tensor.dtype, made.tensor.shape, element, order if len(order) == rank else None)
