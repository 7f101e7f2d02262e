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


def fixed_nodes(graph: Graph, weights: Collection[Node]) -> tuple[set[Node], list[Node]]:
    """The nodes that stay the same while the weights do, and those of them that are worth folding."""
    outputs = with_viewed(graph.output_node().all_input_nodes)  # the caller may write to these, so they must be new
    fixed, from_weights = set(weights), set(weights)
    for node in graph.nodes:
        is_fixed = is_pure(node) and fixed.issuperset(node.all_input_nodes) and all(map(is_static, tensors_of(node)))
        if is_fixed and (is_view(node) or node not in outputs):
            fixed.add(node)
            from_weights |= {node} if from_weights.intersection(node.all_input_nodes) else set()
    return fixed, [node for node in graph.nodes if node in from_weights and node not in weights and not is_view(node)]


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


def steps(graph: Graph, given: Collection[Node], translated: Collection[Node]) -> tuple[list[Node | Group], set[Node]]:
    """What to run, in order, and the nodes whose tensors PyTorch needs. The `given` nodes are known beforehand."""
    views = {node for node in translated if is_view(node)}
    ours = {node for node in translated if node not in views}
    for node in reversed(graph.nodes):  # PyTorch fills a tensor as quickly, if it is only for its own use
        if node in ours and not tensor_inputs(node) and not any(user in translated for user in node.users):
            ours.remove(node)
    theirs = [node for node in graph.nodes if node not in given and node not in ours and node not in views]
    needed = with_viewed((each for node in theirs for each in node.all_input_nodes), views)

    # Segments have odd levels, and PyTorch's nodes even ones. Those with side effects keep their order.
    levels, last_effect, by_level = dict.fromkeys(given, 0), 0, defaultdict[int, list[Node]](list)
    for node in (node for node in graph.nodes if node not in given):
        sources = tensor_inputs(node) if node in ours or node in views else node.all_input_nodes
        level = max((levels[source] for source in sources), default=0)
        if node in ours:
            level |= 1
        elif node not in views:
            level += level % 2
            if node.op == "output":
                level = max(levels.values(), default=0) + 2 & ~1
            elif not is_pure(node) and (tensors_of(node) or node.is_impure()):
                level = last_effect = max(level, last_effect)
        levels[node] = level
        by_level[level].append(node)

    position = {node: n for n, node in enumerate(graph.nodes)}
    members = {level: [node for node in nodes if node in ours] for level, nodes in by_level.items() if level % 2}
    reached = {
        level: with_viewed((x for node in nodes for x in tensor_inputs(node)), views)
        for level, nodes in members.items()
    }
    found: list[Node | Group] = []
    for level in sorted(by_level):
        if nodes := members.get(level):
            inside = {*nodes, *(reached[level] & views)}
            wanted = needed.union(*(read for other, read in reached.items() if other != level))
            outputs = [node for node in nodes if node in wanted]
            found.append(
                Group(
                    sorted(inside, key=position.__getitem__),
                    sorted(reached[level] - inside, key=position.__getitem__),
                    outputs,
                )
            )
        found += [node for node in by_level[level] if node not in ours and (node not in views or node in needed)]
    return [step for step in found if isinstance(step, Node) or step.outputs], needed
