"""A model's state: outputs that feed inputs of the next call.

An output that only adds to the end of its input, as a decoder's cache does, can share that input's memory. Both then
lie with the growing axis outermost, so that nothing moves as it grows, and a call writes only the new part.
"""

from dataclasses import replace

from compiler.errors import ModelError
from compiler.graph.layouts import lies_as
from compiler.graph.operators.views import transpose
from compiler.graph.tensors import Graph, Kind, Tensor, axes_of, reachable, stage
from compiler.ir.expr import Expr, Index
from compiler.ir.facts import Facts
from compiler.ir.sizes import least, varies
from compiler.scalars import Scalar, positions
from compiler.simplify import simplify


def with_state(graph: Graph, pairs: dict[str, str]) -> Graph:
    """`pairs` has the input that each of some outputs feeds. The graph's tensors may be changed."""
    outputs, readers = dict(graph.outputs), reachable(graph.outputs.values())[1]
    taken = set(outputs.values())
    for name, fed in pairs.items():
        present, past = outputs[name], graph.inputs[fed]
        axes = _growing_axes(name, present, fed, past)
        is_movable = not any(reader.routine for reader in readers[past]) and [*outputs.values()].count(present) == 1
        if len(axes) == 1 and is_movable and (joined := _joined(present, past, axes[0], taken)):
            outputs[name], past.order = joined, joined.order
            taken.update(joined.sources.values())
            for reader in reachable(outputs.values())[1][present]:
                reader.sources = {**reader.sources, present.name: joined}
    return replace(graph, outputs=outputs, state=pairs)


def _growing_axes(name: str, present: Tensor, fed: str, past: Tensor) -> list[int]:
    pair = f"state: output {name!a:.80} is {_type(present)}, and input {fed!a:.80} is {_type(past)}"
    if (present.dtype, present.rank) != (past.dtype, past.rank):
        raise ModelError(f"{pair}, so the one cannot feed the other")
    axes = [axis for axis, (new, old) in enumerate(zip(present.shape, past.shape, strict=True)) if new - old != 0]
    for axis in axes:
        if not varies(past.shape[axis]) or least(past.shape[axis]):
            raise ModelError(f"{pair}. Axis {axis} changes in length, so give it a range that starts at 0")
    return axes


def _type(tensor: Tensor) -> str:
    return f"{tensor.dtype.value}[{', '.join(map(str, tensor.shape))}]"


def _joined(present: Tensor, past: Tensor, axis: int, taken: set[Tensor]) -> Tensor | None:
    """`present` as its two parts, if the first is `past`."""
    if present.kind is not Kind.pointwise or _part(present, past.shape, axis, 0) != past.at(positions(past.axes)).expr:
        return None
    shape = tuple(extent - past.shape[axis] * (n == axis) for n, extent in enumerate(present.shape))
    if least(shape[axis]) < 0:
        return None
    order, value = (axis, *(n for n in range(past.rank) if n != axis)), _part(present, shape, axis, past.shape[axis])
    new = stage(shape, Scalar(value, present.sources), order)
    made = new.sources[new.view.tensor] if new.view else new
    if made in taken or made.kind in (Kind.given, Kind.view) or made is new or not lies_as(made, transpose(new, order)):
        made = replace(new, is_stored=True, origins=present.origins, serial=present.serial - 0.5)
    return replace(present, order=order, body=None, sources={past.name: past, made.name: made}, is_joined=True)


def _part(tensor: Tensor, shape: tuple[int, ...], axis: int, start: int) -> Expr:
    at = [index + Index.of(start) if n == axis else index for n, index in enumerate(positions(axes_of(shape)))]
    return simplify(tensor.formula_at(at), Facts().over(axes_of(shape)))
