"""Where ONNX Runtime's answer cannot be the check's as it stands. The tests hold each correction to PyTorch."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from onnx import NodeProto, helper

from compiler.reference.estimate import Array
from tuner.model_check.integer_products import INTEGER_PRODUCTS, integer_product
from tuner.model_check.runtime import Runtime

Noise = Callable[[tuple[int, ...]], Array]  # small relative errors, in an array of that shape
Arrays = Sequence[Array]  # one that is left out is `None`

_ORDERING = {"ArgMax", "ArgMin", "GlobalMaxPool", "Max", "MaxPool", "Min", "ReduceMax", "ReduceMin", "Relu"}
_ORDERING |= {"ScatterElements", "ScatterND"}
_WRAPPING = {"ReduceL1", "ReduceProd", "ReduceSum", "ReduceSumSquare"}
_SUMMING = {"Conv", "ConvTranspose", "Einsum", "Gemm", "MatMul"}
_NORMALISING = {"BatchNormalization", "GroupNormalization", "InstanceNormalization"}
_UNDEFINED_ON: dict[str, Callable[[Array], Array]] = dict.fromkeys(["Hardmax", "QuantizeLinear", "TopK"], np.isnan)
_UNDEFINED_ON |= dict.fromkeys(
    ["DynamicQuantizeLinear", "GridSample", "GRU", "LRN", "LSTM", "RNN"], lambda x: ~np.isfinite(x)
)
_NEAR_OVERFLOW = 2.0**120
_RAMPS = Runtime(19)  # an opset that has every way of mapping positions
_POSITION_ERROR = 2.0**-21  # relative, of a source position that was worked out in f32
_ROUNDINGS: dict[str, Callable[[Array], Array]] = {
    "round_prefer_floor": lambda positions: np.ceil(positions - 0.5),
    "round_prefer_ceil": lambda positions: np.floor(positions + 0.5),
    "floor": np.floor,
    "ceil": np.ceil,
}


def run_corrected(runtime: Runtime, node: NodeProto, inputs: Arrays, precise: bool, noise: Noise | None) -> Arrays:
    op, given = node.op_type, [array for array in inputs if array is not None]
    if op in ("Constant", "ConstantOfShape"):  # whose type may be one that ONNX Runtime cannot hand to NumPy
        return runtime.evaluate(node, inputs)
    if op in _UNDEFINED_ON and any(x.dtype.kind == "f" and _UNDEFINED_ON[op](x).any() for x in given):
        raise ValueError("ONNX does not say what it gives for an operand that is not finite")
    if op == "MeanVarianceNormalization":  # ONNX Runtime's variance may be negative
        attributes, x = _attributes(node), given[0].astype(np.float64)
        axes = tuple(attributes.get("axes", (0, 2, 3))) or None
        spread = x.std(axes, keepdims=True) + attributes.get("epsilon", 1e-9)
        return [np.asarray((x - x.mean(axes, keepdims=True)) / spread, given[0].dtype)]
    if op in INTEGER_PRODUCTS:
        return [integer_product(runtime, node, inputs)]
    if op == "QuantizeLinear" and "output_dtype" in _attributes(node):
        return runtime.evaluate(node, inputs)
    if op == "GroupQueryAttention":
        return _grouped_attention(runtime, node, inputs)
    if op in _NORMALISING:
        return [_normalised(node, *given)]
    if op in ("Sigmoid", "Swish"):  # their kernels give 0 far below 0
        return [np.asarray(runtime.evaluate(node, [x.astype(np.float64) for x in given])[0], given[0].dtype)]
    if op.endswith("Softmax"):
        return [_softmax(runtime, node, given[0], precise)]
    if op == "Softplus":  # it has no f64 kernel, and ONNX's evaluator overflows
        return [np.asarray(np.logaddexp(given[0], 0))]
    if op == "Clip" and not node.attribute:  # it takes a missing bound for the largest finite number
        x, low, high = given[0], *[*inputs, None, None][1:3]
        return [np.asarray(np.clip(x, x if low is None else low, high), x.dtype)]
    if op == "Pow" and given[0].dtype.kind == "f" and given[1].shape == () and given[1] == 0.5:
        return [np.asarray(np.sqrt(given[0]))]  # as PyTorch takes it, so that -inf gives NaN
    if op in _WRAPPING and given[0].dtype.kind in "iu":  # it saturates, where PyTorch wraps
        return [np.asarray(runtime.evaluate(node, inputs)[0]).astype(given[0].dtype)]
    if op.endswith("Pool") and _attributes(node).get("auto_pad", "").startswith("SAME"):
        return [_pooled_to_same_size(runtime, node, given[0], precise)]
    if op == "Cast":
        return runtime.evaluate(node, [_castable(given[0], helper.tensor_dtype_to_np_dtype(_attributes(node)["to"]))])
    if op in ("Div", "Mod") and given[1].dtype.kind in "iu" and not given[1].all():
        raise ZeroDivisionError("an integer is divided by zero")  # which could end the process
    if op in ("Resize", "Upsample") and _is_plain_resize(node):
        return [_resized(runtime.opset, node, inputs, noise)]
    if op in _ORDERING and not all(np.isfinite(array).all() for array in given):
        return _ordered(runtime, node, inputs)
    if noise and op in _SUMMING and any(np.abs(x).max(initial=0) > _NEAR_OVERFLOW for x in given):
        # In f32 a partial sum may overflow, whatever the total. An element is undecided if its terms could.
        sizes = np.asarray(runtime.run(node, [x if x is None else np.abs(x) for x in inputs], precise)[0])
        return [np.where(np.isinf(sizes), np.nan, np.asarray(runtime.run(node, inputs, precise)[0]))]
    if noise and op in ("DFT", "STFT"):  # their terms cancel, and leave an error of the size of the largest
        spectrum = np.asarray(runtime.run(node, inputs, precise)[0])
        return [spectrum + noise(spectrum.shape) * np.abs(spectrum).max(initial=0)]
    if noise and op == "ReduceProd" and given[0].dtype.kind == "f":  # and so may a partial product
        sizes = np.asarray(runtime.run(node, [np.maximum(np.abs(given[0]), 1), *inputs[1:]], precise)[0])
        return [np.where(np.isinf(sizes), np.nan, np.asarray(runtime.run(node, inputs, precise)[0]))]
    return runtime.run(node, inputs, precise)


def with_either_zero(node: NodeProto, given: Arrays, outputs: Arrays, noise: Noise) -> Arrays:
    """The larger of 0 and -0 may be either, as in PyTorch, and a later division turns that sign into an infinity's."""
    result, *rest = outputs
    if node.op_type not in _ORDERING or result.dtype.kind != "f":
        return outputs
    if not any(np.signbit(x[x == 0]).any() for x in given if x.dtype.kind == "f"):
        return outputs
    zeros = np.copysign(0, noise(result.shape))
    return [np.asarray(np.where(result == 0, zeros, result), result.dtype), *rest]


