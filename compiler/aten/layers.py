"""Products, convolutions, pools, normalisations and attention, with the gradients that ATen has operators for."""

from collections.abc import Callable, Sequence
from math import inf
from operator import add, mul
from typing import Any, Literal

from compiler.aten.movement import before_reshaping, reshaped
from compiler.aten.table import Result, Unsupported, translates
from compiler.graph import Tensor
from compiler.graph.layouts import channels_last, stored, window_operand
from compiler.graph.operators import normalisations, products, windows
from compiler.graph.operators.adjoints import adjoint
from compiler.graph.operators.elementwise import pointwise
from compiler.graph.operators.reductions import LARGEST, MEAN, TOTAL, Statistic, reduce
from compiler.graph.operators.views import expand, reshape, transpose
from compiler.graph.tensors import define
from compiler.ir.dtypes import DType
from compiler.ir.reducers import MAX, SUM
from compiler.scalars import Scalar, exp, log, maximum, where

Numbers = Sequence[int]

_LOWEST = {DType.f32: -3.4028234663852886e38, DType.f64: -1.7976931348623157e308}

# Products


def _unflattened(x: Tensor, kept: int) -> Tensor:
    """`x` as it was before PyTorch merged its leading axes, if it did. The last `kept` axes are the same."""
    original = before_reshaping(x)
    return original if original.rank > x.rank and original.shape[-kept:] == x.shape[-kept:] else x


@translates("addmm")
def _general_product(result: Result, addend: Tensor | None, a: Tensor, b: Tensor, beta: float, alpha: float) -> Tensor:
    rows = a if addend and addend.rank > 1 else _unflattened(a, 1)
    return reshaped(products.gemm(rows, b, addend, alpha, beta), result.shape)


translates("mm")(lambda result, a, b: _general_product(result, None, a, b, 0, 1))


@translates("bmm")
def _batched_product(result: Result, a: Tensor, b: Tensor) -> Tensor:
    left, right = _unflattened(a, 2), _unflattened(b, 2)
    batch = max(left.shape[:-2], right.shape[:-2], key=len)
    a, b = (reshaped(x, batch + x.shape[-2:]) for x in (a, b))
    return reshaped(products.matmul(a, b), result.shape)


# Convolutions and pools


def _each(values: Numbers, count: int) -> Numbers:
    """One number may stand for all axes."""
    return list(values) * count if len(values) == 1 else values


def _window(
    count: int, strides: Numbers, padding: Numbers, dilations: Numbers = (), ceil: bool = False
) -> windows.Window:
    pairs = [(width, width) for width in _each(padding, count)]
    return {"strides": _each(strides, count), "dilations": _each(dilations, count), "padding": pairs, "ceil_mode": ceil}


@translates("convolution")
def _convolution(
    _: Result | None,
    x: Tensor,
    w: Tensor,
    bias: Tensor | None,
    strides: Numbers,
    padding: Numbers,
    dilations: Numbers,
    is_transposed: bool,
    output_padding: Numbers,
    groups: int,
) -> Tensor:
    window = _window(x.rank - 2, strides, padding, dilations)
    if is_transposed:
        return windows.conv_transpose(x, w, bias, groups, _each(output_padding, x.rank - 2), **window)
    return windows.conv(x, w, bias, groups, **window)


@translates("convolution_backward")
def _convolution_gradients(
    _: Result, seed: Tensor, x: Tensor, w: Tensor, __: object, *settings: Any
) -> list[Tensor | None]:
    """The last setting says which gradients are wanted. Those that nothing reads cost nothing anyway."""
    seed, taps = window_operand(seed), range(2, x.rank)
    # Each product runs in vectors along the channels of its result, so its weights need those innermost too.
    for_input = stored(w, (*taps, 0, 1))
    of_input = adjoint(
        lambda v: _convolution(None, v, for_input, None, *settings[:-1]), x.shape, seed, channels_last(x.rank)
    )
    of_weights = adjoint(lambda v: _convolution(None, x, v, None, *settings[:-1]), w.shape, seed, (*taps, 1, 0))
    return [of_input, of_weights, reduce(seed, TOTAL, [0, *taps], keep_axes=False)]


