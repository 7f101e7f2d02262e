"""Decides where each node of a graph runs.

- A node that depends only on weights is *folded*: PyTorch works it out once, and again when they change.
- The nodes that can be translated are grouped into *segments*, as few as their order allows. Each is one native call.
- A view belongs to no side. It is repeated wherever it is needed, so outputs alias each other as they do in PyTorch.
- All others run in PyTorch, between the segments.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable
from dataclasses import dataclass

from torch.fx import Graph, Node

from tilewright.pytorch.nodes import is_part, is_pure, is_static, is_view, tensor_inputs, tensors_of


def foldable(graph: Graph, weights: Collection[Node]) -> list[Node]:
    """The nodes that do work on the weights, and that stay the same while those do."""
    outputs = with_viewed(graph.output_node().all_input_nodes)  # the caller may write to these, so they must be new
    fixed, from_weights = set(weights), set(weights)
    for node in graph.nodes:
        is_fixed = is_pure(node) and fixed.issuperset(node.all_input_nodes) and all(map(is_static, tensors_of(node)))
        if is_fixed and (is_view(node) or node not in outputs):
            fixed.add(node)
            from_weights |= {node} if from_weights.intersection(node.all_input_nodes) else set()
    return [node for node in graph.nodes if node in from_weights and node not in weights and not is_view(node)]


def with_viewed(nodes: Iterable[Node], among: Collection[Node] | None = None) -> set[Node]:
    """The nodes, and all that they show through views and parts. With `among`, only through those nodes."""
    found, pending = set[Node](), list(nodes)
    while pending:
        if (node := pending.pop()) not in found:
            found.add(node)
            pending += (
                tensor_inputs(node) if (is_view(node) or is_part(node) if among is None else node in among) else ()
            )
    return found


@dataclass
class Group:
    """A segment's nodes in order, with the views that they read through."""

    nodes: list[Node]
    inputs: list[Node]
    outputs: list[Node]


def steps_of(
    graph: Graph, given: Collection[Node], translated: Collection[Node]
) -> tuple[list[Node | Group], set[Node]]:
    """What to run, in order, and the nodes whose tensors PyTorch needs. The `given` nodes are known beforehand."""
    views = {node for node in translated if is_view(node)}
    # PyTorch fills a tensor as quickly, if it is only for its own use.
    ours = {n for n in translated if n not in views and (tensor_inputs(n) or any(u in translated for u in n.users))}
    theirs = [node for node in graph.nodes if node not in given and node not in ours and node not in views]
    needed = with_viewed((read for node in theirs for read in node.all_input_nodes), views)
    levels = _levels(graph, given, ours, views)
    reached = {
        level: with_viewed((read for node in nodes if node in ours for read in tensor_inputs(node)), views)
        for level, nodes in levels.items()
    }
    position = {node: n for n, node in enumerate(graph.nodes)}.__getitem__
    steps: list[Node | Group] = []
    for level, nodes in sorted(levels.items()):
        inside = ours.intersection(nodes) | (reached[level] & views)
        wanted = needed.union(*(read for other, read in reached.items() if other != level))
        if outputs := [node for node in nodes if node in ours and node in wanted]:
            steps.append(Group(sorted(inside, key=position), sorted(reached[level] - inside, key=position), outputs))
        steps += [node for node in nodes if node not in ours and (node not in views or node in needed)]
    return steps, needed


def _levels(graph: Graph, given: Collection[Node], ours: set[Node], views: set[Node]) -> dict[int, list[Node]]:
    """Each node comes as early as it can. Segments have odd levels, and PyTorch's nodes even ones."""
    levels, last_effect, found = dict.fromkeys(given, 0), 0, defaultdict[int, list[Node]](list)
    for node in (node for node in graph.nodes if node not in given):
        sources = tensor_inputs(node) if node in ours or node in views else node.all_input_nodes
        level = max((levels[source] for source in (levels if node.op == "output" else sources)), default=0)
        if node in ours:
            level |= 1
        elif node not in views:
            level += level % 2
            if not is_pure(node) and (tensors_of(node) or node.is_impure()):  # side effects keep their order
                level = last_effect = max(level, last_effect)
        levels[node] = level
        found[level].append(node)
    return found
