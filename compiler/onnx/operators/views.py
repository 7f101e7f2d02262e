"""Operators that move data by rule, without looking at it."""

from collections.abc import Sequence
from itertools import accumulate
from math import prod

import numpy as np

from compiler.ir.dtypes import DType
from compiler.ir.expr import Index, Quotient, Remainder
from compiler.onnx.layouts import flattened, inherited_order, innermost, is_row_major
from compiler.onnx.node import Node, normalised, translates
from compiler.onnx.terms import Kind, Tensor, Term, constant, define, formula, literal

_JOINED_AT_ONCE = 16


def reshaped(x: Tensor, shape: Sequence[int]) -> Tensor:
    if prod(shape) != x.size:
        raise ValueError(f"a tensor of shape {x.shape} cannot take the shape {tuple(shape)}")
    if x.data is not None:
        return constant(x.data.reshape(shape), x.dtype)

    def element(i: list[Index]) -> Term:
        flat = flattened(i, shape)
        return x.at([remainder(quotient(flat, prod(x.shape[n + 1 :])), extent) for n, extent in enumerate(x.shape)])

    return x if tuple(shape) == x.shape else define(Kind.view, x.dtype, shape, element)


def transposed(x: Tensor, axes: Sequence[int]) -> Tensor:
    if x.data is not None:
        return constant(x.data.transpose(axes), x.dtype)
    is_free = x.kind not in (Kind.given, Kind.view, Kind.extern)
    if is_free and is_row_major(x.order, x.shape) and innermost(x) == axes[-1]:
        x.order = tuple(axes)  # whole rows move, so their maker can as well write them where they are wanted
    return define(Kind.view, x.dtype, [x.shape[a] for a in axes], lambda i: x.at([i[n] for n in np.argsort(axes)]))


def sliced(x: Tensor, ranges: dict[int, range]) -> Tensor:
    steps = [ranges.get(axis, range(extent)) for axis, extent in enumerate(x.shape)]
    shape = [len(step) for step in steps]
    return define(
        Kind.view, x.dtype, shape, lambda i: x.at([n * s.step + s.start for n, s in zip(i, steps, strict=True)])
    )


def quotient(index: Index, divisor: int) -> Index:
    return Index.of(Quotient(index, divisor))


def remainder(index: Index, divisor: int) -> Index:
    return Index.of(Remainder(index, divisor))


def replaced(indices: Sequence[Term], axis: int, *values: Term) -> list[Term]:
    return [*indices[:axis], *values, *indices[axis + 1 :]]


@translates("Reshape", "Flatten", "Squeeze", "Unsqueeze")
def _reshape(node: Node) -> Tensor:
    return reshaped(node[0], node.shape)


@translates("Transpose")
def _transpose(node: Node) -> Tensor:
    return transposed(node[0], node.attributes.get("perm") or range(node[0].rank)[::-1]) if node[0].rank else node[0]


@translates("Expand")
def _expand(node: Node) -> Tensor:
    return define(Kind.view, node[0].dtype, node.shape, node[0].at)


@translates("Tile")
def _tile(node: Node) -> Tensor:
    x = node[0]
    return define(Kind.view, x.dtype, node.shape, lambda i: x.at([*map(remainder, i, x.shape)]))


@translates("Slice")
def _slice(node: Node) -> Tensor:
    x, starts, ends = node[0], node.integers(1, "starts") or [], node.integers(2, "ends") or []
    axes, steps = (
        normalised(node.integers(3, "axes") or range(len(starts)), x.rank),
        node.integers(4) or [1] * len(starts),
    )
    ranges = {}
    for axis, start, end, step in zip(axes, starts, ends, steps, strict=True):
        # Going backwards ONNX clamps a start that is before the first element, where Python would give nothing.
        ranges[axis] = range(x.shape[axis])[max(start, -x.shape[axis]) : end : step]
    return sliced(x, ranges)


