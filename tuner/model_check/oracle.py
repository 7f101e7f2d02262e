"""What a model computes, node by node, from its original file. It shares none of the translation, fusion or layout."""

from collections import deque
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from itertools import repeat

import numpy as np
from onnx import GraphProto, NodeProto, TensorProto, helper

from compiler.onnx.reading import names_read, needed_nodes, node_label, opset_of
from compiler.onnx.weights import OnnxModel
from compiler.reference.estimate import Array
from tuner.model_check.corrections import Noise, run_corrected, with_either_zero
from tuner.model_check.runtime import Runtime

_HALVES = (TensorProto.FLOAT16, TensorProto.BFLOAT16)
# These move or choose their operands, and round nothing.
_EXACT = {"Abs", "Cast", "CastLike", "Ceil", "Clip", "Concat", "Constant", "ConstantOfShape", "DepthToSpace", "Dropout"}
_EXACT |= {"Expand", "Flatten", "Floor", "Gather", "GatherElements", "GatherND", "GlobalMaxPool", "Identity", "Max"}
_EXACT |= {"MaxPool", "Min", "Neg", "Pad", "Range", "ReduceMax", "ReduceMin", "Relu", "Reshape", "Round", "Sign"}
_EXACT |= {"Slice", "Split", "Squeeze", "ThresholdedRelu", "Tile", "Transpose", "Trilu", "Unsqueeze", "Where"}
_ARITHMETIC = {"Add", "CumSum", "Div", "MatMul", "Mod", "Mul", "ReduceSum", "Sub", "Sum"}  # exact on whole numbers
_UNDERFLOW = 2.0**-100  # a function's result is disturbed as if it were at least this large, since 0 may not be exact
_LARGE_WEIGHT = 32 << 20  # bytes: a larger one is not copied to f64, which would decide a job's peak memory
_SHAPE_LIKE = 16  # elements: a constant this small may decide a shape, and is never disturbed


class OracleError(Exception):
    """A node could not be run, as happens to an index outside its table."""


@dataclass(frozen=True)
class Value:
    """A 16-bit float is held as an `f32`, and rounded only by a cast. `half` is then its declared type."""

    array: Array
    half: int = 0
    varies: bool = False  # with the model's inputs

    @staticmethod
    def of(array: Array, varies: bool = False) -> "Value":
        element = helper.np_dtype_to_tensor_dtype(array.dtype)
        return Value(array.astype(np.float32), element, varies) if element in _HALVES else Value(array, 0, varies)

    @property
    def element_type(self) -> int:
        return self.half or int(helper.np_dtype_to_tensor_dtype(self.array.dtype))

    def declared(self) -> Array:
        with np.errstate(all="ignore"):
            return self.array.astype(helper.tensor_dtype_to_np_dtype(self.element_type), copy=False)


@dataclass(frozen=True)
class Visit:
    node: NodeProto
    label: str
    inputs: list[Value | None]
    outputs: list[Value | None]


