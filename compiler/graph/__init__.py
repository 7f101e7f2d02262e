"""A whole model as a graph of tensors, each with a formula for one element, and the way from there to kernels.

An adapter for a model format calls the functions in `operators` to build a `Graph`, and `plan` does the rest:

    x, w = given(DType.f32, (1, 3, 32, 32)), constant(weights, DType.f32)
    y = pointwise(relu, conv(x, w, strides=(2, 2)))
    network = plan(Graph({"x": x}, {"y": y}), "stem")
"""

from dataclasses import replace

from compiler.graph.fusion import fuse
from compiler.graph.index_limits import index_limits
from compiler.graph.placement import place
from compiler.graph.tensors import Graph, Tensor, constant, given
from compiler.network import Network

__all__ = ["Graph", "Tensor", "constant", "given", "plan"]


def plan(graph: Graph, name: str) -> Network:
    """Groups the stages into kernels, and gives each tensor a place in memory. Raises `ModelError` past a limit."""
    inputs, outputs = (tuple(t.declared(label) for label, t in side.items()) for side in (graph.inputs, graph.outputs))
    return replace(place(name, *fuse(graph)), inputs=inputs, outputs=outputs, index_limits=index_limits(graph))
