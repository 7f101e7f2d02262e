"""A model's inputs, with a size or a range for every symbolic dimension."""

import ast
import operator
import re
from collections.abc import Callable, Mapping
from functools import reduce

from google.protobuf.message import DecodeError
from onnx import ModelProto

from compiler.errors import ModelError
from compiler.frontend.limits import EXTENT
from compiler.frontend.signature import Signature, formula_of, open_sizes
from compiler.graph.tensors import Shape
from compiler.ir.dtypes import DType
from compiler.ir.expr import Size
from compiler.ir.sizes import Formula, capacity, extent_of, larger, least, smaller
from compiler.model_options import ModelOptions
from compiler.onnx.node import Unsupported, dtype_of
from compiler.ranges import Params, ranges_of

_LONGEST_FORMULA = 100  # characters
_ARITHMETIC: dict[type[ast.AST], Callable[[int, int], int]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.FloorDiv: lambda a, b: a // b if b else 0,
    ast.Mod: lambda a, b: a % b if b else 0,
}

Declared = dict[str, tuple[DType, list[int | str]]]


def input_types(model: ModelProto, params: Params) -> dict[str, tuple[DType, Shape]]:
    """An input that has a default counts as a weight. A dimension with no name gets one such as `image_0`.

    A dimension whose name is a formula, such as `past + length`, follows from its parts unless it is given itself.
    """
    declared = _declared(model)
    values = {size.name: extent_of(size) for size in _sizes(declared, params)}

    def extent(dimension: int | str) -> int:
        if isinstance(dimension, int):
            return dimension
        value = values[dimension] if dimension in values else _evaluated(dimension, values.__getitem__)
        if value is None or least(value) < 0 or capacity(value) > EXTENT:
            raise ModelError(f"dimension {dimension} must stay from 0 to {EXTENT:,}, but its parts take it outside")
        return value

    return {name: (dtype, tuple(map(extent, dimensions))) for name, (dtype, dimensions) in declared.items()}


def sizes_of(model: ModelProto, params: Params) -> tuple[Size, ...]:
    """The dimensions that vary, in the order in which the inputs first have them."""
    return tuple(size for size in _sizes(_declared(model), params) if size.low < size.high)


def state_pairs(model: ModelProto, options: ModelOptions) -> dict[str, str]:
    return options.state_pairs([output.name for output in model.graph.output], list(_declared(model)))


def with_total_length(model: ModelProto, pairs: Mapping[str, str], params: Params) -> None:
    """Decoders often give their mask a dimension of its own, such as `total`. If the state's outputs have that where
    its inputs have `past`, and the other inputs have one more dimension, `new`, it is renamed `past + new`."""
    declared = _declared(model)
    outputs = {value.name: value.type.tensor_type.shape.dim for value in model.graph.output}
    of_state, of_others = (
        {size for name, (_, sizes) in declared.items() if (name in pairs.values()) == side for size in sizes}
        for side in (True, False)
    )
    own = {size for size in of_others - of_state if isinstance(size, str) and _parts(size) == [size]}
    grown = {(old, new.dim_param) for n in pairs for old, new in zip(declared[pairs[n]][1], outputs[n], strict=False)}
    for past, total in ((past, total) for past, total in grown if total in own and len(own) == 2):
        formula = f"{past} + {min(own - {total})}"
        if total in params:
            raise ModelError(f"dimension {total} is the length of the state, {formula}, so give it no size of its own")
        for size in (size for value in model.graph.input for size in value.type.tensor_type.shape.dim):
            if size.dim_param == total:
                size.dim_param = formula


