"""A run of translated nodes. It is built as a model when it is first called, and checked against eager PyTorch."""

import threading
from collections.abc import Collection, Mapping, Sequence
from contextlib import nullcontext
from functools import partial
from typing import Any

import torch
from torch.fx import GraphModule, Node

from tilewright import helper
from tilewright.building import stored_or_built
from tilewright.kernel import Kernel
from tilewright.loading import load
from tilewright.pytorch.agreement import disagreement
from tilewright.pytorch.description import Describer, operator_name
from tilewright.pytorch.fallbacks import fall_back
from tilewright.pytorch.modules import ModuleWriter
from tilewright.pytorch.nodes import Order, example, in_order, is_empty, is_part, is_view, order_of, tensors_of
from tilewright.pytorch.partition import Group
from tilewright.pytorch.symbols import formula_of
from tilewright.records import JobFailed, ServiceError
from tilewright.sizes import Values, evaluate

Bound = dict["Segment", Kernel]  # the models, bound to one set of weights

_CHECKED_SIZES = 3  # the first so many different sizes that it is called with
_NAMED_OPERATORS = 3


class Segment:
    """`consts` are the inputs that stay the same while the weights do. `free` outputs may have any layout."""

    def __init__(
        self,
        owner: GraphModule,
        group: Group,
        consts: Collection[Node],
        free: Collection[Node],
        describer: Describer,
        fields: Mapping[str, Any],
        is_strict: bool,
    ) -> None:
        self._group, self._describer, self._fields, self._is_strict = group, describer, fields, is_strict
        self._eager = ModuleWriter(owner, group.inputs, describer.formulas).module(group.nodes, group.outputs)
        passed = [n for n, node in enumerate(group.inputs) if not is_empty(node)]
        self._varying = [n for n in passed if group.inputs[n] not in consts]
        self._consts = [n for n in passed if group.inputs[n] in consts]
        self._declared = {node: None if node in free else order_of(example(node)) for node in group.outputs}
        self._results = [
            ([formula_of(n, describer.formulas) for n in example(y).shape], example(y).dtype) for y in group.outputs
        ]
        operators = [
            operator_name(n).partition(".")[0].strip("_") for n in group.nodes if not is_view(n) and not is_part(n)
        ]
        self._name = "_".join(["torch", *list(dict.fromkeys(operators))[:_NAMED_OPERATORS]])
        self._lock, self._checked = threading.Lock(), set[Values]()
        self._model: Kernel | None = None
        self._has_failed = False

    def __call__(self, bound: Bound, sizes: Values, *inputs: torch.Tensor) -> Sequence[torch.Tensor]:
        if not self._has_failed and sizes not in self._checked and len(self._checked) < _CHECKED_SIZES:
            with self._lock:
                if (results := self._build_and_check(bound, sizes, inputs)) is not None:
                    return results
        if self._has_failed:
            pairs = zip(self._eager(sizes, *inputs), self._declared.values(), strict=True)
            return [y if order is None else in_order(y, order) for y, order in pairs]
        return self._run(bound, sizes, inputs)

    def _build_and_check(
        self, bound: Bound, sizes: Values, inputs: Sequence[torch.Tensor]
    ) -> list[torch.Tensor] | None:
        """Gives `None` once it has said why the segment must run in PyTorch."""
        try:
            self._model = self._model or self._build(sizes, inputs)
        except ServiceError as error:
            if not isinstance(error, JobFailed) and error.status != 422:
                raise
            fault: str | None = f"it could not be built: {error}"
        else:
            floats = [
                y.element_size()
                for n in (*self._group.inputs, *self._group.nodes)
                for y in tensors_of(n)
                if y.is_floating_point()
            ]
            results = self._run(bound, sizes, inputs)
            # By default cuDNN rounds a convolution's operands to tf32, which is too rough to check against.
            with torch.backends.cudnn.flags(enabled=False) if results[0].is_cuda else nullcontext():
                fault = disagreement(results, partial(self._eager, sizes), inputs, min(floats, default=8))
            if not fault:
                self._checked.add(sizes)
                return results
            fault = f"it failed its check, so please report it: {fault}"
        fall_back([f"{self._name}: {fault}"], self._is_strict)
        self._has_failed = True
        return None

    def _build(self, sizes: Values, inputs: Sequence[torch.Tensor]) -> Kernel:
        """It is built for the layouts that these inputs have. Any later one in another layout is copied."""
        group, orders = self._group, [tuple(range(x.dim())) if x.is_contiguous() else order_of(x) for x in inputs]
        positions = [*self._varying, *self._consts, *(n for n, node in enumerate(group.inputs) if is_empty(node))]
        given = {group.inputs[n]: (orders[n], n in self._consts) for n in positions}
        file, made = helper.ask("stored_graph", self._describer.graph(group.nodes, given, self._declared))
        self._input_orders, self._output_orders = (
            list(map(_unless_row_major, orders)),
            list(map(_unless_row_major, made)),
        )
        ranges = zip(self._describer.sizes, sizes, strict=True)
        params = {size["name"]: {"min": size["min"], "max": size["max"], "typical": [n]} for size, n in ranges}
        return load(stored_or_built({"model": file, "name": self._name, "params": params, **self._fields}))

    def _run(self, bound: Bound, sizes: Values, inputs: Sequence[torch.Tensor]) -> list[torch.Tensor]:
        assert self._model
        if (model := bound.get(self)) is None:
            consts = {f"input{k}": self._dense(inputs, n) for k, n in enumerate(self._consts, len(self._varying))}
            model = bound[self] = self._model._bound_to(consts, shares=True)
        results, memories = [], dict[str, torch.Tensor]()
        for (formulas, dtype), order in zip(self._results, self._output_orders, strict=True):
            shape = [evaluate(formula, sizes) for formula in formulas]
            y = (
                torch.empty_permuted(shape, order, dtype=dtype, device=self._describer.device)
                if order
                else torch.empty(shape, dtype=dtype, device=self._describer.device)
            )
            results.append(y)
            memories[f"output{len(memories)}"] = y.permute(order) if order else y
        try:
            model(
                *[self._dense(inputs, n) for n in self._varying],
                out=memories,
                **{f"S{k}": n for k, n in enumerate(sizes)},
            )
        except ValueError:
            self._eager(sizes, *inputs)  # for an index outside its table, PyTorch's own error is what callers expect
            raise
        return results

    def _dense(self, inputs: Sequence[torch.Tensor], position: int) -> torch.Tensor:
        order = self._input_orders[position]
        return (inputs[position].permute(order) if order else inputs[position]).contiguous()


def _unless_row_major(order: Sequence[int]) -> Order | None:
    return None if list(order) == sorted(order) else tuple(order)
