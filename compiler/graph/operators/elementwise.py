"""Operators that work element by element."""

from collections.abc import Callable
from operator import mul, truediv

import numpy as np

from compiler.graph.layouts import inherited_order
from compiler.graph.operators.extents import broadcast
from compiler.graph.operators.views import same_view_of
from compiler.graph.tensors import Kind, Shape, Tensor, constant, define, filled, held_as, stage
from compiler.ir.dtypes import DType
from compiler.ir.expr import Cast, Read, Unary
from compiler.ir.sizes import capacity
from compiler.scalars import Scalar, positions, sqrt, where


def pointwise(formula: Callable[..., Scalar], *operands: Tensor | float, dtype: DType | None = None) -> Tensor:
    """Applies a formula to operands that broadcast: `pointwise(lambda a, b: a * b + 1, x, y)`.

    The result has the type of the first tensor, unless `dtype` gives another.
    """
    tensors = [operand for operand in operands if isinstance(operand, Tensor)]
    shape, dtype = broadcast(*(tensor.shape for tensor in tensors)), dtype or tensors[0].dtype
    if view := _common_view(tensors, shape):
        # Done before the reshape or transpose, the work can share a kernel with what came before.
        sources = (_behind_view(operand) if isinstance(operand, Tensor) else operand for operand in operands)
        return same_view_of(pointwise(formula, *sources, dtype=dtype), view)
    return define(
        dtype,
        shape,
        lambda i: formula(*(x.at(i) if isinstance(x, Tensor) else x for x in operands)),
        inherited_order(tensors, shape),
    )


def _common_view(tensors: list[Tensor], shape: Shape) -> Tensor | None:
    """One of the operands, if all but the single numbers are the same rearrangement of whole tensors."""
    views, rearrangements = [tensor for tensor in tensors if tensor.number is None], set()
    for tensor in views:
        if not isinstance(read := tensor.view, Read) or tensor.shape != shape:
            return None
        if (source := tensor.sources[read.tensor]).size != tensor.size:
            return None
        rearrangements.add((source.shape, read.indices))
    return views[0] if len(rearrangements) == 1 else None


def _behind_view(tensor: Tensor) -> Tensor:
    return tensor.sources[tensor.view.tensor] if tensor.view else constant(tensor.number, tensor.dtype)


def cast(x: Tensor, dtype: DType) -> Tensor:
    """A cast to a 16-bit float rounds the values, which then stay in `f32`."""
    if x.dtype.is_float and dtype.is_integer and dtype.bits < 32:
        x = cast(x, DType.i32)  # so that a float that does not fit wraps, as in PyTorch and ONNX Runtime
    return x if x.dtype is dtype else pointwise(lambda value: value.cast(dtype), x, dtype=dtype)


def as_output(x: Tensor, dtype: DType) -> Tensor:
    """`x` in just the type that the model declares for an output, even if that is a 16-bit float."""
    if x.dtype is dtype or not x.size:
        return x if x.size else filled(x.shape, 0, dtype)
    return stage(x.shape, x.at(positions(x.axes)).cast(dtype))


def rounded_operand(x: Tensor, dtype: DType) -> Tensor:
    """`x` held in a 16-bit float, which a product can multiply as it is."""
    if x.data is not None:
        return constant(x.data, dtype)
    if isinstance(read := x.view, Read) and x.sources[read.tensor].size == x.size:
        return same_view_of(rounded_operand(x.sources[read.tensor], dtype), x)
    value = x.at(positions(x.axes))
    if isinstance(value.expr, Cast) and value.expr.value.dtype is dtype:
        return stage(x.shape, Scalar(value.expr.value, value.sources))
    return stage(x.shape, value.cast(dtype), inherited_order([x], x.shape)) if x.size else x


def as_tf32(x: Tensor) -> Tensor:
    if x.dtype is not DType.f32 or not x.size:
        return x
    value = x.at(positions(x.axes))
    return stage(x.shape, Scalar(Unary("tf32", value.expr), value.sources), inherited_order([x], x.shape))


def divide(a: Tensor, b: Tensor) -> Tensor:
    """Integers round towards zero."""
    if not a.dtype.is_float:
        return pointwise(lambda x, y: where(_floors_away_from_zero(x, y), x // y + 1, x // y), a, b)
    # Multiplying by a reciprocal is faster, but rounds once more. So it is kept to divisors whose quotients are not
    # exact anyway: square roots, and constants that are not round numbers.
    if held_as(a.dtype) is DType.f32 and a.data is None and capacity(b.size) < capacity(a.size):
        if b.number is not None and 1 < b.number < 1e6 and b.number * 1024 % 1:
            return pointwise(mul, a, constant(np.full(b.shape, 1 / b.number), DType.f32))
        root = _behind_view(b) if b.view else b
        if root.kind is Kind.pointwise and isinstance(root.body, Unary) and root.body.op == "sqrt":
            return pointwise(mul, a, pointwise(lambda y: 1 / y, b))
    return pointwise(truediv, a, b)


def truncated_remainder(x: Scalar, y: Scalar) -> Scalar:
    """It has the sign of `x`, as C's `fmod` has."""
    if x.expr.dtype.is_float:
        return where(x < 0, -(-x % abs(y)), x % abs(y))
    return where(_floors_away_from_zero(x, y), x % y - y, x % y)


def _floors_away_from_zero(x: Scalar, y: Scalar) -> Scalar:
    """Whether `x // y` is one below the truncated quotient. Negating an operand would overflow at the least integer."""
    return (x < 0).differs_from(y < 0) & (x % y).differs_from(0)


def power(base: Tensor, exponent: Tensor) -> Tensor:
    if exponent.number is not None and exponent.rank <= base.rank:
        if exponent.number in range(1, 9):
            return pointwise(pow, base, int(exponent.number))
        if exponent.number == 0.5 and base.dtype.is_float:
            return pointwise(sqrt, base)
    if held_as(base.dtype) is held_as(exponent.dtype):
        return pointwise(pow, base, exponent)
    return pointwise(lambda x, y: x.cast(DType.f64) ** y.cast(DType.f64), base, exponent)
