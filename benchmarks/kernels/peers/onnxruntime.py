"""ONNX Runtime, fully optimised, with bound inputs and outputs, and with its layout changes left out of the timing."""

import tempfile
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path

import onnx
import onnxruntime
from onnx import NodeProto, TensorProto, helper, numpy_helper

from benchmarks.case import Array, Case, Way, aligned, blank
from benchmarks.kernels.peers.onnx_graphs import MICROSOFT, Graph, graphs

VERSION = onnxruntime.__version__

_OPSETS = [helper.make_opsetid(*opset) for opset in [("", 23), (MICROSOFT, 1), (f"{MICROSOFT}.nchwc", 1)]]


def ways(case: Case, threads: int) -> Iterator[Way]:
    for graph in graphs(case):
        yield _way(graph, threads)


def _way(graph: Graph, threads: int) -> Way:
    inputs, nodes = graph.inputs, graph.nodes
    weights = [numpy_helper.from_array(array, name) for name, array in graph.weights.items()]
    after: list[NodeProto] = []
    if nodes[0].op_type == "Conv":
        # In a network the blocked layout is kept from layer to layer, so the reorders at each end are cut off.
        with tempfile.TemporaryDirectory() as folder:
            _session(nodes, inputs, weights, save=Path(folder, "model.onnx"))
            optimised = onnx.load(Path(folder, "model.onnx")).graph
        nodes, weights = list(optimised.node), list(optimised.initializer)
        if nodes[0].op_type == "ReorderInput":
            inputs = {nodes[0].output[0]: _evaluate(nodes[:1], inputs)}
            nodes = nodes[1:]
        if nodes[-1].op_type == "ReorderOutput":
            after = [nodes.pop()]

    inputs = {name: aligned(array) for name, array in inputs.items()}
    session, result = _session(nodes, inputs, weights, threads), nodes[-1].output[0]
    output = blank(session.run(None, inputs)[0])
    binding = session.io_binding()
    for name, array in inputs.items():
        binding.bind_ortvalue_input(name, onnxruntime.OrtValue.ortvalue_from_numpy(array))
    binding.bind_output(result, "cpu", 0, output.dtype, output.shape, output.ctypes.data)

    def read(_: None, alive: object = inputs) -> Array:
        return graph.read(_evaluate(after, {result: output}) if after else output)

    return Way(graph.name + ", blocked" * bool(after), partial(session.run_with_iobinding, binding), read)


def _evaluate(nodes: Sequence[NodeProto], inputs: dict[str, Array]) -> Array:
    result: Array = _session(nodes, inputs, []).run(None, {name: aligned(array) for name, array in inputs.items()})[0]
    return result


def _session(
    nodes: Sequence[NodeProto],
    inputs: dict[str, Array],
    weights: Sequence[TensorProto],
    threads: int = 1,
    save: Path | None = None,
) -> onnxruntime.InferenceSession:
    described = [
        helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(array.dtype), array.shape)
        for name, array in inputs.items()
    ]
    kind = TensorProto.INT32 if nodes[-1].op_type == "MatMulInteger" else TensorProto.FLOAT
    output = helper.make_tensor_value_info(nodes[-1].output[0], kind, None)
    graph = helper.make_graph(nodes, "row", described, [output], weights)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = threads, 3
    options.optimized_model_filepath = str(save or "")
    model = helper.make_model(graph, opset_imports=_OPSETS, ir_version=11).SerializeToString()
    return onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"])
