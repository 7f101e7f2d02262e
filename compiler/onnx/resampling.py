"""The translators of operators that resample an image or take the spectrum of a signal."""

from fractions import Fraction
from math import floor
from operator import index, mul

import numpy as np

from compiler.graph import Tensor
from compiler.graph.operators.elementwise import pointwise
from compiler.graph.operators.filtered_resize import filtered_resize
from compiler.graph.operators.fourier import fourier_transform, frames
from compiler.graph.operators.resize import ALIGNMENTS, ROUNDINGS, Cubic, Target, by_scale, resize, to_length
from compiler.graph.operators.sampling import affine_grid, grid_sample
from compiler.graph.operators.views import moved_axis, reshape
from compiler.ir.sizes import NeedsFixedSize, varies
from compiler.onnx import shapes
from compiler.onnx.node import Node, normalised
from compiler.onnx.operators import translates

_CROP = "tf_crop_and_resize"


@translates("Resize", "Upsample")
def _resize(node: Node) -> Tensor:
    mode, x = node.require("mode", "nearest", "linear", "cubic"), node[0]
    alignment = node.require("coordinate_transformation_mode", "asymmetric", *ALIGNMENTS, _CROP)
    rounding = node.require("nearest_mode", None, *ROUNDINGS)
    targets, antialias = _targets(node), bool(node.attributes.get("antialias")) and mode != "nearest"
    cubic = Cubic(node.attributes.get("cubic_coeff_a", -0.75), bool(node.attributes.get("exclude_outside")))
    if alignment == _CROP or antialias:
        if alignment == _CROP:
            ends = np.reshape(np.asarray(node.known(1)), (2, len(targets))).astype(str).astype(float)  # 0.4 stays 0.4
            alignment = dict(zip(targets, map(tuple, ends.T), strict=True))
        nearest, outside = rounding if mode == "nearest" else None, node.attributes["extrapolation_value"]
        return filtered_resize(x, targets, alignment, nearest, cubic if mode == "cubic" else None, antialias, outside)
    if mode == "cubic":
        return resize(x, targets, alignment, cubic=cubic)
    # Before opset 11 there is no `nearest_mode`, and the rounding depends on whether the axis shrinks.
    roundings = {axis: rounding or ("ceil" if p < q else "floor") for axis, (_, p, q) in targets.items()}
    return resize(x, targets, alignment, roundings if mode == "nearest" else None)


def _targets(node: Node) -> dict[int, Target]:
    x, scales = node[0], node.attributes.get("scales") or node.known(2 if node.opset >= 11 else 1)
    old = {axis: x.shape[axis] for axis in normalised(node.attributes.get("axes") or range(x.rank), x.rank)}
    if scales is not None and len(scales):
        return {axis: by_scale(old[axis], np.float32(s)) for axis, s in zip(old, scales, strict=True)}
    new = dict(zip(old, shapes.checked(node.shaping(3)), strict=True))
    if not (
        choose := node.choice("keep_aspect_ratio_policy", {"stretch": None, "not_larger": min, "not_smaller": max})
    ):
        return {axis: to_length(old[axis], new[axis]) for axis in old}
    if varies(*old.values(), *new.values()):
        raise NeedsFixedSize("it keeps the aspect ratio of axes that vary")
    scale = choose(Fraction(new[axis], old[axis]) for axis in old)
    return {axis: Target(floor(scale * size + Fraction(1, 2)), *scale.as_integer_ratio()) for axis, size in old.items()}


@translates("GridSample")
def _grid_sample(node: Node) -> Tensor:
    mode = node.require("mode", "linear", "bilinear", "nearest", "cubic", "bicubic").removeprefix("bi")
    padding = node.require("padding_mode", "zeros", "border", "reflection")
    return grid_sample(node[0], node[1], mode, padding, bool(node.attributes["align_corners"]))


@translates("AffineGrid")
def _affine_grid(node: Node) -> Tensor:
    return affine_grid(node[0], shapes.checked(node.shaping(1))[2:], bool(node.attributes["align_corners"]))


@translates("DFT")
def _spectrum(node: Node) -> Tensor:
    x, is_inverse, is_one_sided = node[0], bool(node.attributes["inverse"]), bool(node.attributes["onesided"])
    [axis] = normalised(node.integers(2) or [node.attributes.get("axis", -2)], x.rank)
    [length] = node.shaping(1) or [2 * x.shape[axis] - 2 if is_inverse and is_one_sided else x.shape[axis]]
    spectrum = fourier_transform(moved_axis(x, axis, x.rank - 2), length, is_inverse, is_one_sided)
    return moved_axis(spectrum, x.rank - 2, axis)


@translates("STFT")
def _short_time_spectrum(node: Node) -> Tensor:
    x, window, [step] = node[0], node.optional(2), node.shaping(1)
    [length] = node.shaping(3) or [window.size if window else x.shape[1]]
    cut = frames(x if x.rank == 3 else reshape(x, (*x.shape, 1)), length, index(step))
    cut = pointwise(mul, cut, reshape(window, (length, 1))) if window else cut
    return fourier_transform(cut, length, False, bool(node.attributes["onesided"]))