class Oracle:
    def __init__(self, model: OnnxModel) -> None:
        self.model, self.opset, self._array = model.proto, opset_of(model.proto), model.array
        self._runtime = Runtime(self.opset)

    def run(
        self, feeds: Mapping[str, Array], noise: Noise | None = None, observe: Callable[[Visit], object] = id
    ) -> dict[str, Array]:
        """With `noise`, each result that had to be rounded is disturbed, and so are the inputs."""
        scope = {name: _disturbed(Value.of(array, varies=True), noise) for name, array in feeds.items()}
        for visit in self._visits(self.model.graph, scope, noise):
            observe(visit)
        return {output.name: scope[output.name].declared() for output in self.model.graph.output}

    def _visits(self, graph: GraphProto, scope: dict[str, Value], noise: Noise | None) -> Iterator[Visit]:
        """Leaves the graph's outputs in `scope`. Other values, and weights, are held only while they are needed."""
        kept, weights = {output.name for output in graph.output}, {tensor.name: tensor for tensor in graph.initializer}
        nodes = needed_nodes(graph.node, set(kept))
        last_reader = {name: position for position, node in nodes for name in names_read(node)}

        def load(names: set[str]) -> None:
            for name in names & weights.keys():
                scope[name] = Value.of(self._array(weights.pop(name)))

        load(kept)
        for position, node in nodes:
            load(read := set(names_read(node)))
            inputs, label = [scope[name] if name else None for name in node.input], node_label(node, position)
            outputs: list[Value | None]
            if node.op_type == "If":
                chosen = "then_branch" if scope[node.input[0]].array.item() else "else_branch"
                branch, inner = helper.get_node_attr_value(node, chosen), dict(scope)
                yield from self._visits(branch, inner, noise)
                outputs = [inner[output.name] for output in branch.output]
            elif node.op_type == "Scan":
                outputs = [*self._scanned(node, scope, noise)]
            else:
                try:
                    with np.errstate(all="ignore"):
                        outputs = self._outputs(node, inputs, noise)
                except MemoryError:
                    raise
                except Exception as error:  # neither ONNX Runtime nor ONNX's evaluator has one exception
                    raise OracleError(f"{label} could not be run: {error}") from error
                yield Visit(node, label, inputs, outputs)
            scope |= {name: value for name, value in zip(node.output, outputs, strict=True) if value}
            for name in read - kept:
                if last_reader[name] == position:
                    scope.pop(name, None)

    def _scanned(self, node: NodeProto, scope: dict[str, Value], noise: Noise | None) -> list[Value]:
        attributes = {attribute.name: helper.get_attribute_value(attribute) for attribute in node.attribute}
        body, count = attributes["body"], len(node.input) - attributes["num_scan_inputs"]
        states, sequences = ([scope[name] for name in names] for names in (node.input[:count], node.input[count:]))

        def ways(side: str) -> Iterator[tuple[int, int]]:
            axes, flips = (attributes.get(f"scan_{side}_{key}") or repeat(0) for key in ("axes", "directions"))
            return zip(axes, (1 - 2 * flip for flip in flips), strict=False)

        slices = [
            np.moveaxis(x.array, axis, 0)[::step] for x, (axis, step) in zip(sequences, ways("input"), strict=False)
        ]
        steps = []
        for arrays in zip(*slices, strict=True):
            given = [*states, *(replace(x, array=np.asarray(part)) for x, part in zip(sequences, arrays, strict=True))]
            inner = scope | {formal.name: value for formal, value in zip(body.input, given, strict=True)}
            deque(self._visits(body, inner, noise), 0)
            results = [inner[output.name] for output in body.output]
            states = results[:count]
            steps.append(results[count:])
        columns = zip(zip(*steps, strict=True), ways("output"), strict=False)
        return states + [
            replace(v[-1], array=np.stack([x.array for x in v[::step]], axis)) for v, (axis, step) in columns
        ]

    def _outputs(self, node: NodeProto, inputs: list[Value | None], noise: Noise | None) -> list[Value | None]:
        given = [value for value in inputs if value]
        varies = any(value.varies for value in given) and node.op_type not in ("Shape", "Size")
        if node.op_type == "CastLike":
            node, inputs = helper.make_node("Cast", ["x"], ["y"], to=given[1].element_type), inputs[:1]
        rounds, tie_breaker = node.op_type not in _EXACT, noise
        if not rounds or not (varies or any(value.array.size > _SHAPE_LIKE for value in given)):
            noise = None
        if noise and quantises(node) and node.op_type != "QuantizeLinear":  # it rounds a sum that no node gives
            inputs = [value and _disturbed(value, noise) for value in inputs]
        precise = rounds and all(value.varies or value.array.nbytes <= _LARGE_WEIGHT for value in given)
        arrays = run_corrected(self._runtime, node, [value and value.array for value in inputs], precise, noise)
        if tie_breaker:
            arrays = with_either_zero(node, [value.array for value in given], arrays, tie_breaker)
        half = 0 if node.op_type == "Cast" else next((v.half for v in given if v.array.dtype.kind == "f"), 0)
        is_counting = node.op_type in _ARITHMETIC and all(_is_whole(value.array) for value in given)
        floor = 0 if node.op_type in _ARITHMETIC else _UNDERFLOW

        def value_of(array: Array) -> Value:
            value = Value(array, half, varies) if array.dtype == np.float32 else Value.of(array, varies)
            return value if is_counting and _is_whole(array) else _disturbed(value, noise, floor)

        return [None if array is None else value_of(array) for array in arrays]


def quantises(node: NodeProto) -> bool:
    return node.op_type.startswith(("Quantize", "DynamicQuantize", "QLinear", "QGemm"))


def _is_whole(array: Array) -> bool:
    return array.dtype.kind != "f" or all(np.array_equal(part, np.rint(part)) for part in (array.flat[:8], array))


def _disturbed(value: Value, noise: Noise | None, floor: float = 0) -> Value:
    x = value.array
    if noise is None or x.dtype.kind != "f":
        return value
    with np.errstate(all="ignore"):
        errors = noise(x.shape)
        moved = x * (1 + errors) + floor * errors
        return replace(value, array=np.asarray(np.where(moved == x, x, moved), x.dtype))  # -0 stays -0
