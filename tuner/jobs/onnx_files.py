"""Importing a model from its files. `onnx` is an optional package, so it is imported only when one is read."""

from dataclasses import replace
from importlib.util import find_spec

from compiler.errors import ModelError
from compiler.graph import Graph, plan, stored_form
from compiler.network import Network, ranges
from compiler.ranges import Params, ranges_of
from compiler.targets import TARGETS
from tuner.records import OnnxFiles


def require_onnx() -> None:
    if not (find_spec("onnx") and find_spec("onnxruntime")):
        raise ModelError("models need the `onnx` extra: pip install '.[onnx]' in Tilewright's checkout")


def import_network(
    files: OnnxFiles, params: Params, name: str, with_alternatives: bool = False, target: str = "cpu"
) -> Network:
    """The network's weights are views of the mapped files wherever they can be. Raises `ModelError`."""
    is_gpu = not TARGETS[target].has_thread_pool
    if is_gpu and files.options.state:
        raise ModelError(
            f"state is only for the target cpu, not {target}; pass the cache as inputs and outputs instead"
        )
    return plan(replace(_graph(files, params), has_whole_operands=is_gpu), name, with_alternatives)


def _graph(files: OnnxFiles, params: Params) -> Graph:
    if files.model.is_stored_graph:
        if files.options.stated:
            raise ModelError(f"only an ONNX model takes {' and '.join(files.options.stated)}")
        graph = stored_form.loads(bytes(files.model.mapped()))
        given = {size: {"min": each.low, "max": each.high} for size, each in ranges_of(params).items()}
        if given != ranges(graph.sizes) or len(given) < len(params):
            raise ModelError(f"the parameters of a stored graph must be its own ranges, {ranges(graph.sizes)!a:.200}")
        return graph
    require_onnx()
    from compiler.onnx import read_model, translate

    return translate(read_model(*files.mapped()), params, files.options)
