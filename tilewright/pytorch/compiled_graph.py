"""One graph of ATen operators, as AOTAutograd calls it. It is built when it is first called, for that call's sizes."""

import operator
import threading
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch.fx import GraphModule, Node

from tilewright import helper
from tilewright.pytorch import partition
from tilewright.pytorch.description import Describer, Undescribable, operator_name
from tilewright.pytorch.fallbacks import fall_back
from tilewright.pytorch.modules import ModuleWriter
from tilewright.pytorch.nodes import (
    example,
    in_order,
    is_empty,
    is_part,
    is_random,
    is_static,
    is_view,
    order_of,
    tensor_inputs,
    tensors_of,
)
from tilewright.pytorch.segment import Bound, Segment
from tilewright.pytorch.symbols import Symbols
from tilewright.pytorch.watching import Watch, WhileUnchanged
from tilewright.sizes import Box, Values


@dataclass(frozen=True)
class Role:
    name: str
    weights: Collection[int] = ()  # the positions of the arguments that seldom change
    first_saved: int | None = None  # the outputs from here on are only for the backward graph


class CompiledGraph:
    def __init__(self, module: GraphModule, role: Role, fields: Mapping[str, Any], is_strict: bool) -> None:
        self.module, self.role, self.fields, self.is_strict = module, role, fields, is_strict
        for node in module.graph.find_nodes(op="call_function", target=torch.ops.aten._assert_tensor_metadata.default):
            module.graph.erase_node(node)  # it held in the trace, and would make its tensor leave the segment
        module.graph.eliminate_dead_code()
        self.symbols, self.arguments = Symbols(module.graph), module.graph.find_nodes(op="placeholder")
        constants = module.graph.find_nodes(op="get_attr")
        self.weights = [node for n, node in enumerate(self.arguments) if n in role.weights and _may_be_packed(node)]
        self.fixed, self.folded = partition.fixed_nodes(
            module.graph, [*self.weights, *filter(_may_be_packed, constants)]
        )
        self._plans: list[tuple[Box, _Plan]] = []
        self._lock = threading.Lock()

    def run(self, arguments: list[Any]) -> Any:
        values = self.symbols.values(arguments)
        with torch.no_grad():
            return (self._plan_for(values) or self._new_plan(values)).run(values, arguments)

    def _plan_for(self, values: Values) -> "_Plan | None":
        for box, plan in self._plans:
            if all(low <= value <= high for (low, high), value in zip(box, values, strict=True)):
                return plan
        return None

    def _new_plan(self, values: Values) -> "_Plan":
        """For the widest ranges in which as much can be translated as at these very sizes."""
        with self._lock:
            if plan := self._plan_for(values):
                return plan
            tried = []
            for box in self.symbols.boxes(values):
                describer = Describer(self.symbols, box)
                translated, reasons = self._translatable(describer)
                tried.append((len(reasons), len(tried), box, describer, translated, reasons))
                if not reasons:
                    break
            *_, box, describer, translated, reasons = min(tried)
            fall_back((f"{operator_name(node)}: {why}" for node, why in reasons.items()), self.is_strict)
            self._plans.append((box, plan := _Plan(self, describer, translated)))
            return plan

    def _translatable(self, describer: Describer) -> tuple[set[Node], dict[Node, str]]:
        """The nodes that the compiler takes, and the reason for each that does work and that it does not take."""
        nodes, reasons = list[Node](), dict[Node, str]()
        for node in self.module.graph.nodes:
            if node.op == "call_function" and node not in self.folded and not is_part(node):
                try:
                    describer.node(node, {})
                    nodes += [] if is_empty(node) else [node]
                except Undescribable as cause:
                    reasons[node] = str(cause)
        inside = {*nodes, *(part for node in nodes for part in node.users if is_part(part))}
        inputs = {x: (order_of(example(x)), False) for node in nodes for x in tensor_inputs(node) if x not in inside}
        refused = helper.ask("untranslatable", describer.graph(nodes, inputs, {}), dict(self.fields))
        reasons |= {node: refused[node.name] for node in nodes if node.name in refused}
        translated = {node for node in inside if (node.all_input_nodes[0] if is_part(node) else node) not in reasons}
        return translated, {node: why for node, why in reasons.items() if _counts(node)}


