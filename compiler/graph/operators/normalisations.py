"""Softmax and the normalisations, written as the reductions and elementwise work that they consist of."""

from collections.abc import Collection
from math import inf
from operator import add, mul, sub

import numpy as np

from compiler.graph.layouts import inherited_order
from compiler.graph.operators.elementwise import cast, pointwise
from compiler.graph.operators.extents import agreed
from compiler.graph.operators.reductions import LARGEST, LOG_OF_SUM, MEAN, TOTAL, Statistic, reduce
from compiler.graph.operators.views import replaced, reshape, same_view_of
from compiler.graph.tensors import Tensor, constant, define, held_as
from compiler.ir.dtypes import DType
from compiler.ir.expr import Index
from compiler.ir.reducers import SUM
from compiler.ir.sizes import varies
from compiler.scalars import Scalar, exp, log1p, reduction, rsqrt, where


def softmax(x: Tensor, axes: Collection[int], is_logarithm: bool = False) -> Tensor:
    if not x.size:
        return x
    if x.view and (source := x.sources[x.view.tensor]).size == x.size and (shown := x.whole_axes(axes)):
        # Done before the reshape or transpose, the work can share a kernel with what came before.
        return same_view_of(softmax(source, list(shown), is_logarithm), x)
    top = reduce(x, LARGEST, axes)
    powers = pointwise(lambda value, top: exp(value - top), x, top)
    if not is_logarithm:
        return pointwise(mul, powers, reduce(powers, Statistic(SUM, finish=lambda total, _: 1 / total), axes))
    # The largest power is 1. It is left out of the sum, so that log(1 + rest) keeps its digits when the rest is tiny.
    # That costs a second sum, but ONNX's node tests demand it.
    others = reduce(pointwise(lambda power, value, top: where(value < top, power, 0), powers, x, top), TOTAL, axes)
    tied = pointwise(lambda power, value, top: where(value < top, 0, power), powers, x, top)
    rest = pointwise(add, others, reduce(tied, Statistic(SUM, finish=lambda total, _: total - 1), axes))
    return pointwise(lambda value, top, logarithm: value - top - logarithm, x, top, pointwise(log1p, rest))


def layer_norm(
    x: Tensor, axes: Collection[int], gain: Tensor | None, bias: Tensor | None, epsilon: float
) -> tuple[Tensor, Tensor, Tensor]:
    """Gives the result, the mean, and the inverse of the standard deviation."""
    mean = reduce(x, MEAN, axes)
    scale = _inverse_rms(pointwise(sub, x, mean), axes, epsilon)
    standard = pointwise(lambda value, mean, scale: (value - mean) * scale, x, mean, scale)
    if gain and bias:
        return _affine(standard, gain, bias), mean, scale
    scaled = pointwise(mul, standard, gain) if gain else standard
    return pointwise(add, scaled, bias) if bias else scaled, mean, scale


def rms_norm(x: Tensor, axes: Collection[int], gain: Tensor, epsilon: float) -> Tensor:
    """The result has the type of `gain`."""
    return pointwise(mul, cast(pointwise(mul, x, _inverse_rms(x, axes, epsilon)), held_as(gain.dtype)), gain)


def instance_norm(x: Tensor, gain: Tensor, bias: Tensor, epsilon: float) -> Tensor:
    return layer_norm(x, range(2, x.rank), _per_channel(gain, x), _per_channel(bias, x), epsilon)[0]


def group_norm(x: Tensor, groups: int, gain: Tensor, bias: Tensor, epsilon: float) -> Tensor:
    """`gain` and `bias` have an element for each channel, or one for each group."""
    batch, channels, *sizes = x.shape
    grouped = reshape(x, (batch, groups, channels // groups, *sizes))
    gain, bias = (reshape(vector, (groups, vector.size // groups, *[1] * len(sizes))) for vector in (gain, bias))
    return reshape(layer_norm(grouped, range(2, grouped.rank), gain, bias, epsilon)[0], x.shape)


def batch_norm(x: Tensor, gain: Tensor, bias: Tensor, mean: Tensor, variance: Tensor, epsilon: float) -> Tensor:
    """For inference. Statistics that are constants become one scale and one shift."""
    vectors = gain, bias, mean, variance
    known = [vector.data.astype(np.float64) for vector in vectors if vector.data is not None]
    if len(known) < len(vectors):
        return pointwise(
            lambda value, gain, bias, mean, variance: (value - mean) * rsqrt(variance + epsilon) * gain + bias,
            x,
            *(_per_channel(vector, x) for vector in vectors),
        )
    gains, biases, means, variances = known
    scale = gains / np.sqrt(variances + epsilon)
    return _affine(x, *(_per_channel(constant(v, held_as(x.dtype)), x) for v in (scale, biases - means * scale)))


def log_sum_exp(x: Tensor, axes: Collection[int], keep_axes: bool) -> Tensor:
    """An infinite largest element is not taken out, since that would give NaN."""
    wide = x if x.dtype.is_float else cast(x, DType.f64)
    top = pointwise(lambda value: where(abs(value) < inf, value, 0), reduce(wide, LARGEST, axes))
    rest = reduce(pointwise(lambda value, top: exp(value - top), wide, top), LOG_OF_SUM, axes, keep_axes)
    return pointwise(add, rest, reshape(top, rest.shape), dtype=x.dtype)


def local_response_norm(x: Tensor, size: int, alpha: float, beta: float, bias: float) -> Tensor:
    """Divides by a power of the energy of `size` neighbouring channels."""

    def energy(i: list[Index]) -> Scalar:
        return reduction(SUM, [size], lambda r: x.at(replaced(i, 1, i[1] + r[0] - (size - 1) // 2), 0, [1]) ** 2)

    energies = define(x.dtype, x.shape, energy, inherited_order([x], x.shape))
    return pointwise(lambda value, total: value * (bias + alpha / size * total) ** -beta, x, energies)


def _inverse_rms(x: Tensor, axes: Collection[int], epsilon: float) -> Tensor:
    return reduce(x, Statistic(SUM, lambda value: value**2, lambda total, count: rsqrt(total / count + epsilon)), axes)


def _affine(x: Tensor, scale: Tensor, shift: Tensor) -> Tensor:
    return pointwise(lambda value, scale, shift: value * scale + shift, x, scale, shift)


def _per_channel(vector: Tensor, like: Tensor) -> Tensor:
    """The vector, shaped so that it broadcasts along the second axis of `like`."""
    if varies(*vector.shape, *like.shape[1:2]):
        agreed(vector.size, like.shape[1], "the channels of its input and of its statistics")
    if vector.shape != (like.shape[1:2] or (1,)):
        raise ValueError(f"a tensor of shape {vector.shape} is not one for each channel of {like.shape}")
    return define(vector.dtype, vector.shape + (1,) * (like.rank - 2), lambda i: vector.at(i[:1]))
