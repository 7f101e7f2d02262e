"""Convolutions and pooling. Their results have the channels last, and so does whatever is made of those."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import reduce
from math import inf

import numpy as np

from compiler.ir.dtypes import DType
from compiler.ir.expr import Index
from compiler.onnx.layouts import channels_last, image, linear
from compiler.onnx.node import Node, Unsupported, translates
from compiler.onnx.operators.reductions import norm_formulas
from compiler.onnx.operators.views import quotient, remainder, reshaped, transposed
from compiler.onnx.terms import Kind, Tensor, Term, constant, define, fold, formula, literal

Element = Callable[[Index, Index, list[Index], list[Index]], Term]  # from batch, channel, position and tap


@dataclass(frozen=True)
class _Slide:
    """A window's way along one axis."""

    size: int
    taps: int
    stride: int
    dilation: int
    before: int
    after: int
    count: int

    def place(self, position: Index, tap: Index) -> Index:
        return position * self.stride + tap * self.dilation - self.before

    @property
    def overhangs(self) -> bool:
        return self.before > 0 or (self.count - 1) * self.stride + (self.taps - 1) * self.dilation >= self.size


def _geometry(node: Node, taps: Sequence[int]) -> list[tuple[int, ...]]:
    """For each axis: its size, the taps, the stride, the dilation and the padding at both ends."""
    node.require("auto_pad", "NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER")
    rank = len(taps)
    strides, dilations = (node.attributes.get(name) or [1] * rank for name in ("strides", "dilations"))
    pads = node.attributes.get("pads") or [0] * 2 * rank
    return list(zip(node[0].shape[2:], taps, strides, dilations, pads[:rank], pads[rank:], strict=True))


