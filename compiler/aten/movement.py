"""Views, and operators that move data by a fixed rule."""

from collections.abc import Sequence
from functools import partial, reduce
from weakref import WeakKeyDictionary

from compiler.aten.table import Result, axes_of, axis_of, promoted, translates
from compiler.graph import Tensor
from compiler.graph.layouts import inherited_order
from compiler.graph.operators import views
from compiler.graph.operators.views import Positions, quotient, remainder, replaced
from compiler.graph.tensors import define
from compiler.ir.expr import Index
from compiler.ir.sizes import larger, smaller
from compiler.scalars import Scalar, where

_ORIGINALS: WeakKeyDictionary[Tensor, Tensor] = WeakKeyDictionary()


def before_reshaping(x: Tensor) -> Tensor:
    return _ORIGINALS.get(x, x)


def reshaped(x: Tensor, shape: Sequence[int]) -> Tensor:
    """PyTorch flattens a tensor around every product, so a chain of reshapes is worth taking in one step."""
    original = before_reshaping(x)
    if (result := views.reshape(original, shape)) is not original:
        _ORIGINALS[result] = original
    return result


translates("alias clone detach lift_fresh_copy")(lambda _, x, *__: x)
translates("view view_copy _unsafe_view squeeze.dim squeeze.dims unsqueeze")(
    lambda result, x, *_: reshaped(x, result.shape)
)
translates("expand")(lambda result, x, *_: x if x.shape == result.shape else views.expand(x, result.shape))
translates("permute permute_copy")(lambda _, x, dims: views.transpose(x, [axis_of(x, dim) for dim in dims]))
translates("flip")(lambda _, x, dims: reduce(views.flip, axes_of(x, dims) if dims else (), x))


@translates("repeat")
def _repeat(result: Result, x: Tensor, _: object) -> Tensor:
    return views.tile(views.reshape(x, (1,) * (len(result.shape) - x.rank) + x.shape), result.shape)


def _start(start: int | None, extent: int) -> int:
    return 0 if start is None else larger(start + extent, 0) if start < 0 else smaller(start, extent)


@translates("slice.Tensor")
def _slice(result: Result, x: Tensor, dim: int, start: int | None, _: object, step: int) -> Tensor:
    axis = axis_of(x, dim)
    kept = Positions(_start(start, x.shape[axis]), result.shape[axis], step)
    return x if result.shape == x.shape else views.strided_slice(x, {axis: kept})


@translates("select.int")
def _select(result: Result, x: Tensor, dim: int, index: int) -> Tensor:
    axis = axis_of(x, dim)
    position = Index.of(_start(index, x.shape[axis]))
    return define(x.dtype, result.shape, lambda i: x.at([*i[:axis], position, *i[axis:]]))


translates("split_with_sizes")(lambda _, x, sizes, dim: views.split(x, axis_of(x, dim), sizes))


@translates("diagonal")
def _diagonal(result: Result, x: Tensor, offset: int, first: int, second: int) -> Tensor:
    starts = {axis_of(x, first): max(-offset, 0), axis_of(x, second): max(offset, 0)}

    def element(i: list[Index]) -> Scalar:
        others = iter(i)
        return x.at([i[-1] + starts[axis] if axis in starts else next(others) for axis in range(x.rank)])

    return define(x.dtype, result.shape, element)


@translates("unfold")
def _unfold(result: Result, x: Tensor, dim: int, _: int, step: int) -> Tensor:
    axis = axis_of(x, dim)
    return define(x.dtype, result.shape, lambda i: x.at(replaced(i[:-1], axis, i[axis] * step + i[-1])))


@translates("cat")
def _concatenation(result: Result, parts: Sequence[Tensor], dim: int) -> Tensor:
    """An empty part may have any rank."""
    return views.concatenate([promoted(x, result.dtype) for x in parts if x.size], dim % len(result.shape))


@translates("slice_scatter")
def _slice_scatter(_: Result, x: Tensor, part: Tensor, dim: int, start: int | None, __: object, step: int) -> Tensor:
    axis = axis_of(x, dim)
    first, part = _start(start, x.shape[axis]), promoted(part, x.dtype)

    def element(i: list[Index]) -> Scalar:
        offset = i[axis] - first
        is_inside = (Scalar(offset) >= 0) & (Scalar(offset) < part.shape[axis] * step)
        is_inside = is_inside & Scalar(remainder(offset, step)).equals(0) if step > 1 else is_inside
        return where(is_inside, part.at(replaced(i, axis, quotient(offset, step))), x.at(i))

    return define(x.dtype, x.shape, element, inherited_order([x], x.shape)) if part.size else x


@translates("select_scatter")
def _select_scatter(result: Result, x: Tensor, part: Tensor, dim: int, index: int) -> Tensor:
    axis = axis_of(x, dim)
    return _slice_scatter(result, x, reshaped(part, (*x.shape[:axis], 1, *x.shape[axis + 1 :])), axis, index, None, 1)


def _padded(mode: str, _: Result, x: Tensor, widths: Sequence[int], fill: float = 0) -> Tensor:
    """The widths are in pairs, from the last axis back."""
    pairs = zip(widths[::2], widths[1::2], strict=True)
    return views.pad(x, dict(zip(range(x.rank - 1, -1, -1), pairs, strict=False)), mode, fill)


translates("constant_pad_nd")(partial(_padded, "constant"))
translates("reflection_pad1d reflection_pad2d reflection_pad3d")(partial(_padded, "reflect"))
translates("replication_pad1d replication_pad2d replication_pad3d")(partial(_padded, "edge"))
