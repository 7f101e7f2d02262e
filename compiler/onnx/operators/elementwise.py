"""Operators that work element by element."""

from dataclasses import replace
from functools import reduce

import numpy as np

from compiler.ir.dtypes import DType
from compiler.ir.expr import Index
from compiler.onnx.layouts import inherited_order
from compiler.onnx.node import Node, Unsupported, dtype_of, translates
from compiler.onnx.terms import Kind, Load, Tensor, constant, define, formula, held_as

_SOFTPLUS = "(max({0}, 0) + log(1 + exp(-abs({0}))))"
# Each has the node's inputs, and then the attributes that are listed.
_FORMULAS: dict[str, tuple[str, ...]] = {
    **{
        name: (f"{name.lower()}({{0}})",)
        for name in ["Abs", "Ceil", "Cos", "Erf", "Exp", "Floor", "Log", "Round", "Sigmoid", "Sin", "Sqrt", "Tanh"]
    },
    "Add": ("{0} + {1}",),
    "Sub": ("{0} - {1}",),
    "Mul": ("{0} * {1}",),
    "Neg": ("-{0}",),
    "Reciprocal": ("1 / {0}",),
    "Sign": ("1 if {0} > 0 else -1 if {0} < 0 else {0}",),
    "Relu": ("max({0}, 0)",),
    "PRelu": ("{0} * {1} if {0} < 0 else {0}",),
    "LeakyRelu": ("{0} * {1} if {0} < 0 else {0}", "alpha"),
    "ThresholdedRelu": ("{0} if {0} > {1} else 0", "alpha"),
    "Elu": ("{1} * (exp({0}) - 1) if {0} < 0 else {0}", "alpha"),
    "Celu": ("max({0}, 0) + min(0, {1} * (exp({0} / {1}) - 1))", "alpha"),
    "Selu": ("{2} * ({0} if {0} > 0 else {1} * (exp({0}) - 1))", "alpha", "gamma"),
    "HardSigmoid": ("max(0, min(1, {1} * {0} + {2}))", "alpha", "beta"),
    "HardSwish": ("{0} * max(0, min(1, {0} * (1 / 6) + 0.5))",),
    "Swish": ("{0} * sigmoid({1} * {0})", "alpha"),
    "Softplus": (_SOFTPLUS,),
    "Softsign": ("{0} / (1 + abs({0}))",),
    "Mish": ("{0} * tanh" + _SOFTPLUS,),
}
_TESTS = {
    "Equal": "{0} == {1}",
    "Less": "{0} < {1}",
    "LessOrEqual": "{0} <= {1}",
    "Greater": "{0} > {1}",
    "GreaterOrEqual": "{0} >= {1}",
    "And": "{0} and {1}",
    "Or": "{0} or {1}",
    "Xor": "{0} != {1}",
    "Not": "not {0}",
    "IsNaN": "{0} != {0}",
}
_GELUS = {
    "none": "0.5 * {0} * (1 + erf({0} * sqrt(0.5)))",
    "tanh": "0.5 * {0} * (1 + tanh(0.7978845608028654 * ({0} + 0.044715 * {0} ** 3)))",
}


def pointwise(template: str, *operands: Tensor | float, dtype: DType | None = None) -> Tensor:
    """Broadcasts. The result has the first tensor's type unless told otherwise."""
    tensors = [operand for operand in operands if isinstance(operand, Tensor)]
    shape, dtype = np.broadcast_shapes(*(tensor.shape for tensor in tensors)), dtype or tensors[0].dtype
    if shown := _common_view(tensors, shape):
        # Done before the reshape or transpose, it can be the epilogue of what came before.
        sources = (_source(operand) if isinstance(operand, Tensor) else operand for operand in operands)
        moved = replace(shown, tensor=pointwise(template, *sources, dtype=dtype))
        return define(Kind.view, dtype, shape, lambda _: moved)
    return define(
        Kind.pointwise,
        dtype,
        shape,
        lambda i: formula(template, *(x.at(i) if isinstance(x, Tensor) else x for x in operands)),
        inherited_order(tensors, shape),
    )


def converted(tensor: Tensor, dtype: DType) -> Tensor:
    return tensor if tensor.dtype is dtype else pointwise(f"{dtype.name}({{0}})", tensor, dtype=dtype)


def _is_number(tensor: Tensor) -> bool:
    return tensor.data is not None and tensor.size == 1


def _common_view(tensors: list[Tensor], shape: tuple[int, ...]) -> Load | None:
    """The one rearrangement of whole tensors through which every operand is seen, if there is one."""
    shown = []
    for tensor in (tensor for tensor in tensors if not _is_number(tensor)):
        load = tensor.body
        if tensor.kind is not Kind.view or not isinstance(load, Load) or load.fill or tensor.shape != shape:
            return None
        if load.tensor.size != tensor.size or not all(isinstance(index, Index) for index in load.indices):
            return None
        shown.append(load)
    return shown[0] if len({(load.tensor.shape, load.indices) for load in shown}) == 1 else None


def _source(tensor: Tensor) -> Tensor:
    if tensor.data is not None:
        return constant(tensor.data.reshape(()), tensor.dtype)
    assert isinstance(tensor.body, Load)
    return tensor.body.tensor


def _operands(node: Node) -> list[Tensor]:
    return [tensor for tensor in node.inputs if tensor]


@translates(*_FORMULAS)
def _by_formula(node: Node) -> Tensor:
    template, *attributes = _FORMULAS[node.op]
    return pointwise(template, *_operands(node), *(node.attributes[name] for name in attributes))