def _grouped_attention(runtime: Runtime, node: NodeProto, inputs: Arrays) -> Arrays:
    """ONNX Runtime trusts the lengths that it is given, and takes several new tokens for only one sequence."""
    lengths, total = inputs[5], inputs[0].shape[1] + (0 if inputs[3] is None else inputs[3].shape[2])
    if np.any(lengths + 1 != total) or inputs[6] != total:
        raise ValueError("its sequences do not fill their cache")
    shared = {6, 7, 8}  # the total length, and the tables of angles
    rows = [
        runtime.run(node, [x if x is None or n in shared or len(x) == 1 else x[[row]] for n, x in enumerate(inputs)])
        for row in range(len(inputs[0]))
    ]
    return [each[0] if each[0] is None else np.concatenate(each) for each in zip(*rows, strict=True)]


def _softmax(runtime: Runtime, node: NodeProto, x: Array, precise: bool) -> Array:
    result = np.asarray(runtime.run(node, [x], precise)[0])
    if node.op_type == "LogSoftmax" and x.size:  # near 0 it loses the digits that ONNX's node tests ask for
        is_one_axis = runtime.opset >= 13
        axis = _attributes(node).get("axis", -1 if is_one_axis else 1) % x.ndim
        axes = (axis,) if is_one_axis else tuple(range(axis, x.ndim))
        is_certain = result > -1e-6
        others = np.where(is_certain, 0, np.exp(result.astype(np.float64))).sum(axes, keepdims=True)
        result = np.asarray(np.where(is_certain, -others, result), result.dtype)
    if (spoilt := ~(x < np.inf)).any():  # in PyTorch their whole rows are NaN
        marked, blank = (runtime.run(node, [np.asarray(mask, np.float32)])[0] for mask in (spoilt, spoilt * 0))
        result = np.asarray(np.where(spoilt | (marked != blank), np.nan, result))
    return result


