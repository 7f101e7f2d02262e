"""Builds the graph from a model's nodes. Whatever depends only on constants and shapes is worked out on the way."""

from collections import ChainMap, defaultdict
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from functools import cache
from math import prod
from typing import Any

import numpy as np
from onnx import (
    AttributeProto,
    FunctionProto,
    GraphProto,
    ModelProto,
    NodeProto,
    TensorProto,
    TypeProto,
    defs,
    helper,
    numpy_helper,
)
from onnx.shape_inference import infer_node_outputs

from compiler.errors import ModelError
from compiler.frontend.limits import RANK, TENSOR_BYTES
from compiler.graph import Graph, Tensor, given
from compiler.graph.folding import folded
from compiler.graph.limits import Budget
from compiler.graph.operators.closed_forms import SHAPE_LIKE, elements, listed
from compiler.graph.operators.elementwise import as_tf32, rounded_operand
from compiler.graph.state import with_state
from compiler.ir.dtypes import DType
from compiler.ir.sizes import NeedsFixedSize, capacity
from compiler.model_options import ModelOptions
from compiler.network import Array
from compiler.onnx import folding, fused, fused_attention, placing, quantised, recurrent, resampling  # noqa: F401
from compiler.onnx.compression import LARGE, CompressedModel, with_small_weights
from compiler.onnx.control_flow import CONTROL_FLOW
from compiler.onnx.generators import GENERATORS
from compiler.onnx.node import Node, Unsupported
from compiler.onnx.operators import FUSED, TRANSLATORS
from compiler.onnx.reading import FUSED_DOMAIN, STANDARD_DOMAINS, brief, needed_nodes, node_label, opset_of
from compiler.onnx.signature import input_types, sizes_of, state_pairs, with_total_length
from compiler.onnx.values import Value
from compiler.onnx.weights import OnnxModel
from compiler.ranges import Params

_OF_SHAPES = ("Shape", "Size")
# The standard defines each of these as a function of other operators.
_BY_THEIR_FUNCTIONS = {"Attention", "HammingWindow", "CausalConvWithState", "CenterCropPad", "GeGLU", "GroupedMatMul"}
_BY_THEIR_FUNCTIONS |= {"LinearAttention", "NegativeLogLikelihoodLoss", "Pack", "Unpack"}
_BY_THEIR_FUNCTIONS |= {"RotaryEmbedding", "SoftmaxCrossEntropyLoss", "SwiGLU"}
SUPPORTED = sorted({*TRANSLATORS, *GENERATORS, *_BY_THEIR_FUNCTIONS, *CONTROL_FLOW, "Constant"})

_PRODUCTS = ("Conv", "FusedConv", "FusedGemm", "FusedMatMul", "Gemm", "MatMul")
_NAMED_NODES = 3  # of each unsupported operator

Scope = ChainMap[str, Value]


def translate(whole: OnnxModel, params: Params, options: ModelOptions | None = None) -> Graph:
    """`params` gives each symbolic dimension a size or a range. Raises `ModelError`."""
    options = options or ModelOptions()
    model, pairs = whole.proto, state_pairs(whole.proto, options)
    with_total_length(model, pairs, params)
    translation = _Translation(with_small_weights(whole, options, {}), options.precision)
    inputs = {name: given(*typed) for name, typed in input_types(model, params).items()}
    declared = {value.name: value.type.tensor_type.elem_type for value in model.graph.input}
    results = translation.graph(model.graph, ChainMap({n: Value.passed(t, declared[n]) for n, t in inputs.items()}))
    try:
        outputs = {
            output.name: value.output()
            for output, value in zip(model.graph.output, translation.accepted(results), strict=True)
        }
    except Unsupported as cause:
        raise ModelError(f"an output has {cause}, which is not supported") from None
    return with_state(Graph(inputs, outputs, sizes_of(model, params)), pairs)


def constant_outputs(model: ModelProto) -> list[Array]:
    """The outputs of a model that has no inputs. A 16-bit float that was computed is given as an `f32`."""
    translation = _Translation(OnnxModel(model))
    values = translation.accepted(translation.graph(model.graph, ChainMap()))
    return [np.asarray(tensor.data) for tensor in folded([value.tensor() for value in values], Budget())]


