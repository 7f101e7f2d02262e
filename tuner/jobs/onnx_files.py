"""Importing a model from its files. `onnx` is an optional package, so it is imported only when one is read."""

from collections.abc import Mapping

from compiler.network import Network
from tuner.records import OnnxFiles


def import_network(files: OnnxFiles, params: Mapping[str, float], name: str) -> Network:
    """The network's weights are views of the mapped files wherever they can be. Raises `ModelError`."""
    from compiler.onnx import import_model, read_model

    return import_model(read_model(*files.mapped()), params, name)