def _slides(node: Node, taps: Sequence[int]) -> list[_Slide]:
    slides, mode = [], node.attributes["auto_pad"]
    for size, width, stride, dilation, before, after in _geometry(node, taps):
        reach = (width - 1) * dilation + 1
        if mode.startswith("SAME"):
            total = max((-(-size // stride) - 1) * stride + reach - size, 0)
            before = (total + (mode == "SAME_LOWER")) // 2
            after = total - before
        room = size + before + after - reach
        count = int(room / stride) + 1  # towards zero, so one window may overhang an axis that is a little too short
        if node.attributes.get("ceil_mode") and not mode.startswith("SAME"):
            count = -(-room // stride) + 1
            count -= (count - 1) * stride >= size + before  # no window starts in the padding at the end
        if count < 1:
            raise ValueError(f"a window of {reach} does not fit an axis of {size}")
        slides.append(_Slide(size, width, stride, dilation, before, after, count))
    return slides


def _reader(x: Tensor, slides: list[_Slide], fill: float) -> Element:
    padded = [axis for axis, slide in enumerate(slides, 2) if slide.overhangs]
    return lambda n, c, at, taps: x.at([n, c, *map(_Slide.place, slides, at, taps)], literal(fill, x.dtype), padded)


def _convolved(
    node: Node, weights: Tensor, sizes: Sequence[int], read: Element, counts: Element | None = None
) -> Tensor:
    """`weights` has the taps, a group's channels, the groups and a group's filters. `counts` says which terms do."""
    *taps, channels, groups, filters = weights.shape
    (batch, total), bias, weights = node[0].shape[:2], node.optional(2), linear(weights)
    if channels * groups != total or (bias and bias.shape != (groups * filters,)):
        raise ValueError(f"its weights or its bias do not fit {total} channels in {groups} groups")

    def element(i: list[Index]) -> Term:
        n, group, k, *at = i

        def term(r: list[Index]) -> Term:
            place = n, group * channels + r[-1], at, r[:-1]
            product = formula("{0} * {1}", read(*place), weights.at([*r, group, k]))
            return formula("{0} if {1} else 0", product, counts(*place)) if counts else product

        summed = fold("sum", [*taps, channels], term)
        return formula("{0} + {1}", summed, bias.at([group * filters + k])) if bias else summed

    order = (0, *range(3, 3 + len(sizes)), 1, 2)
    grouped = define(Kind.product, node[0].dtype, (batch, groups, filters, *sizes), element, order)
    return reshaped(grouped, (batch, groups * filters, *sizes))


@translates("Conv")
def _convolution(node: Node) -> Tensor:
    (filters, channels, *taps), groups = node[1].shape, node.attributes["group"]
    slides, split = _slides(node, taps), reshaped(node[1], (groups, filters // groups, channels, *taps))
    weights = transposed(split, (*range(3, split.rank), 2, 0, 1))
    return _convolved(node, weights, [slide.count for slide in slides], _reader(image(node[0]), slides, 0))


@translates("ConvTranspose")
def _transposed_convolution(node: Node) -> Tensor:
    (channels, filters, *taps), groups, x = node[1].shape, node.attributes["group"], image(node[0])
    extras, mode = node.attributes.get("output_padding") or [0] * len(taps), node.attributes["auto_pad"]
    wanted = (node.attributes.get("output_shape") or [None] * len(taps))[-len(taps) :]
    slides = []
    for (size, width, stride, dilation, before, after), extra, count in zip(
        _geometry(node, taps), extras, wanted, strict=True
    ):
        whole = (size - 1) * stride + (width - 1) * dilation + 1 + extra
        if count := count or (min(size * stride, whole) if mode.startswith("SAME") else None):
            before = max(whole - count + (mode != "SAME_UPPER"), 0) // 2
        slides.append(_Slide(size, width, stride, dilation, before, after, count or whole - before - after))

    def spread(at: list[Index], r: list[Index]) -> list[tuple[Index, int]]:
        return [(i + s.before - tap * s.dilation, s.stride) for s, i, tap in zip(slides, at, r, strict=True)]

    def read(n: Index, c: Index, at: list[Index], r: list[Index]) -> Term:
        return x.at([n, c, *(quotient(*pair) for pair in spread(at, r))], literal(0, x.dtype), range(2, x.rank))

    # A tap that falls outside the input adds nothing. Reading a zero there does the same only for a finite weight.
    is_finite = node[1].data is not None and np.isfinite(node[1].data).all()

    def counts(_: Index, __: Index, at: list[Index], r: list[Index]) -> Term:
        tests = [formula("{0} == 0", remainder(*pair)) for pair in spread(at, r) if pair[1] > 1]
        if not is_finite:
            tests += (
                formula("0 <= {0} < {1}", i, s.size * s.stride) for (i, _), s in zip(spread(at, r), slides, strict=True)
            )
        return reduce(lambda a, b: formula("{0} and {1}", a, b), tests)

    split = reshaped(node[1], (groups, channels // groups, filters, *taps))
    weights = transposed(split, (*range(3, split.rank), 1, 0, 2))
    skips_taps = not is_finite or any(s.stride > 1 for s in slides)
    return _convolved(node, weights, [slide.count for slide in slides], read, counts if skips_taps else None)


@translates("MaxPool", "AveragePool", "LpPool")
def _pool(node: Node) -> Tensor:
    if any(node.wanted[1:]):
        raise Unsupported("its indices are asked for")
    x, taps, is_maximum = image(node[0]), node.attributes["kernel_shape"], node.op == "MaxPool"
    slides = _slides(node, taps)
    read = _reader(x, slides, 0 if not is_maximum else -inf if x.dtype.is_float else x.dtype.limits[0])

    def element(i: list[Index]) -> Term:
        if node.op == "LpPool":
            term, result = norm_formulas(node.attributes["p"])
            return formula(result, fold("sum", taps, lambda r: formula(term, read(i[0], i[1], i[2:], r))))
        total = fold("max" if is_maximum else "sum", taps, lambda r: read(i[0], i[1], i[2:], r))
        return total if is_maximum else formula("{0} / {1}", total, _window_sizes(node, slides).at(i))

    shape = (*x.shape[:2], *(slide.count for slide in slides))
    return define(Kind.product, x.dtype, shape, element, channels_last(x.rank))


def _window_sizes(node: Node, slides: list[_Slide]) -> Tensor:
    def along(s: _Slide) -> np.ndarray:
        places = np.add.outer(np.arange(s.count) * s.stride, np.arange(s.taps) * s.dilation) - s.before
        low, high = (-s.before, s.size + s.after) if node.attributes.get("count_include_pad") else (0, s.size)
        if node.attributes.get("count_include_pad") and not node.attributes.get("ceil_mode") and node.opset < 19:
            high = places.max() + 1  # a window that overhangs a short axis counts whole, as in ONNX Runtime
        return np.asarray(((low <= places) & (places < high)).sum(axis=1))

    sizes = reduce(np.multiply.outer, map(along, slides))
    return constant(sizes if np.ptp(sizes) else sizes.flat[0], DType.f32)
