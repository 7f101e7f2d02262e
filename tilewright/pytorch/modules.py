"""Small FX modules, made from some of a graph's nodes."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from typing import Any

import torch
from torch.fx import Graph, GraphModule, Node

from tilewright.pytorch.nodes import example
from tilewright.pytorch.symbols import NoFormula, formula_of
from tilewright.sizes import Formula, evaluate


class ModuleWriter:
    """The module takes the values of the sizes that vary, and then the given nodes' values."""

    def __init__(self, owner: GraphModule, given: Iterable[Node], formulas: Mapping[Any, Formula]) -> None:
        self.graph, self._owner, self._formulas = Graph(), owner, formulas
        self.sizes = self.graph.placeholder("sizes")
        self.values = {node: self.graph.placeholder(f"given{n}") for n, node in enumerate(given)}

    def value(self, node: Node) -> Node:
        """The node's copy. It is made if need be, along with all that it reads."""
        if node not in self.values:
            self.values[node] = self._from_sizes(node) or self._copied(node)
        return self.values[node]

    def module(self, nodes: Iterable[Node], results: Sequence[Node]) -> GraphModule:
        """`nodes` are in the graph's order, which keeps the copying from recursing deeply."""
        for node in nodes:
            self.value(node)
        self.graph.output([self.value(node) for node in results])
        return self.finished()

    def finished(self) -> GraphModule:
        return GraphModule(self._owner, self.graph)

    def _from_sizes(self, node: Node) -> Node | None:
        if isinstance(example(node), torch.SymInt | int) and not isinstance(example(node), bool):
            with suppress(NoFormula):
                return self.graph.call_function(evaluate, (formula_of(example(node), self._formulas), self.sizes))
        return None

    def _copied(self, node: Node) -> Node:
        copy = self.graph.node_copy(node, self.value)
        if copy.target is torch.ops.aten.view.default:  # the tensor may not have the strides that it was traced with
            copy.target = torch.ops.aten.reshape.default
        return copy
