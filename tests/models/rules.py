"""For each supported operator, a rule that adds a node with random attributes to a graph."""

from functools import partial

import numpy as np
from onnx import ValueInfoProto, helper, numpy_helper

from tests.models.graphs import Graph, Unfit

RULES = {}
NUMBERS, ANY = "fiu", "fiub"
FIXED = -1  # as the limit of an input: it takes no other values than its example's
_SOME = range(1, 6)  # ranks
_IMAGES = (3, 4, 4, 4, 5)


def rule(operators):
    def register(function):
        RULES.update({op: partial(function, op=op) for op in operators.split()})
        return function

    return register


def random_graph(rng, first=None):
    """With up to eight operators. `first` is one that it has for certain."""
    graph = Graph(rng)
    while first and not graph.attempt(RULES[first]):
        graph = Graph(rng)
    for _ in range(rng.randint(0 if first else 1, 7)):
        # Sums and products are what real models have most of, and what fusion takes in.
        while not graph.attempt(RULES[rng.choice([*RULES, *["Add", "Mul", "Transpose", "MatMul", "Conv"] * 4])]):
            pass
    return graph


def maybe(g, *choices):
    return g.rng.choice([None, *choices])


def flag(g):
    return maybe(g, 0, 1)


@rule("Ceil Cos Erf Exp Floor Log Reciprocal Round Sigmoid Sin Sqrt Tanh Softplus Softsign Mish HardSwish IsNaN")
@rule("Acos Acosh Asin Asinh Atan Atanh Cosh Sinh Tan Shrink")
@rule("LeakyRelu ThresholdedRelu Elu Celu Selu HardSigmoid Swish Gelu IsInf Dropout")
def _of_floats(g, op):
    alpha, beta, gamma = (maybe(g, 0.1, 0.5, 1.7) for _ in range(3))
    fields = {"approximate": maybe(g, "none", "tanh"), "detect_negative": flag(g), "detect_positive": flag(g)}
    g.node(op, [g.value()], alpha=alpha, beta=beta, gamma=gamma, **fields)


@rule("Abs Neg Sign Relu Identity")
def _of_numbers(g, op):
    g.node(op, [g.value(NUMBERS)])


@rule("Not")
def _not(g, op):
    g.node(op, [g.value("b")])


@rule("Add Sub Mul PRelu Equal Less LessOrEqual Greater GreaterOrEqual And Or Xor")
def _of_two(g, op):
    x = g.value("b" if op in ("And", "Or", "Xor") else NUMBERS)
    g.node(op, [x, g.beside(x)][:: 1 if op == "PRelu" else g.rng.choice([1, -1])])


@rule("Div Mod")
def _division(g, op):
    x = g.value(NUMBERS)
    dtype = g.values[x].dtype
    if dtype.kind == "f":
        return g.node(op, [x, g.beside(x) if g.chance(0.7) else g.constant(g.rng.choice([1.1, 3, 8]), dtype)], fmod=1)
    divisors = g.numbers.choice([2, 3, 7] + [-2, -5] * (dtype.kind == "i"), g.shape(x)[-1:])
    return g.node(op, [x, g.constant(divisors, dtype)], fmod=flag(g))


@rule("Pow")
def _power(g, op):
    x = g.value("fi")
    is_float = g.values[x].dtype.kind == "f"
    power = g.rng.choice([0, 1, 2, 2, 3, 5] + [0.5, -1, -0.5, 1.5, 9] * is_float)
    dtype = g.values[x].dtype if power % 1 or g.chance(0.7) else g.rng.choice(["i8", "f4"])
    g.node(op, [x, g.beside(x) if is_float and g.chance(0.2) else g.constant(power, dtype)])


@rule("Max Min Sum Mean")
def _variadic(g, op):
    x = g.value(NUMBERS)
    g.node(op, [x, *(g.beside(x) for _ in range(g.rng.randint(0, 3)))])


@rule("Clip")
def _clip(g, op):
    x = g.value(NUMBERS)
    low, high = (g.drawn((), g.values[x].dtype) if g.chance(0.7) else None for _ in range(2))
    g.node(op, [x], min=low, max=high)


@rule("Where")
def _where(g, op):
    x = g.value(NUMBERS)
    dtype = g.values[x].dtype
    is_mask = dtype.kind == "f" and g.chance(0.6)
    other = g.constant(g.rng.choice([-np.inf, np.finfo(dtype).min, -1e4]), dtype) if is_mask else g.beside(x)
    g.node(op, [g.beside(x, "?"), *[x, other][:: g.rng.choice([1, -1])]])


