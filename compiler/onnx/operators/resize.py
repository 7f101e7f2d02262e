"""Resizing. Source positions are worked out in whole numbers, since rounding would pick the wrong pixel at a tie."""

from collections.abc import Callable
from fractions import Fraction
from itertools import count

import numpy as np

from compiler.ir.dtypes import DType
from compiler.onnx.node import Node, normalised, translates
from compiler.onnx.operators.elementwise import converted, pointwise
from compiler.onnx.operators.views import looked_up
from compiler.onnx.terms import Array, Tensor, constant, held_as

_HALF = Fraction(1, 2)
# From a position's numerator and denominator.
_ROUNDINGS: dict[str, Callable[[Array, int], Array]] = {
    "round_prefer_floor": lambda n, d: -((d - 2 * n) // (2 * d)),
    "round_prefer_ceil": lambda n, d: (2 * n + d) // (2 * d),
    "floor": lambda n, d: n // d,
    "ceil": lambda n, d: -(-n // d),
}


@translates("Resize", "Upsample")
def _resize(node: Node) -> Tensor:
    node.require("mode", "nearest", "linear")
    node.require("antialias", 0)
    node.require("keep_aspect_ratio_policy", "stretch")
    node.require("nearest_mode", *_ROUNDINGS)
    x, targets, nearest = node[0], _targets(node), {}
    if all(new == x.shape[axis] for axis, (new, _) in targets.items()):
        return x  # whatever the scales, as in PyTorch and ONNX Runtime
    if not all(new for new, _ in targets.values()):
        return constant(np.zeros([targets.get(n, (old,))[0] for n, old in enumerate(x.shape)]), x.dtype)
    blended = DType.f64 if x.dtype is DType.f64 else DType.f32
    for axis, (new, scale) in targets.items():
        if scale == 1:
            continue
        last = x.shape[axis] - 1
        numerators, denominator = _source_positions(node, x.shape[axis], new, scale)
        if node.attributes["mode"] == "nearest":
            way = node.attributes.get("nearest_mode", "ceil" if scale < 1 else "floor")  # as before opset 11
            nearest[axis] = constant(_ROUNDINGS[way](numerators, denominator).clip(0, last), DType.i64)
            continue
        numerators = numerators.clip(0, last * denominator)
        low, high = (_ROUNDINGS[way](numerators, denominator) for way in ("floor", "ceil"))
        ends = (looked_up(x, {axis: constant(end, DType.i64)}) for end in (low, high))
        share = constant((numerators % denominator / denominator).reshape(-1, *[1] * (x.rank - 1 - axis)), blended)
        x = pointwise("{0} * (1 - {2}) + {1} * {2}", *ends, share, dtype=blended)
    return looked_up(x, nearest) if nearest else converted(x, held_as(node[0].dtype))


def _targets(node: Node) -> dict[int, tuple[int, Fraction]]:
    """The new length and the scale of each axis that is named."""
    x, scales = node[0], node.known(2 if node.opset >= 11 else 1)
    if "scales" in node.attributes:
        scales = np.array(node.attributes["scales"], np.float32)
    axes = normalised(node.attributes.get("axes") or range(x.rank), x.rank)
    if scales is None or not scales.size:
        return {axis: (node.shape[axis], Fraction(node.shape[axis], x.shape[axis] or 1)) for axis in axes}
    if not ((scales > 0) & np.isfinite(scales)).all():
        raise ValueError(f"its scales, {scales.tolist()}, are not all positive")
    # The product is rounded to f32, so that 10 pixels at 0.7 are 7, although that f32 is a little less than 0.7.
    return {a: (int(np.float32(x.shape[a]) * s), _as_written(s)) for a, s in zip(axes, scales, strict=True)}


def _as_written(scale: np.float32) -> Fraction:
    """A simple fraction that rounds to it, such as 7/10 or 1/3."""
    fractions = (Fraction(float(scale)).limit_denominator(2**bits) for bits in count())
    return next(fraction for fraction in fractions if np.float32(float(fraction)) == scale)


def _source_positions(node: Node, old: int, new: int, scale: Fraction) -> tuple[Array, int]:
    """Numerators, as Python's integers, and their denominator."""
    step, centred = 1 / scale, _HALF / scale - _HALF
    steps_and_starts = {
        "half_pixel": (step, centred),
        "half_pixel_symmetric": (step, centred + (old - new * step) / 2),
        "pytorch_half_pixel": (step, centred * (new > 1)),
        "align_corners": (Fraction(old - 1, new - 1 or 1), Fraction(0)),
        "asymmetric": (step, Fraction(0)),
    }
    node.require("coordinate_transformation_mode", *steps_and_starts)
    step, start = steps_and_starts[node.attributes.get("coordinate_transformation_mode", "asymmetric")]
    denominator = step.denominator * start.denominator
    return np.arange(new, dtype=object) * int(step * denominator) + int(start * denominator), denominator