def open_signature(content: memoryview, params: Params) -> Signature:
    """The inputs and outputs of an ONNX file, before the dimensions that `params` leaves out are known."""
    try:
        model = ModelProto.FromString(bytes(content))
    except DecodeError:
        raise ModelError("the file is damaged, or is not an ONNX model") from None
    declared = _declared(model)
    dimensions = [size for _, sizes in declared.values() for size in sizes if isinstance(size, str)]
    sizes = open_sizes([part for name in dimensions for part in ([name] if name in params else _parts(name))], params)
    known = {**params, **{size["name"]: ["size", position] for position, size in enumerate(sizes)}}

    def extent(dimension: int | str) -> Formula:
        if isinstance(dimension, int):
            return dimension
        found = known[dimension] if dimension in known else formula_of(ast.parse(dimension, mode="eval").body, known)
        if found is None:
            raise ModelError(f"dimension {dimension} cannot be worked backwards from a shape; give it in `params`")
        return found

    inputs = [
        {"name": name, "dtype": dtype.value, "shape": list(map(extent, shape)), "const": False, "layout": None}
        for name, (dtype, shape) in declared.items()
    ]
    outputs = [{"name": output.name, "shape": None} for output in model.graph.output]
    return Signature(name="model", sizes=sizes, inputs=inputs, outputs=outputs)


def _declared(model: ModelProto) -> Declared:
    weights = {tensor.name for tensor in model.graph.initializer}
    declared: Declared = {}
    for value in (value for value in model.graph.input if value.name not in weights):
        if not value.type.HasField("tensor_type"):
            raise ModelError(f"input {value.name!a} is not a dense tensor, and only those are supported")
        sizes = [
            size.dim_value
            if size.HasField("dim_value") and size.dim_value >= 0
            else size.dim_param or f"{value.name}_{axis}"
            for axis, size in enumerate(value.type.tensor_type.shape.dim)
        ]
        try:
            declared[value.name] = dtype_of(value.type.tensor_type.elem_type), sizes
        except Unsupported as cause:
            raise ModelError(f"input {value.name!a} has {cause}, which is not supported") from None
    return declared


def _sizes(declared: Declared, params: Params) -> list[Size]:
    """Each parameter that the dimensions need. One that is a plain number has a range of one value."""
    dimensions = [size for _, sizes in declared.values() for size in sizes if isinstance(size, str)]
    symbols = list(dict.fromkeys(part for name in dimensions for part in ([name] if name in params else _parts(name))))
    if missing := [name for name in symbols if name not in params]:
        raise ModelError(f"give each symbolic dimension a size, as in -p {missing[0]}=1; missing: {', '.join(missing)}")
    try:
        ends = {name: (given.low, given.high) for name, given in ranges_of(params).items()}
    except ValueError as error:
        raise ModelError(str(error)) from None
    for name, size in params.items():
        if name not in symbols:
            raise ModelError(f"the model has no symbolic dimension {name}; it has {', '.join(symbols) or 'none'}")
        for end in ends.setdefault(name, (size, size)):
            if not isinstance(end, int) or not 0 <= end <= EXTENT:
                raise ModelError(f"dimension {name} must be a whole number from 0 to {EXTENT:,}, not {end}")
    return [Size(name, *map(int, ends[name])) for name in symbols]


def _parts(dimension: str) -> list[str]:
    """The names in a dimension's formula, or else its own name."""
    names: list[str] = []

    def noted(name: str) -> int:
        names.append(name)
        return 1

    return names if _evaluated(dimension, noted) is not None and names else [dimension]


def _evaluated(dimension: str, value_of: Callable[[str], int]) -> int | None:
    """The value of a formula as PyTorch writes one, or `None` if the text is not one. It is parsed, and never run."""

    def value(node: ast.expr) -> int:
        match node:
            case ast.Name(name):
                return value_of(name)
            case ast.Constant(number) if type(number) is int:
                return number
            case ast.UnaryOp(ast.USub(), operand):
                return -value(operand)
            case ast.BinOp(a, op, b) if type(op) in _ARITHMETIC:
                return _ARITHMETIC[type(op)](value(a), value(b))
            case ast.Call(ast.Name("floor"), [ast.BinOp(a, ast.Div(), b)], []):
                return _ARITHMETIC[ast.FloorDiv](value(a), value(b))
            case ast.Call(ast.Name("Max" | "Min" as name), [_, *_] as operands, []):
                return reduce(larger if name == "Max" else smaller, map(value, operands))
        raise SyntaxError

    is_word = re.fullmatch(r"[\w-]+", dimension)  # `batch-size` is one name
    if is_word or len(dimension) > _LONGEST_FORMULA or not re.fullmatch(r"[\w +*/%(),-]+", dimension, re.ASCII):
        return None
    try:
        return value(ast.parse(dimension, mode="eval").body)
    except SyntaxError:
        return None