@rule("Cast CastLike")
def _cast(g, op):
    dtype = np.dtype(g.rng.choice([g.float, "f4", "f4", "f2", "f8", "i8", "i4", "i2", "i1", "u1", "?"]))
    like = [g.fresh([2], dtype)] if op == "CastLike" else []
    x = g.value(ANY)
    if g.values[x].dtype.kind == "f" and dtype.name in ("int8", "uint8", "int16") and g.opset >= 11:
        # Further out, the last bit of a float decides where it wraps to.
        x = g.node("Clip", [x, *(g.constant(np.array(end, g.values[x].dtype)) for end in (-1e4, 1e4))])
    g.node(op, [x, *like], to=helper.np_dtype_to_tensor_dtype(dtype))


@rule("ReduceSum ReduceMean ReduceProd ReduceMax ReduceMin ReduceL1 ReduceL2 ReduceSumSquare ReduceLogSum")
@rule("ReduceLogSumExp")
def _reduction(g, op):
    x = g.value("f" if "Log" in op else NUMBERS, _SOME)
    axes = g.axes(len(g.shape(x))) if g.chance(0.8) else None
    g.node(op, [x], axes=axes, keepdims=flag(g), noop_with_empty_axes=flag(g))


@rule("ArgMax ArgMin Hardmax Softmax LogSoftmax Flatten CumSum")
def _along_an_axis(g, op):
    x = g.value("f" if op.endswith("max") else NUMBERS, _SOME)
    fields = {"keepdims": flag(g), "select_last_index": flag(g), "exclusive": flag(g), "reverse": flag(g)}
    g.node(op, [x], axis=g.axis(len(g.shape(x))), **fields)


@rule("LayerNormalization RMSNormalization")
def _normalisation(g, op):
    x = g.value("f", _SOME)
    axis, dtype = g.axis(len(g.shape(x))), g.values[x].dtype
    affine = [g.fresh(g.shape(x)[axis:], dtype, 0.8) for _ in range(1 + (op[0] == "L" and g.chance(0.7)))]
    g.node(op, [x, *affine], 3 if op[0] == "L" and g.chance(0.2) else 1, axis=axis, epsilon=maybe(g, 1e-12, 1e-2))


@rule("BatchNormalization InstanceNormalization GroupNormalization")
def _channel_normalisation(g, op):
    x = g.value("f", range(2 if op[0] == "B" else 3, 6))
    channels, dtype = g.shape(x)[1], g.values[x].dtype
    if not g.values[x].size:  # ONNX Runtime crashes
        raise Unfit
    vectors = [g.fresh([channels], dtype, 0.8) for _ in range(3 if op[0] == "B" else 2)]
    variance = [g.constant(g.numbers.uniform(0.01, 2, channels), dtype)] if op[0] == "B" else []
    g.node(op, [x, *vectors, *variance], epsilon=maybe(g, 1e-3), num_groups=_divisor(g, channels))


def _divisor(g, number):
    return g.rng.choice([n for n in range(1, number + 1) if number % n == 0] or [1])


@rule("MatMul")
def _matmul(g, op):
    x = g.value("fi", _SOME)
    *batch, rows, columns = (1, 1, *g.shape(x))[-max(len(g.shape(x)), 2) :]
    batch, [other] = [1 if g.chance(0.3) else n for n in batch[g.rng.randint(0, len(batch)) :]], g.sizes(1)
    if g.chance(0.7):
        return g.node(op, [x, g.fresh([columns] if g.chance(0.15) else [*batch, columns, other], g.values[x].dtype)])
    return g.node(op, [g.fresh([*batch, other, rows if len(g.shape(x)) > 1 else columns], g.values[x].dtype), x])


@rule("Gemm")
def _gemm(g, op):
    x, [columns], turned = g.value("f", [2]), g.sizes(1), [g.rng.randint(0, 1) for _ in range(2)]
    (rows, depth), dtype = g.shape(x)[:: 1 - 2 * turned[0]], g.values[x].dtype
    addend = g.rng.choice([None, [], [columns], [rows, 1], [1, columns], [rows, columns]])
    inputs = [
        x,
        g.fresh([depth, columns][:: 1 - 2 * turned[1]], dtype),
        "" if addend is None else g.fresh(addend, dtype),
    ]
    g.node(op, inputs, transA=turned[0], transB=turned[1], alpha=maybe(g, 0.5), beta=maybe(g, 0.0, -2.0))