@translates(*_TESTS)
def _test(node: Node) -> Tensor:
    return pointwise(_TESTS[node.op], *_operands(node), dtype=DType.bool)


@translates("IsInf")
def _is_infinite(node: Node) -> Tensor:
    tests = ["{0} == inf"] * node.attributes["detect_positive"] + ["{0} == -inf"] * node.attributes["detect_negative"]
    return pointwise(" or ".join(tests) or "False", node[0], dtype=DType.bool)


@translates("Where")
def _where(node: Node) -> Tensor:
    return pointwise("{0} if {1} else {2}", node[1], node[0], node[2])


@translates("Gelu")
def _gelu(node: Node) -> Tensor:
    node.require("approximate", *_GELUS)
    return pointwise(_GELUS[node.attributes["approximate"]], node[0])


@translates("Div")
def _divide(node: Node) -> Tensor:
    a, b = node[0], node[1]
    if not a.dtype.is_float:
        return pointwise("-(-{0} // {1}) if ({0} < 0) != ({1} < 0) else {0} // {1}", a, b)
    # Multiplying is faster and rounds once more. That is kept to roots and fractions, whose quotients are never exact.
    if held_as(a.dtype) is DType.f32 and a.data is None and b.size < a.size:
        if b.data is not None and b.size == 1 and 1 < (divisor := b.data.item()) < 1e6 and divisor * 1024 % 1:
            return pointwise("{0} * {1}", a, constant(np.full(b.shape, 1 / divisor), DType.f32))
        if b.origins == ["Sqrt"]:
            return pointwise("{0} * {1}", a, pointwise("1 / {0}", b))
    return pointwise("{0} / {1}", a, b)


@translates("Mod")
def _remainder(node: Node) -> Tensor:
    truncated = "-(-{0} % abs({1})) if {0} < 0 else {0} % abs({1})"
    return pointwise(truncated if node.attributes["fmod"] else "{0} % {1}", node[0], node[1])


@translates("Pow")
def _power(node: Node) -> Tensor:
    base, exponent = node[0], node[1]
    if exponent.data is not None and exponent.size == 1 and exponent.rank <= base.rank:
        if (power := exponent.data.item()) in range(1, 9):
            return pointwise("{0} ** {1}", base, int(power))
        if power == 0.5 and base.dtype.is_float:
            return pointwise("sqrt({0})", base)
    if held_as(base.dtype) is held_as(exponent.dtype):
        return pointwise("{0} ** {1}", base, exponent)
    return pointwise(f"{held_as(base.dtype).name}(f64({{0}}) ** f64({{1}}))", base, exponent)


@translates("Clip")
def _clip(node: Node) -> Tensor:
    low, high = node.optional(1) or node.attributes.get("min"), node.optional(2) or node.attributes.get("max")
    raised = node[0] if low is None else pointwise("max({0}, {1})", node[0], low)
    return raised if high is None else pointwise("min({0}, {1})", raised, high)


@translates("Max", "Min", "Sum", "Mean")
def _variadic(node: Node) -> Tensor:
    template = {"Max": "max({0}, {1})", "Min": "min({0}, {1})"}.get(node.op, "{0} + {1}")
    total = reduce(lambda a, b: pointwise(template, a, b), _operands(node))
    return pointwise("{0} / {1}", total, len(node.inputs)) if node.op == "Mean" else total


@translates("Cast", "CastLike")
def _cast(node: Node) -> Tensor:
    x, dtype = node[0], dtype_of(node.element_type)
    # ONNX leaves a float that does not fit undefined. PyTorch and ONNX Runtime wrap it into a narrow integer.
    return converted(converted(x, DType.i32) if x.dtype.is_float and dtype.is_integer and dtype.bits < 32 else x, dtype)


@translates("Identity")
def _identity(node: Node) -> Tensor:
    return node[0]


@translates("Dropout")
def _dropout(node: Node) -> list[Tensor]:
    if any(node.integers(2) or ()):
        raise Unsupported("it is in training mode")
    return [node[0], constant(np.broadcast_to(True, node[0].shape), DType.bool if node.opset >= 10 else node[0].dtype)]


@translates("BatchNormalization")
def _batch_normalisation(node: Node) -> Tensor:
    if node.attributes.get("training_mode") or any(node.wanted[1:]):
        raise Unsupported("it is in training mode")
    node.require("spatial", 1)
    x, epsilon = node[0], node.attributes["epsilon"]
    known = [tensor.data.astype(np.float64) for tensor in _operands(node)[1:] if tensor.data is not None]
    if len(known) < 4:
        statistics = (per_channel(node[n], x) for n in range(1, 5))
        return pointwise(
            f"{held_as(x.dtype).name}(({{0}} - {{3}}) * rsqrt({{4}} + {{5}}) * {{1}} + {{2}})", x, *statistics, epsilon
        )
    gain, bias, mean, variance = known
    scale, dtype = gain / np.sqrt(variance + epsilon), held_as(x.dtype)
    return pointwise("{0} * {1} + {2}", x, *(per_channel(constant(v, dtype), x) for v in (scale, bias - mean * scale)))


def per_channel(vector: Tensor, like: Tensor) -> Tensor:
    """Shaped so that it broadcasts along the second axis."""
    if vector.shape != (like.shape[1:2] or (1,)):
        raise ValueError(f"a tensor of shape {vector.shape} is not one for each channel of {like.shape}")
    return define(Kind.view, vector.dtype, vector.shape + (1,) * (like.rank - 2), lambda i: vector.at(i[:1]))
