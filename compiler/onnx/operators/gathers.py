"""Operators that read at indices from a tensor."""

from collections.abc import Callable
from typing import Any

import numpy as np

from compiler.ir.dtypes import DType
from compiler.ir.expr import Index
from compiler.onnx.node import Node, normalised, translates
from compiler.onnx.operators.elementwise import pointwise
from compiler.onnx.operators.views import looked_up, replaced
from compiler.onnx.terms import Array, Kind, Tensor, Term, constant, define, formula

_ROUNDINGS: dict[str, Callable[[Any], Any]] = {
    "round_prefer_floor": lambda places: np.ceil(places - 0.5),
    "round_prefer_ceil": lambda places: np.floor(places + 0.5),
    "floor": np.floor,
    "ceil": np.ceil,
}


def _position(indices: Tensor, at: list[Index], extent: int) -> Term:
    """A negative index counts from the end."""
    if indices.data is not None and indices.size == 1:
        return Index.of(range(extent)[indices.data.item()])
    if indices.data is not None and (indices.data >= 0).all():
        return indices.at(at)
    return formula("{0} + {1} if {0} < 0 else {0}", indices.at(at), extent)


@translates("Gather")
def _gather(node: Node) -> Tensor:
    x, indices, axis = node[0], node[1], node.axis()
    end = axis + indices.rank
    kind = Kind.view if indices.data is not None and indices.size == 1 else Kind.pointwise
    return define(
        kind, x.dtype, node.shape, lambda i: x.at([*i[:axis], _position(indices, i[axis:end], x.shape[axis]), *i[end:]])
    )


@translates("GatherElements")
def _gather_elements(node: Node) -> Tensor:
    x, indices, axis = node[0], node[1], node.axis()
    return define(
        Kind.pointwise, x.dtype, indices.shape, lambda i: x.at(replaced(i, axis, _position(indices, i, x.shape[axis])))
    )


@translates("GatherND")
def _gather_slices(node: Node) -> Tensor:
    x, indices, batch = node[0], node[1], node.attributes["batch_dims"]
    outer, depth = indices.rank - 1, indices.shape[-1]

    def element(i: list[Index]) -> Term:
        chosen = (_position(indices, [*i[:outer], Index.of(n)], x.shape[batch + n]) for n in range(depth))
        return x.at([*i[:batch], *chosen, *i[outer:]])

    return define(Kind.pointwise, x.dtype, indices.shape[:-1] + x.shape[batch + depth :], element)


@translates("Resize")
def _resize(node: Node) -> Tensor:
    node.require("mode", "nearest", "linear")
    node.require("antialias", 0)
    node.require("keep_aspect_ratio_policy", "stretch")
    node.require("nearest_mode", *_ROUNDINGS)
    x, given = node[0], node.known(2)
    axes = normalised(node.attributes.get("axes") or range(x.rank), x.rank)
    scales = given.tolist() if given is not None and given.size else [node.shape[a] / x.shape[a] for a in axes]
    nearest = {}
    for axis, scale in zip(axes, scales, strict=True):
        last = x.shape[axis] - 1
        places = _source_places(node, x.shape[axis], node.shape[axis], scale)
        if np.array_equal(places, np.arange(last + 1)):
            continue
        if node.attributes["mode"] == "nearest":
            nearest[axis] = constant(_ROUNDINGS[node.attributes["nearest_mode"]](places).clip(0, last), DType.i64)
            continue
        low, shape = np.floor(places), (-1, *[1] * (x.rank - 1 - axis))
        ends = (looked_up(x, {axis: constant((low + step).clip(0, last), DType.i64)}) for step in (0, 1))
        share = constant((places - low).reshape(shape), DType.f64 if x.dtype is DType.f64 else DType.f32)
        x = pointwise(f"{x.dtype.name}({{0}} * (1 - {{2}}) + {{1}} * {{2}})", *ends, share)
    return looked_up(x, nearest) if nearest else x


def _source_places(node: Node, old: int, new: int, scale: float) -> Array:
    steps = np.arange(new, dtype=np.float64)
    centred = (steps + 0.5) / scale - 0.5
    ways = {
        "half_pixel": centred,
        "half_pixel_symmetric": centred + old / 2 * (1 - new / (old * scale)),
        "pytorch_half_pixel": centred * (new > 1),
        "align_corners": steps * (old - 1) / (new - 1 or 1),
        "asymmetric": steps / scale,
    }
    node.require("coordinate_transformation_mode", *ways)
    return ways[node.attributes["coordinate_transformation_mode"]]