@rule("Einsum")
def _einsum(g, op):
    x = g.value("f", range(1, 5))
    sizes = dict(zip("abcdef", [*g.shape(x), *g.sizes(2)], strict=False))
    others = [g.rng.choices(list(sizes), k=g.rng.randint(1, 3)) for _ in range(g.rng.randint(0, 2))]
    terms = ["".join(term) for term in (list(sizes)[: len(g.shape(x))], *others)]
    letters = sorted(set("".join(terms)))
    result = "->" + "".join(g.rng.sample(letters, g.rng.randint(0, len(letters)))) if g.chance(0.8) else ""
    equation = ",".join(terms) + result
    if result and "a" in result and all(term.count("a") <= 1 for term in terms) and g.chance(0.2):
        equation = equation.replace("a", "...")
    operands = [g.fresh([sizes[letter] for letter in term], g.values[x].dtype) for term in others]
    g.node(op, [x, *operands], equation=equation)


def _window(g, x):
    rank = len(g.shape(x)) - 2
    taps = [g.rng.randint(1, 4) for _ in range(rank)]
    strides, dilations = (maybe(g, [g.rng.randint(1, most) for _ in taps]) for most in (3, 2))
    fields = {"kernel_shape": taps, "strides": strides, "dilations": dilations}
    if g.chance(0.3):
        return fields | {"auto_pad": g.rng.choice(["SAME_UPPER", "SAME_LOWER", "VALID"])}
    return fields | {"pads": maybe(g, *[[g.rng.randrange(n) for n in taps * 2]] * 3)}


