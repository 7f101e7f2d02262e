"""Convolutions and pools, over tensors of shape (batch, channels, …). Their results lie with the channels innermost."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import reduce
from math import prod
from operator import and_, mul
from typing import Literal, TypedDict, Unpack

import numpy as np

from compiler.graph.layouts import channels_last, product_operand, window_operand
from compiler.graph.limits import require_table
from compiler.graph.operators.extents import agreed, require_at_least, rounded_up
from compiler.graph.operators.reductions import TOTAL, Statistic
from compiler.graph.operators.views import quotient, remainder, reshape, transpose
from compiler.graph.tensors import Tensor, constant, define, given
from compiler.ir.dtypes import DType
from compiler.ir.expr import Index, flattened
from compiler.ir.reducers import MAX, MIN, SUM
from compiler.ir.sizes import capacity, larger, smaller, varies
from compiler.network import Array
from compiler.scalars import Scalar, identity, maximum, minimum, reduction, where

Term = Callable[[Index, Index, list[Index], list[Index]], Scalar]  # from the batch, channel, position and tap


class Window(TypedDict, total=False):
    """How a window slides along each spatial axis. Strides and dilations default to 1, and padding to none.

    `padding` has a pair for each axis, before and after. The two words pad so that each stride gives one output, with
    an odd pixel at the upper or the lower end. With `ceil_mode`, a last window may hang over the end.
    """

    strides: Sequence[int]
    dilations: Sequence[int]
    padding: Sequence[tuple[int, int]] | Literal["same_upper", "same_lower"]
    ceil_mode: bool


@dataclass
class _Slide:
    """A window along one axis. It has `taps` elements, and stops at `count` positions."""

    size: int
    taps: int
    stride: int
    dilation: int
    before: int
    after: int
    count: int = 0

    @property
    def reach(self) -> int:
        return (self.taps - 1) * self.dilation + 1

    @property
    def overhangs(self) -> bool:
        return capacity(self.before) > 0 or capacity((self.count - 1) * self.stride + self.reach - self.size) > 0

    def place(self, position: Index, tap: Index) -> Index:
        return position * self.stride + tap * self.dilation - self.before


def conv(
    x: Tensor,
    w: Tensor,
    bias: Tensor | None = None,
    groups: int = 1,
    dtype: DType | None = None,
    fill: float = 0,
    **window: Unpack[Window],
) -> Tensor:
    """`w` has the shape (filters, channels of a group, taps…). The padding holds `fill`."""
    filters, channels, *taps = w.shape
    slides, split = _slides(x, taps, window), reshape(w, (groups, filters // groups, channels, *taps))
    weights = transpose(split, (*range(3, split.rank), 2, 0, 1))
    return _convolved(x, weights, bias, slides, _reader(window_operand(x), slides, fill), dtype=dtype)


def conv_transpose(
    x: Tensor,
    w: Tensor,
    bias: Tensor | None = None,
    groups: int = 1,
    output_padding: Sequence[int] = (),
    output_sizes: Sequence[int] = (),
    **window: Unpack[Window],
) -> Tensor:
    """`w` has the shape (channels, filters of a group, taps…). If `output_sizes` are given, they decide the padding."""
    (channels, filters, *taps), x, padding = w.shape, window_operand(x), window.get("padding")
    slides, zeros = list(_geometry(x, taps, window)), [0] * len(taps)
    for s, extra, wanted in zip(slides, output_padding or zeros, output_sizes or zeros, strict=True):
        whole = (s.size - 1) * s.stride + s.reach + extra
        if wanted := wanted or (smaller(s.size * s.stride, whole) if isinstance(padding, str) else 0):
            s.before = larger(whole - wanted + (padding != "same_upper"), 0) // 2
        s.count = wanted or whole - s.before - s.after
        require_at_least(s.count, 0, "it crops more than there is")

    def spread(at: list[Index], r: list[Index]) -> list[tuple[Index, _Slide]]:
        """Where each tap falls in the input, if that were spread out by the stride."""
        return [(i + s.before - tap * s.dilation, s) for s, i, tap in zip(slides, at, r, strict=True)]

    def read(n: Index, c: Index, at: list[Index], r: list[Index]) -> Scalar:
        return x.at([n, c, *(quotient(i, s.stride) for i, s in spread(at, r))], 0, range(2, x.rank))

    # A tap that falls outside the input adds nothing. Reading a zero there does the same only for a finite weight.
    is_finite = w.data is not None and np.isfinite(w.data).all()

    def counts(_: Index, __: Index, at: list[Index], r: list[Index]) -> Scalar:
        tests = [Scalar(remainder(i, s.stride)).equals(0) for i, s in spread(at, r) if s.stride > 1]
        if not is_finite:
            tests += ((Scalar(i) >= 0) & (Scalar(i) < s.size * s.stride) for i, s in spread(at, r))
        return reduce(and_, tests)

    split = reshape(w, (groups, channels // groups, filters, *taps))
    weights = transpose(split, (*range(3, split.rank), 1, 0, 2))
    skips_taps = not is_finite or any(s.stride > 1 for s in slides)
    return _convolved(x, weights, bias, slides, read, counts if skips_taps else None)


def overlap_add(columns: Tensor, sizes: Sequence[int], taps: Sequence[int], **window: Unpack[Window]) -> Tensor:
    """Adds windows back into an image, as PyTorch's `fold` does. `columns` is (batch, channels × taps, windows)."""
    shape = (columns.shape[0], columns.shape[1] // prod(taps), *sizes)
    slides = _slides(given(columns.dtype, shape), taps, window)
    split = reshape(columns, (*shape[:2], *taps, *(s.count for s in slides)))

    def element(i: list[Index]) -> Scalar:
        def term(r: list[Index]) -> Scalar:
            starts = [(k + s.before - tap * s.dilation, s) for s, k, tap in zip(slides, i[2:], r, strict=True)]
            value = split.at(
                [*i[:2], *r, *(quotient(k, s.stride) for k, s in starts)], 0, range(len(shape), split.rank)
            )
            return where(reduce(and_, (Scalar(remainder(k, s.stride)).equals(0) for k, s in starts)), value, 0)

        return reduction(SUM, taps, term)

    return define(columns.dtype, shape, element)


def pool(x: Tensor, statistic: Statistic, taps: Sequence[int], **window: Unpack[Window]) -> Tensor:
    """A statistic of each window, such as `LARGEST` or a `p_norm`. Padding has no effect on it."""
    return _pooled(x, _slides(x, taps, window), statistic)


def positions_of_largest(x: Tensor, largest: Tensor, taps: Sequence[int], **window: Unpack[Window]) -> Tensor:
    """Where in its image each window's first largest element lies, counted in row-major order."""
    slides, x = _slides(x, taps, window), window_operand(x)
    read, beyond = _reader(x, slides, identity(MAX, x.dtype)), DType.i32.limits[1]
    require_table(capacity(prod(x.shape[2:])), beyond)

    def element(i: list[Index]) -> Scalar:
        def term(r: list[Index]) -> Scalar:
            value, places = read(i[0], i[1], i[2:], r), [*map(_Slide.place, slides, i[2:], r)]
            inside = [
                (Scalar(k) >= 0) & (Scalar(k) < s.size) for k, s in zip(places, slides, strict=True) if s.overhangs
            ]
            is_chosen = reduce(and_, [*inside, value.equals(largest.at(i)) | value.differs_from(value)])
            return where(is_chosen, Scalar(flattened(places, x.shape[2:])).cast(DType.i32), beyond)

        return reduction(MIN, taps, term)

    return define(DType.i64, largest.shape, element, channels_last(x.rank))


def picked(x: Tensor, positions: Tensor, taps: Sequence[int], **window: Unpack[Window]) -> Tensor:
    """The element of each window at `positions_of_largest`. Its gradient looks only at the windows around a pixel."""
    slides = _slides(x, taps, window)
    read = _reader(x, slides, 0)

    def element(i: list[Index]) -> Scalar:
        def term(r: list[Index]) -> Scalar:
            own = Scalar(flattened([*map(_Slide.place, slides, i[2:], r)], x.shape[2:])).cast(DType.i32)
            return where(positions.at(i).cast(DType.i32).equals(own), read(i[0], i[1], i[2:], r), 0)

        return reduction(SUM, taps, term)

    return define(x.dtype, positions.shape, element, channels_last(x.rank))


def average_pool(
    x: Tensor, taps: Sequence[int], divisor: Literal["input", "padded", "window"] = "input", **window: Unpack[Window]
) -> Tensor:
    """Divides by the number of a window's taps that lie in the input, or in the padded input, or by all of them."""
    slides = _slides(x, taps, window)
    if varies(*(s.size for s in slides)):
        return _pooled(x, slides, TOTAL, _taps_inside(slides, divisor))

    def counted(s: _Slide) -> Array:
        require_table(s.count)
        starts = np.arange(s.count) * s.stride - s.before
        ends = (0, s.size) if divisor == "input" else (-s.before, s.size + s.after)
        first, last = (np.clip(-((starts - end) // s.dilation), 0, s.taps) for end in ends)
        return np.full(s.count, s.taps) if divisor == "window" else np.asarray(last - first)

    counts = [counted(slide) for slide in slides]
    if any(map(np.ptp, counts)):
        require_table(prod(map(len, counts)))
        return _pooled(x, slides, TOTAL, constant(reduce(np.multiply.outer, counts), DType.f32))
    return _pooled(x, slides, TOTAL, constant(prod(int(along[0]) for along in counts), DType.f32))


def _taps_inside(slides: list[_Slide], divisor: str) -> Tensor:
    """An average pool's divisors as a formula, for axes that vary."""

    def counted(s: _Slide, position: Index) -> Scalar:
        ends = (0, s.size) if divisor == "input" else (-s.before, s.size + s.after)
        first, last = (
            minimum(maximum(-(Scalar(s.place(position, Index()) - end) // s.dilation), 0), s.taps) for end in ends
        )
        return last - first

    if divisor == "window" or not any(s.overhangs for s in slides):
        return constant(prod(s.taps for s in slides), DType.f32)
    return define(DType.f32, [s.count for s in slides], lambda i: reduce(mul, map(counted, slides, i)))


def _geometry(x: Tensor, taps: Sequence[int], window: Window) -> Iterator[_Slide]:
    ones, padding = [1] * len(taps), window.get("padding")
    pairs = padding if padding and not isinstance(padding, str) else [(0, 0)] * len(taps)
    steps = window.get("strides") or ones, window.get("dilations") or ones
    for size, width, stride, dilation, (before, after) in zip(x.shape[2:], taps, *steps, pairs, strict=True):
        yield _Slide(size, width, stride, dilation, before, after)


def _slides(x: Tensor, taps: Sequence[int], window: Window) -> list[_Slide]:
    slides, padding = list(_geometry(x, taps, window)), window.get("padding")
    for s in slides:
        if isinstance(padding, str):
            total = larger((rounded_up(s.size, s.stride) - 1) * s.stride + s.reach - s.size, 0)
            s.before = (total + (padding == "same_lower")) // 2
            s.after = total - s.before
        room = s.size + s.before + s.after - s.reach
        fault = f"a window of {s.reach} does not fit an axis of {s.size}"
        require_at_least(room + s.stride, 1, fault)  # one window may overhang an axis that is a little short
        s.count = larger(room, 0) // s.stride + 1
        if window.get("ceil_mode") and not isinstance(padding, str):
            last = rounded_up(room, s.stride)
            s.count = larger(
                last, smaller(last + 1, rounded_up(s.size + s.before, s.stride))
            )  # none starts in the padding
            require_at_least(s.count, 1, fault)
    return slides


def _reader(x: Tensor, slides: list[_Slide], fill: float) -> Term:
    padded = [axis for axis, slide in enumerate(slides, 2) if slide.overhangs]
    return lambda n, c, at, taps: x.at([n, c, *map(_Slide.place, slides, at, taps)], fill, padded)


def _convolved(
    x: Tensor,
    weights: Tensor,
    bias: Tensor | None,
    slides: list[_Slide],
    read: Term,
    counts: Term | None = None,
    dtype: DType | None = None,
) -> Tensor:
    """`weights` has the shape (taps…, channels of a group, groups, filters of a group). `counts` may rule out terms."""
    *taps, channels, groups, filters = weights.shape
    (batch, total), sizes, weights = x.shape[:2], [slide.count for slide in slides], product_operand(weights)
    if varies(total, channels):
        total = agreed(channels * groups, total, "the channels of its weights and of its input")
    if channels * groups != total or (bias and bias.shape != (groups * filters,)):
        raise ValueError(f"its weights or its bias do not fit {total} channels in {groups} groups")

    def element(i: list[Index]) -> Scalar:
        n, group, k, *at = i

        def term(r: list[Index]) -> Scalar:
            place = n, group * channels + r[-1], at, r[:-1]
            product = read(*place) * weights.at([*r, group, k])
            return where(counts(*place), product, 0) if counts else product

        summed = reduction(SUM, [*taps, channels], term)
        return summed + bias.at([group * filters + k]) if bias else summed

    grouped = define(dtype or x.dtype, (batch, groups, filters, *sizes), element, (0, *range(3, 3 + len(sizes)), 1, 2))
    return reshape(grouped, (batch, groups * filters, *sizes))


def _pooled(x: Tensor, slides: list[_Slide], statistic: Statistic, divisors: Tensor | None = None) -> Tensor:
    read = _reader(window_operand(x), slides, identity(statistic.reducer, x.dtype))

    def element(i: list[Index]) -> Scalar:
        value = statistic.of([slide.taps for slide in slides], lambda r: read(i[0], i[1], i[2:], r))
        return value / divisors.at(i) if divisors else value

    return define(x.dtype, (*x.shape[:2], *(slide.count for slide in slides)), element, channels_last(x.rank))
