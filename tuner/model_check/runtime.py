"""One ONNX node at a time, run by ONNX Runtime with its rewrites off."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import onnxruntime
from onnx import ModelProto, NodeProto, ValueInfoProto, defs, helper
from onnx.reference import ReferenceEvaluator

from compiler.onnx.reading import FUSED_DOMAIN, OLDEST_OPSET, UNLISTED
from compiler.reference.estimate import Array

_IR_VERSION = 8  # one that every ONNX Runtime reads, whatever the file's own is
_FUSED_OPSET = 17  # likewise
_ERRORS = onnxruntime.capi.onnxruntime_pybind11_state


def model_of(node: NodeProto, opset: int, inputs: Sequence[ValueInfoProto] = ()) -> ModelProto:
    outputs = [ValueInfoProto(name=name) for name in node.output if name]
    graph = helper.make_graph([node], "node", inputs, outputs)
    opsets = [helper.make_opsetid("", opset), helper.make_opsetid(FUSED_DOMAIN, 1)]
    return helper.make_model(graph, opset_imports=opsets[: 1 + bool(node.domain)], ir_version=_IR_VERSION)


class Runtime:
    """Inputs and outputs go by position, and one that is left out is `None`."""

    def __init__(self, opset: int) -> None:
        self.opset = opset
        self._sessions: dict[bytes, Any] = {}  # layers repeat
        self._options = options = onnxruntime.SessionOptions()
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        options.intra_op_num_threads, options.enable_cpu_mem_arena, options.log_severity_level = 1, False, 4

    def run(self, node: NodeProto, inputs: Sequence[Array | None], precise: bool = False) -> list[Array | None]:
        """Floats are given back in the types that they came in.

        A `precise` node is run in `f64` if it can be, since in `f32` ONNX Runtime's long sums drift.
        One for which ONNX Runtime has no kernel goes to ONNX's own evaluator.
        """
        if node.domain == FUSED_DOMAIN:
            return self._run_fused(_anonymous(node), inputs)
        schema, node = defs.get_schema(node.op_type, self.opset), _anonymous(node)
        given = {name: array for name, array in zip(node.input, inputs, strict=True) if array is not None}
        formal = {name: schema.inputs[min(int(name), len(schema.inputs) - 1)].type_str for name in given}
        either = {c.type_param_str for c in schema.type_constraints if "tensor(double)" in c.allowed_type_strs}
        floats = {formal[n]: x.dtype for n, x in given.items() if x.dtype.kind == "f" and formal[n] in either}
        for dtype in ([np.float64] * precise + [None, np.float32]) if floats else [None]:
            feeds = {n: x.astype(dtype or x.dtype, copy=False) if formal[n] in floats else x for n, x in given.items()}
            if session := self._session(node, schema.since_version, feeds):
                # A recurrent operator has a kernel for f64 that only raises.
                with suppress(
                    _ERRORS.NotImplemented, *[_ERRORS.RuntimeException] * (dtype is not np.float32 and bool(floats))
                ):
                    results = iter(session.run(None, feeds))
                    break
        else:
            return self.evaluate(node, inputs)
        types = [floats.get(schema.outputs[min(n, len(schema.outputs) - 1)].type_str) for n in range(len(node.output))]
        return [np.asarray(next(results), t) if name else None for name, t in zip(node.output, types, strict=True)]

    def _run_fused(self, node: NodeProto, inputs: Sequence[Array | None]) -> list[Array | None]:
        """These are ONNX Runtime's own, so nothing else can run them. `accuracy_level` would let it round."""
        node.domain = "" if node.op_type == UNLISTED else node.domain
        for attribute in (attribute for attribute in node.attribute if attribute.name == "accuracy_level"):
            attribute.i = 0
        feeds = {name: array for name, array in zip(node.input, inputs, strict=True) if array is not None}
        if not (session := self._session(node, _FUSED_OPSET, feeds)):
            raise NotImplementedError("ONNX Runtime has no kernel for it")
        results = iter(session.run(None, feeds))
        return [np.asarray(next(results)) if name else None for name in node.output]

    def evaluate(self, node: NodeProto, inputs: Sequence[Array | None]) -> list[Array | None]:
        """By ONNX's own evaluator, which has every operator and type but gets some wrong."""
        node = _anonymous(node)
        feeds = {name: array for name, array in zip(node.input, inputs, strict=True) if name}
        model = model_of(node, self.opset, [ValueInfoProto(name=name) for name in feeds])
        results = iter(ReferenceEvaluator(model).run(None, feeds))
        return [np.asarray(next(results)) if name else None for name in node.output]

    def _session(self, node: NodeProto, version: int, feeds: Mapping[str, Array]) -> Any:
        """The node's own version serves as the opset, since ONNX Runtime refuses one newer than it knows."""
        if any(array.dtype.kind not in "biuf" or array.dtype.isbuiltin != 1 for array in feeds.values()):
            return None
        types = {name: helper.np_dtype_to_tensor_dtype(array.dtype) for name, array in feeds.items()}
        inputs = [helper.make_tensor_value_info(name, element, None) for name, element in types.items()]
        content = model_of(node, max(version, OLDEST_OPSET), inputs).SerializeToString()
        if content not in self._sessions:
            try:
                self._sessions[content] = onnxruntime.InferenceSession(content, self._options, ["CPUExecutionProvider"])
            except Exception:  # it has no one exception for a version, a type or an attribute that it lacks
                self._sessions[content] = None
        return self._sessions[content]


def _anonymous(node: NodeProto) -> NodeProto:
    """With its inputs named by their positions."""
    inputs = [str(position) if name else "" for position, name in enumerate(node.input)]
    outputs = [f"result {position}" if name else "" for position, name in enumerate(node.output)]
    domain = FUSED_DOMAIN if node.domain == FUSED_DOMAIN else ""
    return NodeProto(op_type=node.op_type, domain=domain, input=inputs, output=outputs, attribute=node.attribute)
