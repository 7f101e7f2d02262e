"""Operators that read at indices which come from a tensor. A negative index counts from the end of its axis."""

from compiler.graph.operators.views import replaced
from compiler.graph.scalars import Scalar, where
from compiler.graph.tensors import Position, Tensor, define
from compiler.ir.expr import Index
from compiler.network import Array


def gather(x: Tensor, indices: Tensor, axis: int) -> Tensor:
    """As `np.take`: the axes of `indices` take the place of `axis`."""
    end, shape = axis + indices.rank, x.shape[:axis] + indices.shape + x.shape[axis + 1 :]
    return define(x.dtype, shape, lambda i: x.at([*i[:axis], _position(indices, i[axis:end], x.shape[axis]), *i[end:]]))


def gather_elements(x: Tensor, indices: Tensor, axis: int) -> Tensor:
    """As `torch.gather`: each element of the result has its own index along `axis`."""
    return define(x.dtype, indices.shape, lambda i: x.at(replaced(i, axis, _position(indices, i, x.shape[axis]))))


def gather_slices(x: Tensor, indices: Tensor, batch_axes: int = 0) -> Tensor:
    """Each row of `indices` is a position along the first axes of `x`, after those that the two share."""
    outer, depth = indices.rank - 1, indices.shape[-1]

    def element(i: list[Index]) -> Scalar:
        chosen = (_position(indices, [*i[:outer], Index.of(n)], x.shape[batch_axes + n]) for n in range(depth))
        return x.at([*i[:batch_axes], *chosen, *i[outer:]])

    return define(x.dtype, indices.shape[:-1] + x.shape[batch_axes + depth :], element)


def require_inside(indices: Array, extent: int) -> None:
    if (outside := indices[(indices < -extent) | (indices >= extent)]).size:
        raise ValueError(f"index {outside[0]} is outside an axis of {extent}")


def _position(indices: Tensor, at: list[Index], extent: int) -> Position:
    index = indices.at(at)
    if indices.data is not None:
        read = indices.data[tuple(slice(None) if each.terms else each.offset for each in at)]
        require_inside(read.reshape(-1), extent)
        if read.size == 1 or extent == 1:
            return Index.of(read.item(0) % extent)
        if (read >= 0).all():
            return index
    return where(index < 0, index + extent, index)  # `index_limits` knows a gather by this form