def _normalised(node: NodeProto, x: Array, scale: Array, bias: Array, *statistics: Array) -> Array:
    """By the formula, in `f64`. ONNX Runtime rearranges it, and then cancels badly at a large mean."""
    attributes, wide = _attributes(node), x.astype(np.float64)

    def by_channel(values: Array) -> Array:  # before opset 21, GroupNormalization has one for each group
        return np.repeat(values, x.shape[1] // len(values)).reshape(-1, *[1] * (x.ndim - 2)).astype(np.float64)

    epsilon = attributes.get("epsilon", 1e-5)
    if statistics:
        standard = (wide - by_channel(statistics[0])) / np.sqrt(by_channel(statistics[1]) + epsilon)
    else:
        groups = wide.reshape(len(x), attributes.get("num_groups", x.shape[1]), -1)
        standard = (groups - groups.mean(2, keepdims=True)) / np.sqrt(groups.var(2, keepdims=True) + epsilon)
    return np.asarray(standard.reshape(x.shape) * by_channel(scale) + by_channel(bias), x.dtype)


def _ordered(runtime: Runtime, node: NodeProto, inputs: Arrays) -> Arrays:
    """ONNX Runtime's maxima and minima often drop a NaN, and its pools give the least finite number for -inf."""

    def run(in_place_of_nan: float, others: Array | None = None) -> Arrays:
        return runtime.run(node, [_replacing_nan(x, in_place_of_nan, others) for x in inputs])

    if node.op_type.startswith("Arg"):
        ranks = np.unique(inputs[0], return_inverse=True)[1].astype(np.float32)
        return run(np.inf if node.op_type == "ArgMax" else -np.inf, ranks)
    # A result is NaN if, with all else held at 1, it changes with the number that stands in for NaN.
    high, low = (run(stand_in, np.ones((), np.float16))[0] for stand_in in (2, 0))
    numbers, *rest = run(np.inf)
    result: Array = np.where(high == low, numbers, np.nan)
    if not np.any(inputs[0] == (least := np.finfo(result.dtype).min)) and "Pool" in node.op_type:
        result[result == least] = -np.inf
    return [result, *rest]


def _pooled_to_same_size(runtime: Runtime, node: NodeProto, x: Array, precise: bool) -> Array:
    """ONNX Runtime leaves out the dilations when it works out the padding, so it is given a padded input."""
    attributes = _attributes(node)
    taps, pads, is_lower = attributes["kernel_shape"], [(0, 0)] * 2, attributes.pop("auto_pad") == "SAME_LOWER"
    strides, dilations = (attributes.get(name) or [1] * len(taps) for name in ("strides", "dilations"))
    for size, width, stride, dilation in zip(x.shape[2:], taps, strides, dilations, strict=True):
        last_start = (size - 1) // stride * stride
        half, odd = divmod(max(last_start + (width - 1) * dilation + 1 - size, 0), 2)
        pads.append((half + odd, half) if is_lower else (half, half + odd))
    attributes.pop("ceil_mode", None)
    plain = helper.make_node(node.op_type, ["x"], ["y"], **attributes)

    def pooled(array: Array, fill: float) -> Array:
        return run_corrected(runtime, plain, [np.pad(array, pads, constant_values=fill)], precise, None)[0]

    if node.op_type == "MaxPool":
        return pooled(x, -np.inf if x.dtype.kind == "f" else np.iinfo(x.dtype).min)
    if node.op_type == "AveragePool" and not attributes.get("count_include_pad"):
        return np.asarray(pooled(x, 0) / pooled(np.ones_like(x), 0))
    return pooled(x, 0)


def _attributes(node: NodeProto) -> dict[str, Any]:
    values = {attribute.name: helper.get_attribute_value(attribute) for attribute in node.attribute}
    return {name: value.decode() if isinstance(value, bytes) else value for name, value in values.items()}


def _replacing_nan(x: Array, value: float, others: Array | None) -> Array:
    if x is None or x.dtype.kind != "f":
        return x
    return np.where(np.isnan(x), value, x if others is None else others).astype(x.dtype)


def _castable(x: Array, target: np.dtype[Any]) -> Array:
    """ONNX leaves a float past the range of an `i32` or `i64` undefined, and processors differ. Kernels saturate."""
    if x.dtype.kind != "f" or target.kind not in "iu":
        return x
    limits = np.iinfo(target if target.itemsize >= 4 else np.int32)
    inside = np.where(np.isnan(x) | (x >= limits.max), 0, np.maximum(x, limits.min)).astype(limits.dtype)
    return np.where(x >= limits.max, limits.max, inside)


def _is_plain_resize(node: NodeProto) -> bool:
    attributes = _attributes(node)
    is_stretched = attributes.get("keep_aspect_ratio_policy", "stretch") == "stretch"
    is_cropped = attributes.get("coordinate_transformation_mode") == "tf_crop_and_resize"
    return attributes.get("mode") != "cubic" and is_stretched and not is_cropped and not attributes.get("antialias")


def _resized(opset: int, node: NodeProto, inputs: Arrays, noise: Noise | None) -> Array:
    """ONNX Runtime works out source positions in `f32`, and so misses some ties: 14 pixels to 2 takes 6, and not 7.

    So it is only asked for the positions, as the linear resize of a ramp. One that is within its error of a tie is one.
    """
    attributes, (x, *others) = _attributes(node), inputs
    assert x is not None
    is_old = opset < 11
    amounts = next((a for a in others[::-1] if a is not None and a.size), np.array(attributes.get("scales", ()), "f4"))
    axes = attributes.get("axes", range(x.ndim))
    mapping = "asymmetric" if is_old else attributes.get("coordinate_transformation_mode", "half_pixel")
    found = [_positions(x.shape[axis], amount, mapping) for axis, amount in zip(axes, amounts, strict=True)]
    if [len(positions) for positions in found] == [x.shape[axis] for axis in axes]:
        return x
    result = x
    for axis, amount, positions in zip(axes, amounts, found, strict=True):
        error, ties, last = _POSITION_ERROR * (positions + 1), np.rint(2 * positions) / 2, x.shape[axis] - 1
        if 4 * len(positions) * error.max(initial=0) < 1:
            positions = np.where(np.abs(positions - ties) <= error, ties, positions)
        elif noise:  # so long an axis has positions nearer to a tie than the error, and either side is right
            positions = (positions + error * np.sign(noise(positions.shape))).clip(0, last)
        if attributes.get("mode", "nearest") == "nearest":
            old_way = "ceil" if amount < 1 else "floor"
            rounding = _ROUNDINGS[old_way if is_old else attributes.get("nearest_mode", "round_prefer_floor")]
            result = result.take(rounding(positions).astype(np.int64), axis)
        elif not np.array_equal(positions, np.arange(last + 1)):
            low, high = (result.take(way(positions).astype(np.int64), axis) for way in (np.floor, np.ceil))
            share = (positions % 1).reshape(-1, *[1] * (x.ndim - 1 - axis % x.ndim))
            result = np.where(share == 0, low, low * (1 - share) + high * share)
            result = result * (1 + noise(result.shape)) if noise else result
    return result.astype(x.dtype)


def _positions(length: int, amount: Array, mapping: str) -> Array:
    """`amount` is a size or a scale. The ramp grows a second row, since a resize that keeps the shape is skipped."""
    names = ["ramp", "", "", "sizes"] if amount.dtype.kind == "i" else ["ramp", "", "scales"]
    node = helper.make_node("Resize", names, ["positions"], mode="linear", coordinate_transformation_mode=mapping)
    ramp = np.arange(length, dtype=np.float32)[None]
    [positions] = _RAMPS.run(node, [ramp, *[None] * (len(names) - 2), np.array([2, amount], amount.dtype)])
    return np.asarray(positions, np.float64)[0]