class _Translation:
    def __init__(self, model: OnnxModel, precision: str | None = None) -> None:
        self.opset, self._model = opset_of(model.proto), model
        rounding = as_tf32 if precision == "tf32" else lambda x: rounded_operand(x, DType.bf16)
        self._rounded = cache(rounding) if precision else None
        self._budget = Budget()
        self._function_type: int | None = None  # the element type of the node whose function is being translated
        self._refused: dict[str, list[tuple[str, str]]] = defaultdict(list)  # by operator: each node's name and cause

    def graph(self, graph: GraphProto, outer: Scope) -> list[Value]:
        """Translates the model's graph or a branch of an `If`, and gives its outputs."""
        try:
            scope = outer.new_child({tensor.name: self._weight(tensor) for tensor in graph.initializer})
        except (ValueError, TypeError, KeyError) as error:
            raise ModelError(f"the model's weights are damaged: {brief(error)}") from None
        for position, node in needed_nodes(graph.node, {output.name for output in graph.output}):
            self._function_type = None
            try:
                self.add(node, scope)
            except (Unsupported, NeedsFixedSize) as cause:
                operator, _, name = node_label(node, position).partition(" ")
                self._refused[operator].append((name, str(cause)))
            except MemoryError:
                raise
            except ModelError as error:
                raise ModelError(f"{node_label(node, position)}: {error.cause}") from None
            except Exception as error:  # ONNX's inference and evaluator have no one exception for what they cannot take
                raise ModelError(f"{node_label(node, position)} is faulty: {brief(error)}") from error
        return [scope[output.name] for output in graph.output]

    def _weight(self, tensor: TensorProto) -> Value:
        small = self._model.compressed(tensor) if isinstance(self._model, CompressedModel) else None
        return Value.of(small.tensor(), tensor.data_type) if small else Value.of(self._model.array(tensor))

    def accepted(self, outputs: list[Value]) -> list[Value]:
        """Refuses the model if an output needs an unsupported node. A branch that is not taken needs nothing."""
        if any(value.content is None for value in outputs):
            count = sum(map(len, self._refused.values()))
            cause = f"{count} of the model's nodes {'is' if count == 1 else 'are'} not supported:"
            raise ModelError(cause, (_refusal(*pair) for pair in self._refused.items()))
        return outputs

    def add(self, node: NodeProto, scope: Scope) -> None:
        operands = [scope[name] if name else None for name in node.input]
        results = [Value() for _ in node.output]
        try:
            self._work_out(node, operands, results, scope)
        finally:
            scope.update((name, value) for name, value in zip(node.output, results, strict=True) if name)

    def _work_out(self, node: NodeProto, operands: list[Value | None], results: list[Value], scope: Scope) -> None:
        """Fills in `results` as far as it can, since even their types help to judge later nodes."""

        def give(values: Iterable[Value]) -> None:
            for position, value in zip(range(len(results)), values, strict=False):
                results[position] = value

        op, named = node.op_type, {name: value for name, value in zip(node.input, operands, strict=True) if value}
        if node.domain == FUSED_DOMAIN and op in FUSED:
            return give(self._fused(node, operands))
        has_graph = any(attribute.HasField("g") for attribute in node.attribute)
        if node.domain not in STANDARD_DOMAINS or (has_graph and op not in SUPPORTED):
            raise Unsupported("there is no translation for it")
        if op in CONTROL_FLOW:
            return give(self._controlled(node, [value for value in operands if value], scope))
        schema = defs.get_schema(op, self.opset)
        is_typed = all(value.type for value in named.values())
        inferred = self._inferred(node, schema, named) if is_typed else results[:]
        give(value if value.shape is not None else Value() for value in inferred)

        is_constant = all(value.data is not None for value in named.values()) and not _is_random(node)
        is_constant &= op != "DequantizeLinear" or len(named[node.input[0]].shape or ()) < 2  # weights stay small
        if op in _OF_SHAPES and is_typed and not any(value.varying_shape for value in named.values()):
            shaped = {name: np.broadcast_to(0, value.shape or ()) for name, value in named.items()}
            give(folding.evaluated(node, self.opset, shaped))
        elif is_constant and (op in TRANSLATORS or op in folding.SIZED_BY_DATA or results[0].type):
            give(self._fold(node, schema, operands, inferred))
        elif op not in SUPPORTED:
            raise Unsupported("there is no translation for it")
        elif not is_typed:
            return None
        else:
            made = self._translate(node, schema, operands, inferred)
            is_of_sizes = op in _OF_SHAPES or all(v.is_of_sizes or v.data is not None for v in named.values())
            give(map(_of_sizes, made) if is_of_sizes else made)
        return None

    def _controlled(self, node: NodeProto, operands: list[Value], scope: Scope) -> list[Value]:
        if node.op_type == "Scan" and self.opset < 9:
            raise Unsupported("it has the batch axis of opset 8")
        if any(value.content is None for value in operands):
            return []
        attributes = {attribute.name: _plain(attribute) for attribute in node.attribute}
        made = CONTROL_FLOW[node.op_type](
            attributes, operands, lambda inner, own: self.graph(inner, scope.new_child(own))
        )
        if node.op_type == "Scan":
            self._account_for([value.tensor() for value in made], "Scan", [value.tensor() for value in operands])
        return made

    def _fused(self, node: NodeProto, operands: list[Value | None]) -> list[Value]:
        """ONNX cannot infer these. A float result has the type of the first float operand."""
        given = [value for value in operands if value]
        if any(value.content is None for value in given):
            return []
        attributes = {attribute.name: _plain(attribute) for attribute in node.attribute}
        made = FUSED[node.op_type](described := self._described(node, operands, attributes, 0))
        tensors = [made] if isinstance(made, Tensor) else made
        if any(described.wanted[len(tensors) :]):
            raise Unsupported(f"its output {described.wanted.index(True, len(tensors)) + 1} is asked for")
        self._account_for(tensors, node.op_type, described.operands)
        floats = next((value.element_type for value in given if value.tensor().dtype.is_float), 0)
        results = [Value.of(tensor, floats * tensor.dtype.is_float) for tensor in tensors]
        _require_within_limits(results)
        return results

    def _described(
        self, node: NodeProto, operands: list[Value | None], attributes: dict[str, Any], result: int
    ) -> Node:
        inputs, types = [v.tensor() if v else None for v in operands], [v.element_type if v else 0 for v in operands]
        if self._rounded and node.op_type in _PRODUCTS and _is_large_float_weight(inputs[1]):
            inputs[:2] = map(self._rounded, inputs[:2])
        return Node(node.op_type, self.opset, inputs, attributes, [bool(name) for name in node.output], result, types)

    def _inferred(self, node: NodeProto, schema: defs.OpSchema, named: dict[str, Value]) -> list[Value]:
        """The types and shapes of the node's outputs, by ONNX's own inference."""
        types = {name: value.type for name, value in named.items() if value.type}
        small = {n: v.declared_data() for n, v in named.items() if v.data is not None and v.data.size <= SHAPE_LIKE}
        if node.op_type == "Pad" and (axes := "".join(node.input[3:])) in small:
            small[axes] = small[axes].astype(np.int64)  # ONNX allows int32, which its inference cannot read
        known = {name: numpy_helper.from_array(data) for name, data in small.items()}
        found = infer_node_outputs(schema, node, types, known, opset_imports=[helper.make_opsetid("", self.opset)])
        values = [Value(found.get(name)) for name in node.output]
        _require_within_limits(values)
        return values

    def _fold(
        self, node: NodeProto, schema: defs.OpSchema, operands: list[Value | None], inferred: list[Value]
    ) -> list[Value]:
        if node.op_type in TRANSLATORS or node.op_type in _BY_THEIR_FUNCTIONS:
            with suppress(Unsupported):
                results = self._translate(node, schema, operands, inferred)
                known = [value for value in results if value.content is not None]
                for value, tensor in zip(known, folded([value.tensor() for value in known], self._budget), strict=True):
                    value.content = tensor
                return [value.narrowed() for value in results]
        arrays = {name: value.declared_data() for name, value in zip(node.input, operands, strict=True) if value}
        folding.charge(self._budget, node, arrays, inferred)
        return folding.evaluated(node, self.opset, arrays)

    def _translate(
        self, node: NodeProto, schema: defs.OpSchema, operands: list[Value | None], inferred: list[Value]
    ) -> list[Value]:
        if node.op_type in _BY_THEIR_FUNCTIONS:
            return self._expand(node, schema, operands)
        attributes = {name: _plain(attribute) for name, attribute in _attributes(node, schema).items()}
        unknown = [value is not None and value.content is None for value in operands]
        element_type = inferred[0].element_type
        if element_type == self._function_type and element_type in (TensorProto.FLOAT16, TensorProto.BFLOAT16):
            element_type = TensorProto.FLOAT  # a function's casts back to its node's type must not round on the way
        translator = TRANSLATORS.get(node.op_type) or GENERATORS[node.op_type]
        try:
            made = translator(described := self._described(node, operands, attributes, element_type))
        except Unsupported:
            # The input that it needs as a constant may be one, made by a node that has been refused already.
            if any(unknown if node.op_type in GENERATORS else unknown[1:]):
                return []
            raise
        tensors = [made] if isinstance(made, Tensor) else made
        self._account_for(tensors, node.op_type, described.operands)
        results = [Value.of(tensor, value.element_type) for tensor, value in zip(tensors, inferred, strict=False)]
        _require_within_limits(results)
        is_known = node.op_type in _OF_SHAPES or not any(unknown)
        return results if is_known else [replace(value, content=None) for value in results]

    def _account_for(self, results: Iterable[Tensor], operator: str, operands: list[Tensor]) -> None:
        """Names the stages that a node made after its operator, and charges the budget for its new constants."""
        weights = [operand.data for operand in operands if operand.data is not None]
        newest, pending, seen = max((operand.serial for operand in operands), default=-1), list(results), set()
        while pending:
            if (tensor := pending.pop()).serial <= newest or tensor in seen:
                continue
            seen.add(tensor)
            pending += tensor.sources.values()
            tensor.origins = tensor.origins or [operator]
            if (data := tensor.data) is not None and all(data.strides):  # a stride of 0 repeats one element
                self._budget.spend(0 if any(np.may_share_memory(data, other) for other in weights) else data.nbytes)

    def _expand(self, node: NodeProto, schema: Any, operands: list[Value | None]) -> list[Value]:
        """Translates the nodes of the function that the standard gives for this operator."""
        described = [((value and value.type) or TypeProto()).SerializeToString() for value in operands]
        if versions := [v for v in schema.context_dependent_function_opset_versions if v <= self.opset]:
            body = schema.get_context_dependent_function_with_opset_version(
                max(versions), node.SerializeToString(), described
            )
        else:
            body = schema.get_function_with_opset_version(self.opset)
        if not body:
            raise Unsupported(f"there is no translation for it in opset {self.opset}")
        function, attributes = FunctionProto.FromString(body), _attributes(node, schema)
        scope = ChainMap({inner: value for inner, value in zip(function.input, operands, strict=False) if value})
        wanted = [inner if outer else "" for inner, outer in zip(function.output, node.output, strict=False)]
        self._function_type = scope[function.input[0]].element_type
        for _, step in needed_nodes(function.node, set(filter(None, wanted))):
            for attribute in [attribute for attribute in step.attribute if attribute.ref_attr_name]:
                step.attribute.remove(attribute)
                if attribute.ref_attr_name in attributes:
                    step.attribute.append(attributes[attribute.ref_attr_name])
                    step.attribute[-1].name = attribute.name
            self.add(step, scope)
        return [scope[inner] if inner else Value() for inner in wanted]


