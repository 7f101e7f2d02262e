"""One graph of ATen operators, as AOTAutograd calls it. It is built when it is first called, for that call's sizes."""

import threading
from collections.abc import Mapping
from typing import Any, NamedTuple

import torch
from torch.fx import GraphModule, Node

from tilewright import helper
from tilewright.pytorch.description import Describer, Undescribable, operator_name
from tilewright.pytorch.fallbacks import fall_back
from tilewright.pytorch.nodes import example, is_empty, is_part, is_random, is_view, order_of, tensor_inputs, tensors_of
from tilewright.pytorch.plan import Plan, Role, Source
from tilewright.pytorch.symbols import Symbols
from tilewright.sizes import Box, Values


class _Verdict(NamedTuple):
    """What the compiler takes of a graph, within one box of sizes."""

    box: Box
    describer: Describer
    translated: set[Node]
    reasons: dict[Node, str]  # for each node that does work, and that it does not take


class CompiledGraph:
    def __init__(self, module: GraphModule, role: Role, fields: Mapping[str, Any], is_strict: bool) -> None:
        for node in module.graph.find_nodes(op="call_function", target=torch.ops.aten._assert_tensor_metadata.default):
            module.graph.erase_node(node)  # it held in the trace, and would make its tensor leave the segment
        module.graph.eliminate_dead_code()
        self._source, self._symbols = Source(module, role, fields, is_strict), Symbols(module.graph)
        self._plans: list[tuple[Box, Plan]] = []
        self._lock = threading.Lock()

    def run(self, arguments: list[Any]) -> Any:
        values = self._symbols.values(arguments)
        with torch.no_grad():
            return (self._plan_for(values) or self._new_plan(values)).run(values, arguments)

    def _plan_for(self, values: Values) -> Plan | None:
        for box, plan in self._plans:
            if all(low <= value <= high for (low, high), value in zip(box, values, strict=True)):
                return plan
        return None

    def _new_plan(self, values: Values) -> Plan:
        """For the widest ranges in which as much can be translated as at these very sizes."""
        with self._lock:
            if plan := self._plan_for(values):
                return plan
            verdicts = []
            for box in self._symbols.boxes(values):
                verdicts.append(self._verdict(box))
                if not verdicts[-1].reasons:
                    break
            best = min(verdicts, key=lambda verdict: len(verdict.reasons))
            fall_back((f"{operator_name(node)}: {why}" for node, why in best.reasons.items()), self._source.is_strict)
            self._plans.append((best.box, plan := Plan(self._source, best.describer, best.translated)))
            return plan

    def _verdict(self, box: Box) -> _Verdict:
        describer, folded = Describer(self._symbols, box, self._source.device), set(self._source.folded)
        nodes, reasons = list[Node](), dict[Node, str]()
        for node in self._source.module.graph.nodes:
            if node.op == "call_function" and node not in folded and not is_part(node):
                try:
                    describer.node(node, {})
                    nodes += [] if is_empty(node) else [node]
                except Undescribable as cause:
                    reasons[node] = str(cause)
        inside = {*nodes, *(part for node in nodes for part in node.users if is_part(part))}
        inputs = {x: (order_of(example(x)), False) for node in nodes for x in tensor_inputs(node) if x not in inside}
        refused = helper.ask("untranslatable", describer.graph(nodes, inputs, {}), dict(self._source.fields))
        reasons |= {node: refused[node.name] for node in nodes if node.name in refused}
        translated = {node for node in inside if (node.all_input_nodes[0] if is_part(node) else node) not in reasons}
        return _Verdict(box, describer, translated, {node: why for node, why in reasons.items() if _does_work(node)})


def _does_work(node: Node) -> bool:
    """Views, arithmetic on sizes and empty tensors cost PyTorch nothing, and random numbers must be its own."""
    if not tensors_of(node):
        return node.target is torch.ops.aten._local_scalar_dense.default
    return not (is_view(node) or is_empty(node) or is_random(node))