def _may_be_packed(node: Node) -> bool:
    value = example(node)
    return isinstance(value, torch.Tensor) and value.is_cpu and value.layout is torch.strided and is_static(value)


def _counts(node: Node) -> bool:
    """Views, arithmetic on sizes and empty tensors cost PyTorch nothing, and random numbers must be its own."""
    if not tensors_of(node):
        return node.target is torch.ops.aten._local_scalar_dense.default
    return not (is_view(node) or is_empty(node) or is_random(node))


class _Plan:
    """The graph for one box of sizes: a module that folds the weights, and one that calls segments and PyTorch in turn."""

    def __init__(self, graph: CompiledGraph, describer: Describer, translated: Collection[Node]) -> None:
        self._varying, module = describer.varying, graph.module
        constants = module.graph.find_nodes(op="get_attr")
        steps, needed = partition.steps(module.graph, {*graph.arguments, *constants, *graph.folded}, translated)
        groups = [step for step in steps if isinstance(step, partition.Group)]
        read = needed.union(*(group.inputs for group in groups))
        folded = [node for node in graph.folded if node in read]
        used = {
            *(x for group in groups for x in group.inputs),
            *partition.with_viewed(x for n in graph.folded for x in n.all_input_nodes),
        }
        weights = [node for node in graph.weights if node in used]
        self._weights = [graph.arguments.index(node) for node in weights]
        self._fold = ModuleWriter(module, weights, describer.formulas).module(graph.folded, folded)
        self._prepared = WhileUnchanged[tuple[Sequence[torch.Tensor], Bound]]()

        writer = ModuleWriter(module, [*graph.arguments, *folded], describer.formulas)
        bound = writer.graph.placeholder("bound")
        if graph.role.name == "backward":  # saved tensors have the layouts that suited the forward graph
            for node in (node for node in graph.arguments if node in needed and _may_be_laid_out(node)):
                writer.values[node] = writer.graph.call_function(
                    in_order, (writer.values[node], order_of(example(node)))
                )
        results = module.graph.output_node().args[0]
        saved = results[graph.role.first_saved :] if graph.role.first_saved is not None else ()
        shown = partition.with_viewed(
            x for step in steps if isinstance(step, Node) and step.op != "output" for x in step.all_input_nodes
        )
        shown |= partition.with_viewed(x for x in results[: len(results) - len(saved)] if isinstance(x, Node))
        consts = {*weights, *folded, *filter(_may_be_packed, constants)}
        for step in steps:
            if isinstance(step, Node):
                writer.value(step) if tensors_of(step) or step.is_impure() else None
                continue
            fields = dict(graph.fields)
            for name in fields.keys() & {"seconds", "trials"}:
                share = fields[name] * len(step.nodes) / sum(len(group.nodes) for group in groups)
                fields[name] = share if name == "seconds" else round(share)
            segment = Segment(module, step, consts, set(step.outputs) - shown, describer, fields, graph.is_strict)
            call = writer.graph.call_function(
                _callable(segment), (bound, writer.sizes, *map(writer.value, step.inputs))
            )
            writer.values |= {
                y: writer.graph.call_function(operator.getitem, (call, n)) for n, y in enumerate(step.outputs)
            }
        self._main = writer.finished().forward

    def run(self, values: Values, arguments: list[Any]) -> Any:
        weights = [arguments[position] for position in self._weights]
        if (prepared := self._prepared.get(weights)) is None:
            prepared = self._fold((), *weights), {}
            self._prepared.put(weights, Watch(weights), prepared)
        return self._main(tuple([values[n] for n in self._varying]), *arguments, *prepared[0], prepared[1])


def _may_be_laid_out(node: Node) -> bool:
    value = example(node)
    return (
        isinstance(value, torch.Tensor)
        and value.layout is torch.strided
        and torch._prims_common.is_non_overlapping_and_dense_or_false(value)
    )


def _callable(segment: Segment) -> Any:
    """FX writes calls to functions, by their names."""

    def run_segment(*arguments: Any) -> Any:
        return segment(*arguments)

    return run_segment