@translates("Split")
def _split(node: Node) -> list[Tensor]:
    x, axis, parts = node[0], node.axis(), len(node.wanted)
    sizes = node.integers(1, "split") or [-(-x.shape[axis] // parts)] * parts
    starts = accumulate(sizes, initial=0)
    return [
        sliced(x, {axis: range(x.shape[axis])[start : start + size]})
        for size, start in zip(sizes, starts, strict=False)
    ]


@translates("Concat")
def _concatenate(node: Node) -> Tensor:
    axis = node.axis()
    parts = [tensor for tensor in node.inputs if tensor and tensor.shape[axis]] or [node[0]]
    while len(parts) > 1:
        parts = [_joined(parts[n : n + _JOINED_AT_ONCE], axis) for n in range(0, len(parts), _JOINED_AT_ONCE)]
    return parts[0]


def _joined(parts: list[Tensor], axis: int) -> Tensor:
    *starts, total = accumulate((part.shape[axis] for part in parts), initial=0)

    def element(i: list[Index]) -> Term:
        *earlier, chosen = (
            part.at(replaced(i, axis, i[axis] - start)) for part, start in zip(parts, starts, strict=True)
        )
        for term, end in reversed(list(zip(earlier, starts[1:], strict=True))):
            chosen = formula("{0} if {1} < {2} else {3}", term, i[axis], end, chosen)
        return chosen

    first = parts[0]
    shape = (*first.shape[:axis], total, *first.shape[axis + 1 :])
    return define(Kind.pointwise, first.dtype, shape, element, inherited_order(parts, first.shape))


@translates("Pad")
def _pad(node: Node) -> Tensor:
    node.require("mode", "constant", "reflect", "edge", "wrap")
    x, mode, pads = node[0], node.attributes["mode"], node.integers(1, "pads") or []
    before = dict(zip(normalised(node.integers(3) or range(x.rank), x.rank), pads, strict=False))
    if not any(pads):
        return x
    if mode == "constant":
        value = node.known(2)
        padded = [n for n in range(x.rank) if before.get(n) or node.shape[n] != x.shape[n]]
        fill = literal(value.item() if value is not None and value.size else node.attributes.get("value", 0), x.dtype)
        return define(
            Kind.view,
            x.dtype,
            node.shape,
            lambda i: x.at([k - before.get(n, 0) for n, k in enumerate(i)], fill, padded),
        )
    tables = {}
    for axis, low in before.items():
        high = node.shape[axis] - x.shape[axis] - low
        if low or high:
            kept = np.arange(max(-low, 0), x.shape[axis] - max(-high, 0))
            tables[axis] = constant(np.pad(kept, (max(low, 0), max(high, 0)), mode), DType.i64)
    return looked_up(x, tables)


def looked_up(x: Tensor, tables: dict[int, Tensor]) -> Tensor:
    """Along some axes, each position takes the one that a table names."""
    shape = [tables[axis].size if axis in tables else extent for axis, extent in enumerate(x.shape)]

    def element(i: list[Index]) -> Term:
        return x.at([tables[axis].at([k]) if axis in tables else k for axis, k in enumerate(i)])

    return define(Kind.pointwise, x.dtype, shape, element, inherited_order([x], x.shape))


@translates("Trilu")
def _triangle(node: Node) -> Tensor:
    x, offset = node[0], node.optional(1) or constant(0, DType.i64)
    template = f"{{0}} if {{1}} {'>=' if node.attributes['upper'] else '<='} {{2}} else {{3}}"
    zero = literal(0, x.dtype)
    return define(
        Kind.pointwise, x.dtype, x.shape, lambda i: formula(template, x.at(i), i[-1] - i[-2], offset.at(i), zero)
    )


@translates("DepthToSpace")
def _depth_to_space(node: Node) -> Tensor:
    (batch, channels, height, width), size = node[0].shape, node.attributes["blocksize"]
    if node.attributes.get("mode", "DCR") == "DCR":
        split, axes = (size, size, channels // size**2), (0, 3, 4, 1, 5, 2)
    else:
        split, axes = (channels // size**2, size, size), (0, 1, 4, 2, 5, 3)
    return reshaped(transposed(reshaped(node[0], (batch, *split, height, width)), axes), node.shape)
