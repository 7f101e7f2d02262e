"""Products of quantised tensors. Where both operands are codes, they are multiplied as integers and scaled after."""

from collections.abc import Sequence
from operator import add, mul, sub
from typing import Unpack

import numpy as np

from compiler.graph.layouts import channels_last, stored
from compiler.graph.operators import products, views, windows
from compiler.graph.operators.elementwise import cast, pointwise
from compiler.graph.operators.quantisation import (
    IN_A_WORD,
    Grid,
    Quantised,
    along,
    dequantise,
    quantised_form,
    signed,
    unsigned,
)
from compiler.graph.operators.reductions import TOTAL, reduce
from compiler.graph.tensors import Tensor, constant
from compiler.ir.dtypes import DType
from compiler.ir.sizes import capacity, varies

_DOT_TERMS = 4  # that the processors' 8-bit dot products add at once
_MOST_TERMS = (1 << 31) // 255**2  # whose sum cannot overflow an i32


def matmul(a: Tensor, b: Tensor) -> Tensor:
    """As `products.matmul`, which it calls if `b` is not quantised."""
    left, right = quantised_form(a), quantised_form(b)
    if not right or b.rank < 2:
        return products.matmul(a, b)
    grid, terms = right.grid, b.shape[-2]
    if b.rank == 2 and not grid.axis and grid.block and not varies(terms) and not terms % grid.block:
        is_in_words = right.is_packed and not grid.block % IN_A_WORD
        return _in_blocks(a, b, [grid.block // IN_A_WORD, IN_A_WORD] if is_in_words else [grid.block])
    if right.is_packed or not (grid.is_uniform or (grid.axis == b.rank - 1 and not grid.block)):
        return products.matmul(a, b)
    scale, zero = (along(x, 0, 1) for x in (grid.scale, grid.zero))
    if left and left.grid.is_uniform and capacity(terms) <= _MOST_TERMS:
        totals = integer_matmul(left.codes, along(left.grid.zero, 0, 1), right.codes, zero)
        return pointwise(mul, cast(totals, DType.f32), multiplied(along(left.grid.scale, 0, 1), scale))
    if right.codes.data is None:
        return products.matmul(a, b)
    steps = dequantise(right.codes, Grid(constant(1, DType.f32), zero, b.rank - 1))
    return pointwise(mul, products.matmul(a, steps), scale)


def conv(x: Tensor, w: Tensor, bias: Tensor | None, groups: int, **window: Unpack[windows.Window]) -> Tensor:
    """As `windows.conv`, which it calls unless both operands are quantised."""
    image, filters = quantised_form(x), quantised_form(w)
    if not (
        image
        and image.grid.is_uniform
        and filters
        and _is_by_filter(filters)
        and w.capacity <= _MOST_TERMS * w.shape[0]
    ):
        return windows.conv(x, w, bias, groups, **window)
    totals = integer_conv(image.codes, image.grid.zero, filters.codes, filters.grid.zero, groups, **window)
    scales = multiplied(along(image.grid.scale, 0, 1), along(filters.grid.scale, 1, x.rank))
    values = pointwise(mul, cast(totals, DType.f32), scales)
    return pointwise(add, values, along(bias, 1, x.rank)) if bias else values


def transpose(x: Tensor, axes: Sequence[int]) -> Tensor:
    """As `views.transpose`, but weights stay quantised."""
    result = views.transpose(x, axes)
    if x.quantised and x.is_unpacking:
        result.quantised = x.quantised.transposed(list(axes))
    return result


def integer_matmul(a: Tensor, a_zero: Tensor, b: Tensor, b_zero: Tensor) -> Tensor:
    """`(a - a_zero) @ (b - b_zero)` in `i32`. The zero points broadcast, and do not change along the summed axis.

    The codes are multiplied as they are, and sums of rows and of columns make up for the zero points.
    """
    if min(a.rank, b.rank) < 2:
        return products.matmul(_centred(a, a_zero), _centred(b, b_zero), DType.i32)
    (a, a_zero), (b, b_zero) = unsigned(a, a_zero), signed(b, b_zero)
    totals = products.matmul(a, b, DType.i32)
    if a_zero.number != 0:
        totals = pointwise(sub, totals, multiplied(_sums(b, [b.rank - 2]), a_zero))
    if b_zero.number != 0:
        rows = reduce(pointwise(sub, a, a_zero, dtype=DType.i32), TOTAL, [a.rank - 1])
        totals = pointwise(lambda total, row, zero: total - row * zero, totals, rows, b_zero)
    return totals


def integer_conv(
    x: Tensor, x_zero: Tensor, w: Tensor, w_zero: Tensor, groups: int, **window: Unpack[windows.Window]
) -> Tensor:
    """The convolution of `x - x_zero` with `w - w_zero`, in `i32`. `w_zero` may have a number for each filter."""
    (x, x_zero), (w, w_zero) = unsigned(x, along(x_zero, 0, 1)), signed(w, w_zero)
    if x_zero.number is None or w_zero.number != 0:
        w = w if w_zero.number == 0 else _centred(w, along(w_zero, 0, w.rank))
        return windows.conv(_centred(x, x_zero), w, None, groups, DType.i32, **window)
    if groups == 1 and w.data is not None and not varies(x.shape[1]) and (lacking := -x.shape[1] % _DOT_TERMS):
        x = stored(views.pad(x, {1: (0, lacking)}), channels_last(x.rank))
        w = constant(np.pad(w.data, [(0, lacking * (axis == 1)) for axis in range(w.rank)]), w.dtype)
    totals = windows.conv(x, w, None, groups, DType.i32, x_zero.number, **window)
    if x_zero.number == 0:
        return totals
    return pointwise(sub, totals, multiplied(along(_sums(w, range(1, w.rank)), 1, x.rank), x_zero))


def _in_blocks(a: Tensor, b: Tensor, block: list[int]) -> Tensor:
    """With a loop over blocks and others within one, no index of the weights or of their scales needs a division."""
    terms = [b.shape[0] // int(np.prod(block)), *block]
    rows, summed = views.reshape(a, (*a.shape[:-1], *terms)), "bkh"[: len(terms)]
    return products.einsum(f"...{summed},{summed}n->...n", [rows, views.reshape(b, (*terms, b.shape[1]))])


def _is_by_filter(w: Quantised) -> bool:
    return not w.is_packed and (w.grid.is_uniform or w.grid.axis == w.grid.block == 0)


def _centred(codes: Tensor, zero: Tensor) -> Tensor:
    if codes.data is not None and zero.data is not None:
        return constant(codes.data.astype(np.int16) - zero.data, DType.i16)
    return pointwise(sub, codes, zero, dtype=DType.i16)


def _sums(codes: Tensor, axes: Sequence[int]) -> Tensor:
    if codes.data is not None:
        return constant(codes.data.sum(tuple(axes), np.int32, keepdims=True), DType.i32)
    return reduce(cast(codes, DType.i32), TOTAL, axes)


def multiplied(a: Tensor, b: Tensor) -> Tensor:
    """The elementwise product in 32 bits. That of two constants is a constant."""
    dtype = DType.f32 if a.dtype.is_float else DType.i32
    if a.data is not None and b.data is not None:
        return constant(a.data.astype(dtype.numpy_name) * b.data.astype(dtype.numpy_name), dtype)
    return pointwise(mul, a, b, dtype=dtype)