@rule("Conv ConvTranspose")
def _convolution(g, op):
    x = g.value("f", _IMAGES)
    channels, dtype, fields = g.shape(x)[1], g.values[x].dtype, _window(g, x)
    groups, filters, taps = _divisor(g, channels), g.rng.choice([1, 2, 3, 8]), fields["kernel_shape"]
    shape = [groups * filters, channels // groups] if op == "Conv" else [channels, filters]
    if op == "ConvTranspose":
        strides, dilations = (fields[name] or [1] * len(taps) for name in ("strides", "dilations"))
        fields["output_padding"] = maybe(g, [g.rng.randrange(stride) for stride in strides])
        whole = [
            (n - 1) * s + (k - 1) * d + 1 for n, s, k, d in zip(g.shape(x)[2:], strides, taps, dilations, strict=True)
        ]
        if g.chance(0.3):
            fields |= {"output_shape": [max(n + g.rng.randint(-3, 1), 1) for n in whole], "pads": None}
    bias = g.fresh([groups * filters], dtype, 0.8) if g.chance(0.6) else ""
    g.node(op, [x, g.fresh(shape + taps, dtype, 0.8), bias], group=groups, **fields)


@rule("MaxPool AveragePool LpPool GlobalAveragePool GlobalMaxPool GlobalLpPool")
def _pool(g, op):
    x = g.value("fu" if op == "MaxPool" else "f", _IMAGES)
    fields = {} if "Global" in op else _window(g, x)
    result = g.node(op, [x], ceil_mode=flag(g), count_include_pad=flag(g), p=maybe(g, 1, 3), **fields)
    if not g.values[result].size:
        raise Unfit
    same = np.ceil(np.divide(g.shape(x)[2:], fields.get("strides") or 1)).tolist()
    if fields.get("auto_pad", "").startswith("SAME") and list(g.shape(result)[2:]) != same:
        raise Unfit  # with dilations, ONNX Runtime may give the wrong shape
    if fields and np.less(g.shape(x)[2:], fields.get("dilations") or 1).any():  # a window could miss the input
        raise Unfit


@rule("Resize Upsample")
def _resize(g, op):
    x, mode = g.value("fu", (2, 3, 4, 4, 4, 5)), g.rng.choice(["nearest", "linear", "cubic"])
    shape = g.shape(x)
    axes = list(range(2 * (len(shape) > 2), len(shape)))
    is_listed = g.opset >= 18 and g.chance(0.3)
    scales = [g.rng.choice([0.3, 0.5, 0.7, 1 / 3, 1, 1.1, 1.2, 1.5, 2, 2, 7 / 3, 3]) for _ in axes]
    amounts = {"scales": np.float32([1] * axes[0] * (not is_listed) + scales)}
    if g.opset >= 11 and g.chance(0.5):
        sizes = [*shape[: axes[0] * (not is_listed)], *(g.rng.randint(1, 40) for _ in axes)]
        amounts = {"sizes": sizes, "scales": np.float32([]) if g.opset < 13 else None}
    ways = ["half_pixel", "pytorch_half_pixel", "align_corners", "asymmetric"] + ["half_pixel_symmetric"] * (
        g.opset > 18
    )
    fields = {
        "coordinate_transformation_mode": maybe(g, *ways),
        "nearest_mode": maybe(g, "floor", "ceil", "round_prefer_floor", "round_prefer_ceil"),
        "roi": np.float32([]) if g.opset < 13 else None,
        "exclude_outside": maybe(g, 0, 1) if mode == "cubic" else None,
        "antialias": maybe(g, None, 1) if mode != "nearest" and g.values[x].dtype.kind == "f" else None,
    }
    g.node(op, [x], mode=mode, axes=axes if is_listed else None, **amounts, **fields)


@rule("Reshape")
def _reshape(g, op):
    x = g.value(ANY)
    left, shape = g.values[x].size, []
    for _ in range(g.rng.randint(0, 3)):
        shape.append(_divisor(g, left))
        left //= shape[-1]
    shape = g.rng.sample([*shape, g.rng.choice([left, -1])], len(shape) + 1)
    g.node(op, [x], shape=[0 if (n,) == g.shape(x)[at : at + 1] and g.chance(0.3) else n for at, n in enumerate(shape)])


@rule("Squeeze Unsqueeze")
def _unit_axes(g, op):
    x = g.value(ANY)
    ones = [axis for axis, size in enumerate(g.shape(x)) if size == 1 and g.chance(0.7)]
    g.node(op, [x], axes=(ones or None) if op == "Squeeze" else [g.axis(len(g.shape(x)) + 1)])


@rule("Transpose")
def _transpose(g, op):
    x = g.value(ANY, range(2, 6))
    g.node(op, [x], perm=maybe(g, *[g.rng.sample(range(len(g.shape(x))), len(g.shape(x)))] * 5))


@rule("Expand Tile")
def _repeat(g, op):
    x = g.value(ANY, _SOME)
    grown = [g.rng.choice([1, 3] if size == 1 else [1, size]) for size in [1] * g.rng.randint(0, 1) + [*g.shape(x)]]
    g.node(op, [x], shape=grown, repeats=[g.rng.randint(1, 3) for _ in g.shape(x)])


@rule("Slice")
def _slice(g, op):
    x = g.value(ANY, _SOME)
    axes = g.axes(len(g.shape(x)))
    steps = [g.rng.choice([1, 1, 2, 3, -1, -2]) if g.opset >= 10 else 1 for _ in axes]
    starts, ends = [], []
    for axis, step in zip(axes, steps, strict=True):
        size = g.shape(x)[axis]
        start, end = sorted(g.rng.randint(0, size + 1) for _ in range(2))[:: 1 if step > 0 else -1]
        starts.append(g.rng.choice([start, start, start - size, -size - 3]))
        ends.append(g.rng.choice([end, end - size, 2**62 * np.sign(step).item()]))
    if not g.values[g.node(op, [x], starts=starts, ends=ends, axes=axes, steps=steps)].size and g.chance(0.9):
        raise Unfit


@rule("Split")
def _split(g, op):
    x, parts = g.value(ANY, _SOME), g.rng.randint(1, 3)
    axis = g.axis(len(g.shape(x)))
    cuts = [0, *sorted(g.rng.randint(1, max(g.shape(x)[axis] - 1, 1)) for _ in range(parts - 1)), g.shape(x)[axis]]
    g.node(op, [x], parts, axis=axis, **({"split": np.diff(cuts)} if g.chance(0.6) else {"num_outputs": parts}))


@rule("Concat")
def _concat(g, op):
    x = g.value(ANY, _SOME)
    axis, parts = g.axis(len(g.shape(x))), [x]
    for _ in range(g.rng.randint(0, 3)):
        shape = list(g.shape(x))
        shape[axis] = g.rng.randint(0, 4)
        parts.append(x if g.chance(0.2) else g.fresh(shape, g.values[x].dtype))
    g.node(op, g.rng.sample(parts, len(parts)), axis=axis)


@rule("Pad")
def _pad(g, op):
    x, mode = g.value(NUMBERS, _SOME), maybe(g, "constant", "reflect", "edge", *["wrap"] * (g.opset >= 19))
    axes = maybe(g, g.axes(len(g.shape(x)))) if g.opset >= 18 else None
    sizes = [g.shape(x)[axis] for axis in axes or range(len(g.shape(x)))]
    pads = [g.rng.choice([0, 0, 1, 2, -1]) if size > 3 or mode in (None, "edge") else 0 for size in sizes * 2]
    fill = g.drawn((), g.values[x].dtype) if g.chance(0.5) else None
    g.node(op, [x], mode=mode, pads=pads, axes=axes, constant_value=fill, value=fill)


@rule("Trilu")
def _trilu(g, op):
    g.node(op, [g.value(ANY, range(2, 6))], k=maybe(g, -2, 0, 1, 40), upper=flag(g))


@rule("DepthToSpace")
def _depth_to_space(g, op):
    x, size = g.value("f", [4]), g.rng.randint(1, 3)
    x = g.node("Concat", [x] * size**2, axis=1) if g.shape(x)[1] % size**2 else x
    g.node(op, [x], blocksize=size, mode=maybe(g, "DCR", "CRD"))


def _indices(g, shape, limits, dtype="i8"):
    if not np.all(limits):
        raise Unfit
    array = np.asarray(g.numbers.integers(-np.asarray(limits) * (g.opset >= 11), limits, shape), dtype)
    return g.constant(array) if g.chance(0.5) else g.input(array, limits)


@rule("Gather GatherElements")
def _gather(g, op):
    x = g.value(ANY, range(1, 5))
    axis = g.axis(len(g.shape(x)))
    shape = g.sizes(g.rng.randint(0, 2)) if op == "Gather" else [g.rng.randint(1, max(n, 1)) for n in g.shape(x)]
    g.node(op, [x, _indices(g, shape, g.shape(x)[axis], g.rng.choice(["i8", "i4"]))], axis=axis)


@rule("GatherND")
def _gather_nd(g, op):
    x = g.value(ANY, _SOME)
    shape = g.shape(x)
    batch = g.rng.randrange(len(shape)) if g.opset >= 12 else 0
    limits = shape[batch : g.rng.randint(batch + 1, len(shape))]
    g.node(op, [x, _indices(g, [*shape[:batch], *g.sizes(g.rng.randint(0, 1)), len(limits)], limits)], batch_dims=batch)


@rule("ScatterND ScatterElements Scatter")
def _scatter(g, op):
    x = g.value("fi", range(1, 5))
    shape, reduction = g.shape(x), maybe(g, "add", "mul", "max", "min") if g.opset >= 18 and g.chance(0.5) else None
    if not g.values[x].size:
        raise Unfit
    axis, depth = g.axis(len(shape)), g.rng.randint(1, len(shape))
    if op != "ScatterND":
        shuffled = g.numbers.random(shape).argsort(axis) // (2 if reduction else 1)
        indices = shuffled[tuple(slice(g.rng.randint(1, size)) for size in shape)]
    elif g.chance(0.5):
        slices = [range(g.rng.randrange(size), size, g.rng.randint(1, 2))[:3] for size in shape[:depth]]
        indices = np.stack(np.meshgrid(*slices, indexing="ij"), -1)
    else:
        places = int(np.prod(shape[:depth]))
        chosen = g.numbers.choice(places, g.rng.randint(1, min(places, 9)), replace=bool(reduction))
        indices = np.stack(np.unravel_index(chosen, shape[:depth]), -1) - np.array(shape[:depth]) * g.chance(0.2)
    updates = g.fresh(indices.shape if op != "ScatterND" else indices.shape[:-1] + shape[depth:], g.values[x].dtype)
    indices = indices.astype("i8")
    given = g.constant(indices) if g.chance(0.5) else g.input(indices, FIXED)
    g.node(op, [x, given, updates], axis=axis, reduction=reduction)


@rule("Shape Size ConstantOfShape Range Constant")
def _from_shapes(g, op):
    x = g.value(ANY, _SOME)
    if op == "Constant":
        return g.node(op, [], value=numpy_helper.from_array(g.drawn(g.sizes(2), g.float)))
    if op == "ConstantOfShape":
        return g.node(op, [g.node("Shape", [x])], value=maybe(g, numpy_helper.from_array(g.drawn([1], g.float))))
    if op == "Range" and g.chance(0.5):
        return g.node(op, [g.constant(0, "i8"), g.node("Size", [x]), g.constant(g.rng.choice([1, 7]), "i8")])
    if op == "Range":
        return g.node(
            op, [g.constant(number, "f4") for number in g.rng.choice([(0, 1, 0.1), (5, -2, -0.7), (0, 9, 2)])]
        )
    return g.node(op, [x], start=maybe(g, 1, -1), end=maybe(g, 9, -1))


@rule("If")
def _if(g, op):
    x = g.value("f", _SOME)
    size = g.node("Gather", [g.node("Shape", [x]), g.constant(0, "i8")])
    condition = g.node("Equal", [size, g.constant(g.rng.choice([1, g.shape(x)[0]]), "i8")])

    def branch(name, inner):
        return helper.make_graph([helper.make_node(inner, [x], [name])], name, [], [ValueInfoProto(name=name)])

    g.node(op, [condition], then_branch=branch(f"{size}_a", "Neg"), else_branch=branch(f"{size}_b", "Tanh"))


@rule("Attention")
def _attention(g, op):
    q = g.value("f", [4])
    (batch, heads, length, width), dtype = g.shape(q), g.values[q].dtype
    shared, [keys, depth] = _divisor(g, heads), g.sizes(2)
    k, v = (g.fresh([batch, shared, keys, last], dtype, 0.1) for last in (width, depth))
    mask = g.fresh([length, keys], g.rng.choice(["?", dtype])) if g.chance(0.5) else ""
    g.node(op, [q, k, v, mask], is_causal=flag(g), scale=maybe(g, 0.3), softcap=maybe(g, 5.0))


@rule("RotaryEmbedding")
def _rotary(g, op):
    x = g.value("f", [4])
    x = g.node("Concat", [x, x], axis=3) if g.shape(x)[3] % 2 else x
    batch, _, length, width = g.shape(x)
    half, rows = g.rng.randint(1, max(width // 2, 1)), length + 3
    has_positions = g.chance(0.6)
    tables = [g.fresh([rows, half] if has_positions else [batch, length, half], g.values[x].dtype) for _ in range(2)]
    positions = [g.constant(g.numbers.integers(0, rows, (batch, length)))] if has_positions else []
    g.node(op, [x, *tables, *positions], interleaved=flag(g), rotary_embedding_dim=2 * half)


@rule("BitwiseAnd BitwiseOr BitwiseXor BitwiseNot BitShift")
def _bits(g, op):
    x = g.value("u" if op == "BitShift" else "iu")
    other = g.constant(g.numbers.integers(0, 8, g.shape(x)[-1:]), "u1") if op == "BitShift" else g.beside(x)
    g.node(op, [x, other][: 1 if op == "BitwiseNot" else 2], direction=g.rng.choice(["LEFT", "RIGHT"]))


@rule("LpNormalization MeanVarianceNormalization LRN")
def _other_normalisation(g, op):
    x = g.value("f", [4])
    fields = {"size": g.rng.choice([1, 3, 5]), "alpha": maybe(g, 0.5), "beta": maybe(g, 0.5), "bias": maybe(g, 2.0)}
    if op[0] == "M" and np.prod(g.shape(x)) < 8 * g.shape(x)[1]:  # too few for a variance
        raise Unfit
    g.node(op, [x], axis=g.axis(4), p=maybe(g, 1), **fields)


@rule("TopK")
def _top(g, op):
    x = g.value("fi", _SOME)
    axis = g.axis(len(g.shape(x)))
    k = g.rng.randint(1, max(g.shape(x)[axis], 1))
    x = g.input(g.values[x]) if g.values[x].dtype.kind == "f" else x  # rounding would decide between computed ties
    g.node(op, [x], 2, axis=axis, k=k, K=[k], largest=flag(g))


@rule("SpaceToDepth CenterCropPad EyeLike")
def _rearrangement(g, op):
    x = g.value("f", [2 if op == "EyeLike" else 4])
    size, axes = _divisor(g, int(np.gcd(*g.shape(x)[-2:]))), g.axes(len(g.shape(x)))
    g.node(op, [x], blocksize=size, k=maybe(g, -1, 2), axes=axes, shape=g.sizes(len(axes)))


@rule("OneHot")
def _one_hot(g, op):
    depth, shape = g.rng.randint(1, 9), g.sizes(g.rng.randint(1, 2))
    inputs = [_indices(g, shape, depth), g.constant(depth, "i8"), g.fresh([2], "f4")]
    g.node(op, inputs, axis=g.axis(len(shape) + 1))


def _lengths(g, batch, steps):
    return g.input(g.numbers.integers(1, max(steps, 1) + 1, batch), FIXED)


@rule("ReverseSequence")
def _reverse_sequence(g, op):
    x, time = g.value("f", range(2, 5)), g.rng.randint(0, 1)
    g.node(op, [x, _lengths(g, g.shape(x)[1 - time], g.shape(x)[time])], time_axis=time, batch_axis=1 - time)


@rule("TensorScatter")
def _tensor_scatter(g, op):
    x = g.value("f", [3, 4])
    if not g.values[x].size:
        raise Unfit
    *outer, length, width = g.shape(x)
    new = g.rng.randint(1, length)
    starts = g.input(g.numbers.integers(0, length - new + 1, outer[0]), FIXED)
    g.node(op, [x, g.fresh([*outer, new, width], g.values[x].dtype), starts], mode=maybe(g, "circular"))


@rule("RNN GRU LSTM")
def _recurrent(g, op):
    x, direction, size = g.value("f", [3]), maybe(g, "reverse", "bidirectional"), g.rng.choice([1, 3, 8, 17])
    (steps, batch, width), dtype, ways = g.shape(x), g.values[x].dtype, 1 + (direction == "bidirectional")
    if not g.values[x].size:
        raise Unfit

    def weights(*shape, chance=1.0):
        return g.constant(g.drawn([ways, *shape], "f8") / 3, dtype) if g.chance(chance) else ""

    gates = size * {"RNN": 1, "GRU": 3, "LSTM": 4}[op]
    lengths = g.input(g.numbers.integers(1, steps + 1, batch).astype("i4"), FIXED) if g.chance(0.3) else ""
    inputs = [x, weights(gates, width), weights(gates, size), weights(2 * gates, chance=0.7), lengths]
    inputs += [g.fresh([ways, batch, size], dtype) if g.chance(0.5) else "" for _ in range(1 + (op == "LSTM"))]
    inputs += [weights(3 * size, chance=0.3)] * (op == "LSTM")
    fields = {"direction": direction, "linear_before_reset": flag(g), "clip": maybe(g, None, 1.5)}
    g.node(op, inputs, g.rng.randint(1, 2 + (op == "LSTM")), hidden_size=size, **fields)


@rule("Scan")
def _scan(g, op):
    x = g.value("f", range(2, 5))
    if g.opset < 9 or not g.values[x].size:
        raise Unfit
    axis, (s, item, new, shown) = g.rng.randrange(len(g.shape(x))), (f"{x}_{len(g.nodes)}{n}" for n in "abcd")
    state = g.fresh(np.delete(g.shape(x), axis).tolist(), g.values[x].dtype)
    nodes = [helper.make_node("Add", [s, item], [new]), helper.make_node("Tanh", [new], [shown])]
    body = helper.make_graph(
        nodes, "body", *([ValueInfoProto(name=n) for n in two] for two in ([s, item], [new, shown]))
    )
    ways = {f"scan_{side}_directions": [g.rng.randint(0, 1)] for side in ("input", "output")}
    g.node(op, [state, x], 2, body=body, num_scan_inputs=1, scan_input_axes=[axis], **ways)


@rule("GridSample AffineGrid")
def _sampling(g, op):
    x, aligned = g.value("f", [4]), flag(g)
    if not g.values[x].size:
        raise Unfit
    sizes, batch = [g.rng.randint(2, 9) for _ in "hw"], g.shape(x)[0]
    if op == "AffineGrid":
        return g.node(op, [g.fresh([batch, 2, 3], "f4")], size=[batch, 1, *sizes], align_corners=aligned)
    grid = g.input(g.drawn([batch, *sizes, 2], g.values[x].dtype), FIXED)
    mode = g.rng.choice(["nearest", *(("" if g.opset >= 20 else "bi") + name for name in ("linear", "cubic"))])
    padding = maybe(g, "border", "reflection") if "cubic" not in mode else None  # ONNX Runtime's differs from PyTorch's
    return g.node(op, [x, grid], mode=mode, padding_mode=padding, align_corners=aligned)


@rule("Col2Im MaxUnpool")
def _unfolding(g, op):
    image, taps, strides = ([g.rng.randint(low, high) for _ in "hw"] for low, high in ((3, 9), (1, 3), (1, 3)))
    windows = [(size - tap) // stride + 1 for size, tap, stride in zip(image, taps, strides, strict=True)]
    if op == "Col2Im":
        columns = g.fresh([2, 3 * int(np.prod(taps)), int(np.prod(windows))], "f4", 0.1)
        return g.node(op, [columns], image_shape=image, block_shape=taps, strides=strides)
    places = g.numbers.permutation(2 * int(np.prod(windows) * np.prod(taps)))[: 2 * int(np.prod(windows))]
    inputs = [g.fresh([1, 2, *windows], "f4", 0.1), g.input(places.reshape(1, 2, *windows), FIXED)]
    return g.node(op, inputs, kernel_shape=taps, strides=taps)


@rule("HammingWindow")
def _taper(g, op):
    g.node(op, [g.constant(g.rng.randint(2, 30), "i8")], periodic=flag(g))


@rule("DFT STFT")
def _spectrum(g, op):
    x = g.input(g.drawn([2, length := g.rng.randint(4, 40), 1], "f4"), FIXED)
    if op == "DFT":
        return g.node(op, [x], axis=1, onesided=flag(g))
    window = g.fresh([g.rng.randint(2, length)], "f4", 1)
    return g.node(op, [x], frame_step=g.rng.randint(1, 5), window=window, onesided=flag(g))


def _codes(g, shape, dtype, constant):
    """Of 7 bits if they are signed, since ONNX Runtime's products may saturate otherwise."""
    array = np.asarray(g.numbers.integers(*((0, 256) if dtype == "u1" else (-64, 64)), shape), dtype)
    return g.constant(array) if g.chance(constant) else g.input(array)


def _grid(g, shape, dtype, is_centred=False):
    scale = g.constant(g.numbers.uniform(0.01, 0.05, shape), "f4")
    return [scale, g.constant(np.zeros(shape), dtype) if is_centred else _codes(g, shape, dtype, 1)]


@rule("QuantizeLinear DequantizeLinear DynamicQuantizeLinear")
def _quantisation(g, op):
    x, dtype = g.value("f", _SOME), g.rng.choice(["u1", "i1"])
    x = g.node("Cast", [g.node("Tanh", [x])], to=1) if g.values[x].size else g.value("f", [])
    if op[0] == "D" and op[1] == "y":
        return g.node(op, [x], 3)
    axis, shape, block = g.axis(len(g.shape(x))), [], None
    if g.opset >= 13 and g.chance(0.5):
        shape = [g.shape(x)[axis]]
    elif g.opset >= 21 and g.chance(0.6):
        shape, block = list(g.shape(x)), g.rng.choice([2, 4])
        shape[axis] = -(-shape[axis] // block)
    grid = _grid(g, shape, dtype)
    codes = g.node("QuantizeLinear", [x, *grid], axis=axis, block_size=block)
    return g.node(op, [codes, *grid], axis=axis, block_size=block) if op[0] == "D" else codes


@rule("MatMulInteger QLinearMatMul ConvInteger QLinearConv")
def _integer_product(g, op):
    left, right = g.rng.choice([("u1", "i1"), ("u1", "u1"), ("i1", "i1")])
    x = _codes(g, [g.rng.randint(1, 9) for _ in range(4)], left, 0)
    filters, fields = g.rng.choice([1, 3, 16, 33]), {}
    shape = [g.shape(x)[-1], filters]
    if "Conv" in op:
        fields = _window(g, x) | {"group": (groups := _divisor(g, g.shape(x)[1]))}
        shape = [filters := filters * groups, g.shape(x)[1] // groups, *fields["kernel_shape"]]
    w, by_filter = _codes(g, shape, right, 0.8), [filters] if op != "ConvInteger" and g.chance(0.5) else []
    first, second = _grid(g, [], left), _grid(g, by_filter, right, bool(by_filter) and "Conv" in op)
    if "Integer" in op:
        return g.node(op, [x, w, first[1], second[1]], **fields)
    bias = [g.fresh([filters], "i4", 1)] * ("Conv" in op and g.chance(0.5))
    return g.node(op, [x, *first, w, *second, g.constant(0.3, "f4"), _codes(g, [], left, 1), *bias], **fields)
