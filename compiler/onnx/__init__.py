"""Reads an ONNX model into a `compiler.graph.Graph`. Only this package and the model's check need `onnx`."""

from compiler.graph import plan
from compiler.model_options import ModelOptions
from compiler.network import Network
from compiler.onnx.reading import read_model
from compiler.onnx.translation import SUPPORTED, translate
from compiler.onnx.weights import OnnxModel, external_locations
from compiler.ranges import Params

__all__ = ["SUPPORTED", "OnnxModel", "external_locations", "import_model", "read_model", "translate"]


def import_model(
    model: OnnxModel, params: Params, name: str, options: ModelOptions | None = None, with_alternatives: bool = False
) -> Network:
    """`params` gives each symbolic dimension a size or a range. Raises `ModelError`."""
    return plan(translate(model, params, options), name, with_alternatives)
