"""Operators that read at indices from a tensor."""

from compiler.ir.expr import Index
from compiler.onnx.node import Node, translates
from compiler.onnx.operators.views import replaced
from compiler.onnx.terms import Array, Kind, Tensor, Term, define, formula


def require_inside(indices: Array, extent: int) -> None:
    if (outside := indices[(indices < -extent) | (indices >= extent)]).size:
        raise ValueError(f"index {outside[0]} is outside an axis of {extent}")


def _position(indices: Tensor, at: list[Index], extent: int) -> Term:
    """A negative index counts from the end."""
    if indices.data is not None:
        read = indices.data[tuple(slice(None) if index.terms else index.offset for index in at)]
        require_inside(read.reshape(-1), extent)
        if read.size == 1:
            return Index.of(read.item() % extent)
        if (read >= 0).all():
            return indices.at(at)
    return formula("{0} + {1} if {0} < 0 else {0}", indices.at(at), extent)


@translates("Gather")
def _gather(node: Node) -> Tensor:
    x, indices, axis = node[0], node[1], node.axis()
    end = axis + indices.rank
    kind = Kind.view if indices.data is not None and indices.size == 1 else Kind.pointwise
    return define(
        kind, x.dtype, node.shape, lambda i: x.at([*i[:axis], _position(indices, i[axis:end], x.shape[axis]), *i[end:]])
    )


@translates("GatherElements")
def _gather_elements(node: Node) -> Tensor:
    x, indices, axis = node[0], node[1], node.axis()
    return define(
        Kind.pointwise, x.dtype, indices.shape, lambda i: x.at(replaced(i, axis, _position(indices, i, x.shape[axis])))
    )


@translates("GatherND")
def _gather_slices(node: Node) -> Tensor:
    x, indices, batch = node[0], node[1], node.attributes.get("batch_dims", 0)
    outer, depth = indices.rank - 1, indices.shape[-1]

    def element(i: list[Index]) -> Term:
        chosen = (_position(indices, [*i[:outer], Index.of(n)], x.shape[batch + n]) for n in range(depth))
        return x.at([*i[:batch], *chosen, *i[outer:]])

    return define(Kind.pointwise, x.dtype, indices.shape[:-1] + x.shape[batch + depth :], element)
