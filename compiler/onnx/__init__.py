"""From an ONNX model to a network of ordinary definitions. Only this package and the model's check need `onnx`."""

from collections.abc import Mapping
from dataclasses import replace

from compiler.network import Network
from compiler.onnx.fusion import fuse
from compiler.onnx.placing import place
from compiler.onnx.reading import read_model
from compiler.onnx.translation import SUPPORTED, translate
from compiler.onnx.weights import OnnxModel, external_locations

__all__ = ["SUPPORTED", "OnnxModel", "external_locations", "import_model", "read_model"]


def import_model(model: OnnxModel, params: Mapping[str, float], name: str) -> Network:
    """`params` fixes the symbolic dimensions. Raises `ModelError`."""
    graph = translate(model, params)
    network = place(name, graph.inputs, graph.outputs, fuse(list(graph.outputs.values())))
    return replace(network, index_limits=graph.index_limits)