def _batched(operator: Callable[..., Tensor], count: int, *tensors: Tensor) -> Tensor:
    """A pool over `count` axes also takes a tensor with no batch axis."""
    if tensors[0].rank > count + 1:
        return operator(*tensors)
    result = operator(*(reshape(x, (1, *x.shape)) for x in tensors))
    return reshape(result, result.shape[1:])


def _pool_adjoint(pool: Callable[..., Tensor], count: int, seed: Tensor, x: Tensor, *others: Tensor) -> Tensor:
    def batched(seed: Tensor, x: Tensor, *others: Tensor) -> Tensor:
        return adjoint(lambda v: pool(v, *others), x.shape, seed, channels_last(x.rank))

    return _batched(batched, count, seed, x, *others)


def _register_pools(count: int) -> None:
    def average(
        taps: Numbers, strides: Numbers, padding: Numbers, ceil: bool, counts_padding: bool, divisor: int | None
    ) -> Callable[[Tensor], Tensor]:
        window = _window(count, strides or taps, padding, ceil=ceil)
        counted: Literal["padded", "input"] = "padded" if counts_padding else "input"
        if divisor:
            return lambda x: windows.pool(
                x, Statistic(SUM, finish=lambda total, _: total / divisor), _each(taps, count), **window
            )
        return lambda x: windows.average_pool(x, _each(taps, count), counted, **window)

    def adaptive(sizes: Numbers) -> Callable[[Tensor], Tensor]:
        def pool(x: Tensor) -> Tensor:
            if all(size == 1 for size in sizes):
                return reduce(x, MEAN, range(2, x.rank))
            if any(extent % size for extent, size in zip(x.shape[2:], sizes, strict=True)):
                raise Unsupported("its windows differ in size")
            taps = [extent // size for extent, size in zip(x.shape[2:], sizes, strict=True)]
            return windows.average_pool(x, taps, strides=taps)

        return pool

    @translates(f"max_pool{count}d_with_indices")
    def maximum_pool(_: Result, x: Tensor, taps: Numbers, strides: Numbers, *rest: Any) -> list[Tensor]:
        window, taps = _window(count, strides or taps, *rest), _each(taps, count)
        x = window_operand(x) if x.rank > count + 1 else x
        largest = _batched(lambda v: windows.pool(v, LARGEST, taps, **window), count, x)
        return [
            largest,
            _batched(lambda v, top: windows.positions_of_largest(v, top, taps, **window), count, x, largest),
        ]

    @translates(f"max_pool{count}d_with_indices_backward")
    def maximum_gradient(_: Result, seed: Tensor, x: Tensor, taps: Numbers, strides: Numbers, *rest: Any) -> Tensor:
        window, taps = _window(count, strides or taps, *rest[:-1]), _each(taps, count)
        return _pool_adjoint(lambda v, at: windows.picked(v, at, taps, **window), count, seed, x, rest[-1])

    translates(f"avg_pool{count}d")(lambda _, x, *rest: _batched(average(*rest), count, x))
    translates(f"avg_pool{count}d_backward")(lambda _, seed, x, *rest: _pool_adjoint(average(*rest), count, seed, x))
    translates(f"_adaptive_avg_pool{count}d")(lambda result, x, _: _batched(adaptive(result.shape[-count:]), count, x))
    translates(f"_adaptive_avg_pool{count}d_backward")(
        lambda _, seed, x: _pool_adjoint(adaptive(seed.shape[-count:]), count, seed, x)
    )


_register_pools(2)
_register_pools(3)

# Normalisations


@translates("native_layer_norm")
def _layer_norm(
    _: Result, x: Tensor, shape: Numbers, gain: Tensor | None, bias: Tensor | None, epsilon: float
) -> Sequence[Tensor]:
    return normalisations.layer_norm(x, range(x.rank - len(shape), x.rank), gain, bias, epsilon)


@translates("native_group_norm")
def _group_norm(_: Result, x: Tensor, gain: Tensor | None, bias: Tensor | None, *settings: float) -> Sequence[Tensor]:
    (batch, channels, *sizes), groups = x.shape, int(settings[3])
    grouped = reshape(x, (batch, groups, channels // groups, *sizes))
    gain, bias = (each and reshape(each, (groups, channels // groups, *[1] * len(sizes))) for each in (gain, bias))
    y, *statistics = normalisations.layer_norm(grouped, range(2, grouped.rank), gain, bias, settings[4])
    return [reshape(y, x.shape), *(reshape(each, (batch, groups)) for each in statistics)]


# Attention


def _swapped(x: Tensor) -> Tensor:
    return transpose(x, (0, 1, 3, 2))


def _for_each_head(x: Tensor, heads: int) -> Tensor:
    """In grouped-query attention, neighbouring heads share their keys and values."""
    batch, shared, *rest = x.shape
    if shared == heads:
        return x
    repeated = expand(reshape(x, (batch, shared, 1, *rest)), (batch, shared, heads // shared, *rest))
    return reshape(repeated, (batch, heads, *rest))


def _scores(q: Tensor, k: Tensor, is_causal: bool, mask: Tensor | None, scale: float) -> Tensor:
    scaled = pointwise(mul, products.matmul(q, _swapped(_for_each_head(k, q.shape[1]))), scale)
    masked = pointwise(add, scaled, mask) if mask else scaled
    if not is_causal:
        return masked
    return define(masked.dtype, masked.shape, lambda i: where(Scalar(i[3] - i[2]) <= 0, masked.at(i), -inf))


@translates("_scaled_dot_product_flash_attention_for_cpu")
def _attention(
    _: Result, q: Tensor, k: Tensor, v: Tensor, __: float, is_causal: bool, mask: Tensor | None, scale: float | None
) -> list[Tensor]:
    """A row that is masked whole gives zeros. The second result is the logarithm of each row's total."""
    scores = _scores(q, k, is_causal, mask, int(q.shape[-1]) ** -0.5 if scale is None else scale)
    top = reduce(scores, Statistic(MAX, finish=lambda top, _: maximum(top, _LOWEST[scores.dtype])), [3])
    powers = pointwise(lambda score, top: exp(score - top), scores, top)
    # The largest power is 1, so a total is at least that unless its row is masked whole.
    share = reduce(powers, Statistic(SUM, finish=lambda total, _: 1 / maximum(total, 0.5)), [3])
    result = products.matmul(pointwise(mul, powers, share), _for_each_head(v, q.shape[1]))
    return [result, reshape(pointwise(lambda top, share: top - log(share), top, share), q.shape[:3])]


@translates("_scaled_dot_product_flash_attention_for_cpu_backward")
def _attention_gradients(
    _: Result,
    seed: Tensor,
    q: Tensor,
    k: Tensor,
    v: Tensor,
    result: Tensor,
    logarithms: Tensor,
    __: float,
    is_causal: bool,
    mask: Tensor | None,
    scale: float | None,
) -> list[Tensor]:
    factor, heads = int(q.shape[-1]) ** -0.5 if scale is None else scale, q.shape[1]
    scores, logarithms = _scores(q, k, is_causal, mask, factor), reshape(logarithms, (*q.shape[:3], 1))
    weights = pointwise(lambda score, logarithm: exp(score - logarithm), scores, logarithms)
    of_weights = products.matmul(seed, _swapped(_for_each_head(v, heads)))
    mean = reduce(pointwise(mul, seed, result), TOTAL, [3])
    of_scores = pointwise(lambda weight, own, mean: weight * (own - mean) * factor, weights, of_weights, mean)

    def shared(gradient: Tensor) -> Tensor:
        batch, count, *rest = k.shape[:2] + gradient.shape[2:]
        grouped = reshape(gradient, (batch, count, heads // count, *rest))
        return gradient if count == heads else reduce(grouped, TOTAL, [2], keep_axes=False)

    of_q = products.matmul(of_scores, _for_each_head(k, heads))
    return [of_q, shared(products.matmul(_swapped(of_scores), q)), shared(products.matmul(_swapped(weights), seed))]
