"""A graph made ready for one box of sizes: a module that folds its weights, and one that runs its steps in turn."""

import operator
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch.fx import GraphModule, Node

from tilewright.pytorch.description import Describer
from tilewright.pytorch.modules import ModuleWriter
from tilewright.pytorch.nodes import example, in_order, is_static, order_of, tensors_of
from tilewright.pytorch.partition import Group, foldable, steps_of, with_viewed
from tilewright.pytorch.segment import Bound, Segment
from tilewright.pytorch.watching import Watch, WhileUnchanged
from tilewright.sizes import Values


@dataclass(frozen=True)
class Role:
    """What a graph is for: inference, or one half of training."""

    weights: Collection[int] = ()  # the positions of the arguments that seldom change
    first_saved: int | None = None  # the outputs from here on are only for the backward graph
    is_backward: bool = False


class Source:
    """What all plans of a graph have in common. `fields` are those of its jobs."""

    def __init__(self, module: GraphModule, role: Role, fields: Mapping[str, Any], is_strict: bool) -> None:
        self.module, self.role, self.is_strict = module, role, is_strict
        self.arguments: list[Node] = module.graph.find_nodes(op="placeholder")
        self.constants: list[Node] = module.graph.find_nodes(op="get_attr")
        weights = [node for position, node in enumerate(self.arguments) if position in role.weights]
        on_gpu = any(y.is_cuda for node in module.graph.nodes for y in tensors_of(node))
        self.device = torch.device("cuda", 0) if on_gpu else torch.device("cpu")
        self.fields = {"target": "cuda", **fields} if on_gpu else fields
        # Only on a CPU can a weight be watched for changes. On a GPU each is an ordinary input.
        watchable = (node for node in weights + self.constants if _is_dense(node) and example(node).is_cpu)
        self.fixed = {node for node in watchable if is_static(example(node)) and not on_gpu}
        self.folded = foldable(module.graph, self.fixed)


class Plan:
    def __init__(self, source: Source, describer: Describer, translated: Collection[Node]) -> None:
        self._source, self._describer = source, describer
        given = {*source.arguments, *source.constants, *source.folded}
        steps, needed = steps_of(source.module.graph, given, translated)
        inputs = {node for step in steps if isinstance(step, Group) for node in step.inputs}
        folded = [node for node in source.folded if node in inputs or node in needed]
        kept = inputs | with_viewed(read for node in source.folded for read in node.all_input_nodes)
        self._weights = [n for n, node in enumerate(source.arguments) if node in source.fixed and node in kept]
        weights = [source.arguments[position] for position in self._weights]
        self._fold = ModuleWriter(source.module, weights, describer.formulas).module(source.folded, folded)
        self._main = self._main_module(steps, needed, folded).forward
        self._prepared = WhileUnchanged[tuple[Sequence[torch.Tensor], Bound]]()

    def run(self, values: Values, arguments: list[Any]) -> Any:
        weights = [arguments[position] for position in self._weights]
        if (prepared := self._prepared.get(weights)) is None:
            prepared = self._fold((), *weights), {}
            self._prepared.put(weights, Watch(weights), prepared)
        folded, bound = prepared
        return self._main(tuple([values[n] for n in self._describer.varying]), *arguments, *folded, bound)

    def _main_module(self, steps: Sequence[Node | Group], needed: Collection[Node], folded: list[Node]) -> GraphModule:
        source = self._source
        writer = ModuleWriter(source.module, [*source.arguments, *folded], self._describer.formulas)
        bound, write = writer.graph.placeholder("bound"), writer.graph.call_function
        for node in source.arguments if source.role.is_backward else ():
            if node in needed and _is_dense(node):  # a saved tensor has the layout that suited the forward graph
                writer.values[node] = write(in_order, (writer.values[node], order_of(example(node))))
        size, shown = sum(len(step.nodes) for step in steps if isinstance(step, Group)), self._shown(steps)
        for step in steps:
            if isinstance(step, Group):
                call = self._segment(step, len(step.nodes) / size, {*source.fixed, *folded}, shown)
                results = write(call, (bound, writer.sizes, *map(writer.value, step.inputs)))
                writer.values |= {y: write(operator.getitem, (results, n)) for n, y in enumerate(step.outputs)}
            elif tensors_of(step) or step.is_impure():  # a size is worked out when something needs it
                writer.value(step)
        return writer.finished()

    def _shown(self, steps: Sequence[Node | Group]) -> set[Node]:
        """The tensors that the user or one of PyTorch's nodes sees, and that must lie as they did in the trace."""
        results = self._source.module.graph.output_node().args[0][: self._source.role.first_saved]
        nodes = (step for step in steps if isinstance(step, Node) and step.op != "output")
        return with_viewed(
            [*(y for y in results if isinstance(y, Node)), *(read for node in nodes for read in node.all_input_nodes)]
        )

    def _segment(self, group: Group, share: float, consts: Collection[Node], shown: set[Node]) -> Any:
        """It gets its share of the graph's budget. FX writes calls only to functions, so it is given as one."""
        source, fields = self._source, dict(self._source.fields)
        fields |= {"seconds": fields["seconds"] * share} if "seconds" in fields else {}
        fields |= {"trials": round(fields["trials"] * share)} if "trials" in fields else {}
        free = set(group.outputs) - shown
        segment = Segment(source.module, group, consts, free, self._describer, fields, source.is_strict)

        def run_segment(*arguments: Any) -> Any:
            return segment(*arguments)

        return run_segment


def _is_dense(node: Node) -> bool:
    """Whether it is a tensor whose elements fill their memory, in some order."""
    value = example(node)
    is_plain = isinstance(value, torch.Tensor) and value.layout is torch.strided
    return bool(is_plain and torch._prims_common.is_non_overlapping_and_dense_or_false(value))
