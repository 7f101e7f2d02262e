"""FX nodes as plain data, for the compiler in the helper process. `compiler/aten` reads it.

    {"sizes": [{"name": "S0", "min": 2, "max": 64}],
     "inputs": [{"name": "x", "dtype": "f32", "shape": [["size", 0], 8], "order": [0, 1], "const": False}],
     "nodes": [{"name": "relu", "op": "relu", "arguments": [{"tensor": "x", "result": 0}],
                "results": [{"dtype": "f32", "shape": [["size", 0], 8]}]}],
     "outputs": [{"value": {"tensor": "relu", "result": 0}, "dtype": "f32", "order": [0, 1]}]}

Arguments are in the order of the operator's schema, with its defaults filled in. One that depends on sizes is
`{"size": FORMULA}`. An output with no `order` may lie in memory in any.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch._ops import OpOverload
from torch.fx import Node

from tilewright.pytorch.nodes import Order, example, is_empty, is_part
from tilewright.pytorch.symbols import NoFormula, Symbols, formula_of
from tilewright.sizes import Box

_TYPES = {
    torch.float16: "f16",
    torch.bfloat16: "bf16",
    torch.float32: "f32",
    torch.float64: "f64",
    torch.int8: "i8",
    torch.uint8: "u8",
    torch.int16: "i16",
    torch.int32: "i32",
    torch.int64: "i64",
    torch.bool: "bool",
}


class Undescribable(Exception):
    """The message says what the compiler could not be told."""


def operator_name(node: Node) -> str:
    """Such as "add.Tensor", "relu" or "prims.iota"."""
    return (
        str(node.target).removeprefix("aten.").removesuffix(".default")
        if isinstance(node.target, OpOverload)
        else getattr(node.target, "__name__", str(node.target))
    )


class Describer:
    def __init__(self, symbols: Symbols, box: Box, device: torch.device) -> None:
        self.device = device
        self.formulas, self.varying = symbols.formulas(box), [n for n, (low, high) in enumerate(box) if low < high]
        self.sizes = [{"name": f"S{k}", "min": box[n][0], "max": box[n][1]} for k, n in enumerate(self.varying)]

    def graph(
        self,
        nodes: Sequence[Node],
        inputs: Mapping[Node, tuple[Order, bool]],
        outputs: Mapping[Node, Order | None],
    ) -> dict[str, Any]:
        """`inputs` has each one's order, and whether it is const. An empty one is described as a node."""
        empty = [
            {"name": x.name, "op": "empty.memory_format", "arguments": [], "results": [self.tensor(example(x))]}
            for x in inputs
            if is_empty(x)
        ]
        return {
            "sizes": self.sizes,
            "inputs": [
                {"name": node.name, **self.tensor(example(node)), "order": order, "const": is_const}
                for node, (order, is_const) in inputs.items()
                if not is_empty(node)
            ],
            "nodes": empty + [self.node(node, inputs) for node in nodes if not is_part(node)],
            "outputs": [
                {"value": self._argument(node, inputs), "dtype": self.tensor(example(node))["dtype"], "order": order}
                for node, order in outputs.items()
            ],
        }

    def node(self, node: Node, inputs: Mapping[Node, object]) -> dict[str, Any]:
        """Raises `Undescribable`."""
        if not isinstance(node.target, OpOverload):
            raise Undescribable("it is not an ATen operator")
        schema, value = node.target._schema.arguments, example(node)
        given = [*node.args, *(node.kwargs.get(each.name, each.default_value) for each in schema[len(node.args) :])]
        results = value if isinstance(value, tuple | list) else [value]
        is_read = [
            len(results) == 1 or any(is_part(u) and u.args[1] == n for u in node.users) for n in range(len(results))
        ]
        return {
            "name": node.name,
            "op": operator_name(node),
            "arguments": self._argument(given, inputs),
            "results": [self.tensor(each) if read else None for each, read in zip(results, is_read, strict=True)],
        }

    def tensor(self, value: Any) -> dict[str, Any]:
        if not isinstance(value, torch.Tensor):
            raise Undescribable("it gives a Python number")
        if value.device != self.device or value.layout is not torch.strided or value.dtype not in _TYPES:
            raise Undescribable(f"it has a {value.layout} tensor of {value.dtype} on {value.device}")
        return {"dtype": _TYPES[value.dtype], "shape": list(map(self._formula, value.shape))}

    def _formula(self, number: int | torch.SymInt | torch.SymFloat) -> Any:
        try:
            return formula_of(number, self.formulas)
        except NoFormula as cause:
            raise Undescribable(str(cause)) from None

    def _argument(self, value: Any, inputs: Mapping[Node, object]) -> Any:
        match value:
            case Node() if isinstance(example(value), torch.Tensor):
                self.tensor(example(value))
                is_own = is_part(value) and value not in inputs
                whole, position = (value.all_input_nodes[0], value.args[1]) if is_own else (value, 0)
                return {"tensor": whole.name, "result": position}
            case Node():
                return self._argument(example(value), inputs)
            case torch.SymInt() | torch.SymFloat():
                return {"size": self._formula(value)}
            case list() | tuple():
                return [self._argument(each, inputs) for each in value]
            case torch.dtype() | torch.device() | torch.layout() | torch.memory_format():
                return None  # the result's own description says as much
            case None | bool() | int() | float() | str():
                return value
        raise Undescribable(f"it takes a {type(value).__name__}")
