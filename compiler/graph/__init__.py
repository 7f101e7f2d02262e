"""A whole model as a graph of tensors, each with a formula for one element, and the way from there to kernels.

An adapter for a model format calls the functions in `operators` to build a `Graph`, and `plan` does the rest:

    x, w = given(DType.f32, (1, 3, 32, 32)), constant(weights, DType.f32)
    y = pointwise(relu, conv(x, w, strides=(2, 2)))
    network = plan(Graph({"x": x}, {"y": y}), "stem")
"""

from dataclasses import replace

from compiler.graph.fusion import fuse
from compiler.graph.index_limits import index_limits
from compiler.graph.layouts import is_row_major
from compiler.graph.placement import place
from compiler.graph.tensors import Graph, Kind, Tensor, constant, given
from compiler.ir import program
from compiler.network import Network, StateLink, in_order

__all__ = ["Graph", "Tensor", "constant", "given", "plan"]


def plan(graph: Graph, name: str, with_alternatives: bool = False) -> Network:
    """Groups the stages into kernels, and gives each tensor a place in memory. Raises `ModelError` past a limit."""
    inputs, outputs = (tuple(_declared(*pair) for pair in side.items()) for side in (graph.inputs, graph.outputs))
    state = tuple(
        StateLink([*graph.outputs].index(output), [*graph.inputs].index(fed), graph.outputs[output].is_joined)
        for output, fed in graph.state.items()
    )
    network = place(name, *fuse(graph), with_alternatives)
    return replace(network, inputs=inputs, outputs=outputs, index_limits=index_limits(graph), state=state)


def _declared(name: str, tensor: Tensor) -> program.Tensor:
    """Only state that is kept in place may lie in another order than row-major."""
    is_reordered = tensor.kind in (Kind.given, Kind.joined) and not is_row_major(tensor.order, tensor.shape)
    return replace(tensor.declared(name), layout=in_order(tensor.order) if is_reordered else None)
