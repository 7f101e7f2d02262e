"""From a model's nodes to tensors with formulas. Whatever depends only on constants and shapes is worked out here."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from math import prod
from typing import Any

import numpy as np
from onnx import AttributeProto, FunctionProto, ModelProto, NodeProto, TypeProto, defs, helper, numpy_helper
from onnx.reference import ReferenceEvaluator
from onnx.shape_inference import infer_node_outputs

import compiler.onnx.operators  # noqa: F401
from compiler.errors import ModelError
from compiler.frontend.limits import GIB, RANK, TENSOR_BYTES
from compiler.onnx.layouts import stored
from compiler.onnx.node import TRANSLATORS, Node, Unsupported, dtype_of, element_type_of
from compiler.onnx.reading import STANDARD_DOMAINS, brief, opset_of
from compiler.onnx.signature import input_types
from compiler.onnx.terms import Array, Shape, Tensor, given, loads

_OF_SHAPES = ("Shape", "Size")
_OF_CONSTANTS = ("Constant", "ConstantOfShape", "Range")
_BY_THEIR_FUNCTIONS = ("Attention", "GroupNormalization", "RotaryEmbedding")  # which the standard gives
SUPPORTED = sorted({*TRANSLATORS, *_OF_SHAPES, *_OF_CONSTANTS, *_BY_THEIR_FUNCTIONS})

FOLDED_BYTES = 2 * GIB
_SHAPE_LIKE = 64  # elements: a larger constant decides no shape


@dataclass(frozen=True)
class _Unknown:
    """What comes of an unsupported node. Where its type is known, later nodes can still be judged."""

    type: TypeProto | None = None


Value = Tensor | Array | _Unknown


def translate(model: ModelProto, params: Mapping[str, float]) -> tuple[dict[str, Tensor], dict[str, Tensor]]:
    """The inputs and the outputs, by name. Each output is a tensor of its own, in row-major order."""
    translation, graph = _Translation(opset_of(model)), model.graph
    inputs = {name: given(*typed) for name, typed in input_types(model, params).items()}
    try:
        values: dict[str, Value] = {tensor.name: numpy_helper.to_array(tensor) for tensor in graph.initializer}
    except (ValueError, TypeError, KeyError) as error:
        raise ModelError(f"the model's weights are damaged: {brief(error)}") from None
    values |= inputs
    for position, node in _needed(graph.node, {output.name for output in graph.output}):
        try:
            translation.add(node, values)
        except Unsupported as cause:
            translation.refused.append(
                f"{node.domain}{'.' * bool(node.domain)}{node.op_type} {_name(node, position)}: {cause}"
            )
        except MemoryError:
            raise
        except Exception as error:  # ONNX's inference and evaluator have no one exception for what they cannot take
            raise ModelError(f"{node.op_type} {_name(node, position)} is faulty: {brief(error)}") from error
    if refused := translation.refused:
        raise ModelError(
            f"{len(refused)} of the model's nodes {'is' if len(refused) == 1 else 'are'} not supported:", refused
        )
    try:
        return inputs, {output.name: stored(translation.tensor(values[output.name])) for output in graph.output}
    except Unsupported as cause:
        raise ModelError(f"an output has {cause}, which is not supported") from None


class _Translation:
    def __init__(self, opset: int) -> None:
        self.opset = opset
        self.refused: list[str] = []
        self._folded_bytes = 0
        self._constants: dict[int, Tensor] = {}  # by their array's identity, so that shared weights are stored once

    def add(self, node: NodeProto, values: dict[str, Value]) -> None:
        names = [name for name in node.output if name]
        values |= dict.fromkeys(names, _Unknown())
        if node.domain not in STANDARD_DOMAINS or any(a.HasField("g") for a in node.attribute):
            raise Unsupported("there is no translation for it")
        operands = {name: values[name] for name in node.input if name}
        types = {name: found for name, value in operands.items() if (found := _type_of(value))}
        known = {name: data for name, value in operands.items() if (data := _data_of(value)) is not None}
        if node.op_type == "Pad" and (axes := "".join(node.input[3:])) in known:
            known[axes] = known[axes].astype(np.int64)  # ONNX allows int32, which its inference cannot read
        schema, inferred = defs.get_schema(node.op_type, self.opset), {}
        if len(types) == len(operands):
            small = {name: numpy_helper.from_array(data) for name, data in known.items() if data.size <= _SHAPE_LIKE}
            opsets = [helper.make_opsetid("", self.opset)]
            inferred = infer_node_outputs(schema, node, types, small, opset_imports=opsets)
        shapes = [_shape_of(inferred.get(name)) for name in node.output]
        values |= {
            name: _Unknown(inferred[name]) for name, shape in zip(node.output, shapes, strict=True) if shape is not None
        }
        for shape in filter(None, shapes):
            if len(shape) > RANK or prod(max(extent, 1) for extent in shape) > TENSOR_BYTES:
                raise ValueError(f"its result, of shape {shape}, is past the limits on a tensor")

        if node.op_type in _OF_SHAPES and types:
            known = {name: np.broadcast_to(0, _shape_of(found) or ()) for name, found in types.items()}
        if len(known) == len(operands) and None not in shapes[:1] and not _is_random(node):
            self._fold(node, known, shapes, values)
        elif node.op_type not in SUPPORTED:
            raise Unsupported("there is no translation for it")
        elif len(types) < len(operands):
            return
        elif node.op_type in TRANSLATORS:
            self._translate(node, schema, operands, shapes, values)
        elif node.op_type in _BY_THEIR_FUNCTIONS:
            self._expand(node, schema, types, values)
        elif not any(isinstance(value, _Unknown) for value in operands.values()):
            raise Unsupported("the shape of its result depends on data")

    def tensor(self, value: Value) -> Tensor:
        if isinstance(value, Tensor):
            return value
        found = _type_of(value)
        assert found
        dtype = dtype_of(found.tensor_type.elem_type)
        if isinstance(value, _Unknown):
            return given(dtype, _shape_of(found) or ())
        return self._constants.setdefault(id(value), given(dtype, value.shape, value))

    def _fold(
        self, node: NodeProto, known: dict[str, Array], shapes: list[Shape | None], values: dict[str, Value]
    ) -> None:
        self._folded_bytes += sum(4 * prod(shape) for shape in shapes if shape)
        if self._folded_bytes > FOLDED_BYTES:
            raise ValueError(f"the constants that the model works out pass the limit of {FOLDED_BYTES // GIB} GiB")
        with np.errstate(all="ignore"):
            results = ReferenceEvaluator(node, opsets={node.domain: self.opset}).run(None, known)
        values |= {name: np.asarray(result) for name, result in zip(node.output, results, strict=False)}

    def _translate(
        self,
        node: NodeProto,
        schema: defs.OpSchema,
        operands: dict[str, Value],
        shapes: list[Shape | None],
        values: dict[str, Value],
    ) -> None:
        attributes = {name: _plain(attribute) for name, attribute in _attributes(node, schema).items()}
        inputs = [self.tensor(operands[name]) if name else None for name in node.input]
        try:
            results = TRANSLATORS[node.op_type](
                Node(node.op_type, inputs, attributes, [*map(bool, node.output)], shapes)
            )
        except Unsupported:
            # What it wanted as a constant may be one, behind a node that has been refused already.
            if any(isinstance(value, _Unknown) for value in list(operands.values())[1:]):
                return
            raise
        for name, result in zip(node.output, [results] if isinstance(results, Tensor) else results, strict=False):
            values[name] = result
            _credit(result, node.op_type)

    def _expand(self, node: NodeProto, schema: Any, types: dict[str, TypeProto], values: dict[str, Value]) -> None:
        described = [types.get(name, TypeProto()).SerializeToString() for name in node.input]
        version = max(v for v in schema.context_dependent_function_opset_versions if v <= self.opset)
        body = schema.get_context_dependent_function_with_opset_version(version, node.SerializeToString(), described)
        function, attributes = FunctionProto.FromString(body), _attributes(node, schema)
        scope = {inner: values[outer] for inner, outer in zip(function.input, node.input, strict=False) if outer}
        results = {inner: outer for inner, outer in zip(function.output, node.output, strict=False) if outer}
        for _, step in _needed(function.node, set(results)):
            for attribute in [attribute for attribute in step.attribute if attribute.ref_attr_name]:
                step.attribute.remove(attribute)
                if attribute.ref_attr_name in attributes:
                    step.attribute.append(attributes[attribute.ref_attr_name])
                    step.attribute[-1].name = attribute.name
            self.add(step, scope)
        values |= {outer: scope[inner] for inner, outer in results.items()}


def _needed(nodes: Iterable[NodeProto], wanted: set[str]) -> list[tuple[int, NodeProto]]:
    """Those that the outputs depend on. A node with a subgraph may read anything before it."""
    kept, reads_all = [], False
    for position, node in reversed(list(enumerate(nodes))):
        if reads_all or not wanted.isdisjoint(node.output):
            kept.append((position, node))
            wanted.update(filter(None, node.input))
            reads_all |= any(attribute.HasField("g") for attribute in node.attribute)
    return kept[::-1]


def _name(node: NodeProto, position: int) -> str:
    return ascii(node.name[:80]) if node.name else f"(node {position + 1})"


def _is_random(node: NodeProto) -> bool:
    return node.op_type.startswith("Random") or node.op_type in ("Bernoulli", "Dropout", "Multinomial")


def _attributes(node: NodeProto, schema: defs.OpSchema) -> dict[str, AttributeProto]:
    defaults = {name: known.default_value for name, known in schema.attributes.items() if known.default_value.type}
    return defaults | {attribute.name: attribute for attribute in node.attribute}


def _plain(attribute: AttributeProto) -> Any:
    value = helper.get_attribute_value(attribute)
    if isinstance(value, float):
        return float(str(np.float32(value)))  # as its author wrote it
    return value.decode() if isinstance(value, bytes) else value


def _credit(tensor: Tensor, operator: str) -> None:
    if tensor.body is not None and not tensor.origins:
        tensor.origins.append(operator)
        for load in loads(tensor.body):
            _credit(load.tensor, operator)


def _data_of(value: Value) -> Array | None:
    return value.data if isinstance(value, Tensor) else None if isinstance(value, _Unknown) else value


def _type_of(value: Value) -> TypeProto | None:
    if isinstance(value, _Unknown):
        return value.type
    element = (
        element_type_of(value.dtype) if isinstance(value, Tensor) else helper.np_dtype_to_tensor_dtype(value.dtype)
    )
    return helper.make_tensor_type_proto(element, value.shape)


def _shape_of(described: TypeProto | None) -> Shape | None:
    if described is None or not described.tensor_type.HasField("shape"):
        return None
    dimensions = described.tensor_type.shape.dim
    if not all(dimension.HasField("dim_value") for dimension in dimensions):
        return None
    if any(dimension.dim_value < 0 for dimension in dimensions):
        raise ValueError("its result would have a negative size")
    return tuple(dimension.dim_value for dimension in dimensions)
