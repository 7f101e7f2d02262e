"""Operators that read at indices which come from a tensor. A negative index counts from the end of its axis."""

from compiler.graph.operators.closed_forms import closed_form
from compiler.graph.operators.extents import agreed, require_at_least
from compiler.graph.operators.views import replaced
from compiler.graph.tensors import Position, Tensor, define
from compiler.ir.expr import Index, is_of_sizes, mentions_size, substitute
from compiler.ir.facts import Facts
from compiler.ir.sizes import capacity, extent_of, least, varies
from compiler.network import Array
from compiler.scalars import Scalar, where


def gather(x: Tensor, indices: Tensor, axis: int) -> Tensor:
    """As `np.take`: the axes of `indices` take the place of `axis`."""
    end, shape = axis + indices.rank, x.shape[:axis] + indices.shape + x.shape[axis + 1 :]
    return define(x.dtype, shape, lambda i: x.at([*i[:axis], position(indices, i[axis:end], x.shape[axis]), *i[end:]]))


def gather_elements(x: Tensor, indices: Tensor, axis: int) -> Tensor:
    """As `torch.gather`: each element of the result has its own index along `axis`."""
    for other, (read, extent) in enumerate(zip(indices.shape, x.shape, strict=True)):
        if other != axis and varies(read, extent):
            require_at_least(extent - read, 0, f"its indices have an axis of {read}, which is longer than {extent}")
    return define(x.dtype, indices.shape, lambda i: x.at(replaced(i, axis, position(indices, i, x.shape[axis]))))


def gather_slices(x: Tensor, indices: Tensor, batch_axes: int = 0) -> Tensor:
    """Each row of `indices` is a position along the first axes of `x`, after those that the two share."""
    outer, depth = indices.rank - 1, indices.shape[-1]
    for own, other in zip(x.shape[:batch_axes], indices.shape, strict=False):
        if varies(own, other):
            agreed(own, other, "its batch axes")

    def element(i: list[Index]) -> Scalar:
        chosen = (position(indices, [*i[:outer], Index.of(n)], x.shape[batch_axes + n]) for n in range(depth))
        return x.at([*i[:batch_axes], *chosen, *i[outer:]])

    return define(x.dtype, indices.shape[:-1] + x.shape[batch_axes + depth :], element)


def require_inside(indices: Array, extent: int) -> None:
    if varies(extent):
        for index in (indices.min(), indices.max()) if indices.size else ():
            require_reach_inside(int(index), int(index), extent)
    elif (outside := indices[(indices < -extent) | (indices >= extent)]).size:
        raise ValueError(f"index {outside[0]} is outside an axis of {extent}")


def require_reach_inside(first: int, last: int, extent: int) -> None:
    """`first` and `last` are the least and the greatest index."""
    require_at_least(extent - 1 - last, 0, f"index {last} is outside an axis of {extent}")
    require_at_least(extent + first, 0, f"index {first} is outside an axis of {extent}")


def linear_indices(indices: Tensor, extent: int, at: list[Index] | None = None) -> Index | None:
    """The indices as a sum of multiples of their own axes and of sizes, if they are one, and counted from the start."""
    form = closed_form(indices, at)
    if not isinstance(form, Index) or not all(isinstance(a, str) or is_of_sizes(Index.of(a)) for a, _ in form.terms):
        return None
    facts = Facts().over(indices.axes)
    first, last = -extent_of(facts.greatest(-form)), extent_of(facts.greatest(form))
    require_reach_inside(first, last, extent)
    return form if least(first) >= 0 else form + extent if capacity(last) < 0 else None


def position(indices: Tensor, at: list[Index], extent: int) -> Position:
    """Where the element of `indices` at `at` points, along an axis of this extent."""
    index = indices.at(at)
    if indices.data is not None:
        read = indices.data[tuple(slice(None) if each.terms else each.offset for each in at)]
        require_inside(read.reshape(-1), extent)
        if read.size == 1 or extent == 1:
            return Index.of(read.item(0) + (extent if read.item(0) < 0 else 0))
        if (read >= 0).all():
            return index
    elif (form := linear_indices(indices, extent)) and (varies(*indices.shape) or mentions_size(form)):
        return Index.of(substitute(form, {axis.name: k for axis, k in zip(indices.axes, at, strict=True)}))
    return where(index < 0, index + extent, index)  # `index_limits` knows a gather by this form