def _is_large_float_weight(x: Tensor | None) -> bool:
    """Narrow weights that are widened as they are read count too, unless they are codes."""
    if not x or x.dtype is not DType.f32 or x.capacity < LARGE:
        return False
    made = x.sources[x.view.tensor] if x.view else x
    return x.data is not None or (made.is_unpacking and all(t.dtype.is_float for t in made.sources.values()))


def _of_sizes(value: Value) -> Value:
    """Folds a result that depends on no input. If it is small, each element becomes a number or a formula of sizes."""
    if value.content is None:
        return value
    tensor = value.tensor()
    if tensor.data is None and (formulas := elements(tensor)) is not None:
        value = Value.of(listed(formulas, tensor.shape, tensor.dtype), value.element_type)
        value.tensor().origins = tensor.origins
    return replace(value, is_of_sizes=value.data is None)


def _require_within_limits(values: Iterable[Value]) -> None:
    for shape in filter(None, (value.shape for value in values)):
        if len(shape) > RANK or prod(max(capacity(extent), 1) for extent in shape) > TENSOR_BYTES:
            raise ModelError(f"its result, of shape {shape}, is past the limits on a tensor")


def _is_random(node: NodeProto) -> bool:
    is_training = node.op_type == "Dropout" and any(node.input[2:])
    return is_training or node.op_type.startswith("Random") or node.op_type in ("Bernoulli", "Multinomial")


def _attributes(node: NodeProto, schema: defs.OpSchema) -> dict[str, AttributeProto]:
    defaults = {name: known.default_value for name, known in schema.attributes.items() if known.default_value.type}
    return defaults | {attribute.name: attribute for attribute in node.attribute}


def _plain(attribute: AttributeProto) -> Any:
    value = helper.get_attribute_value(attribute)
    if isinstance(value, float):
        return float(str(np.float32(value)))  # 0.1, and not the 0.10000000149 that an f32 holds
    return value.decode() if isinstance(value, bytes) else value


def _refusal(operator: str, nodes: list[tuple[str, str]]) -> str:
    """One line for all of an operator's nodes: `Det (20 nodes: 'a', 'b', 'c', …): there is no translation for it`."""
    names = [name for name, _ in nodes[:_NAMED_NODES]] + ["…"] * (len(nodes) > _NAMED_NODES)
    which = names[0] if len(nodes) == 1 else f"({len(nodes)} nodes: {', '.join(names)})"
    return f"{operator} {which}: {'; '.join(dict.fromkeys(cause for _, cause in nodes))}"
