"""A graph's symbolic sizes: where a call has their values, the ranges to build for, and formulas made from them."""

from collections.abc import Iterator, Mapping, Sequence
from functools import reduce
from typing import Any

import sympy
import torch
from torch.fx import Graph
from torch.utils._sympy import functions

from tilewright.pytorch.nodes import example, tensors_of
from tilewright.sizes import Box, Formula, Values

_HEADROOM = 4  # a range reaches about this many times the work of the call that it is first built for
_MOST_RANGES = 8
_OPERATORS = {
    sympy.Add: "+",
    sympy.Mul: "*",
    functions.FloorDiv: "//",
    functions.CleanDiv: "//",
    functions.PythonMod: "%",
    functions.Mod: "%",
    functions.Min: "min",
    functions.Max: "max",
    sympy.Min: "min",
    sympy.Max: "max",
}
_FLOAT_OPERATORS = {functions.FloatTrueDiv: "/", functions.IntTrueDiv: "/", functions.FloatPow: "**", sympy.Pow: "**"}


class NoFormula(Exception):
    """A number that the graph's inputs do not determine by whole-number arithmetic."""


class Symbols:
    """Those that the graph's arguments give, and that some tensor's shape or some operator's argument depends on."""

    def __init__(self, graph: Graph) -> None:
        used = {symbol for number in _numbers_used(graph) for symbol in number.node.expr.free_symbols}
        self._places: dict[sympy.Symbol, tuple[int, int | None]] = {}  # an argument's position, and perhaps an axis
        self._limits: dict[sympy.Symbol, Any] = {}
        for position, node in enumerate(graph.find_nodes(op="placeholder")):
            value = example(node)
            numbers = enumerate(value.shape) if isinstance(value, torch.Tensor) else [(None, value)]
            for axis, number in numbers:
                if isinstance(number, torch.SymInt) and number.node.expr in used and number.node.has_hint():
                    self._places.setdefault(number.node.expr, (position, axis))
                    self._limits[number.node.expr] = number.node.shape_env.var_to_range[number.node.expr]

    def values(self, arguments: Sequence[Any]) -> Values:
        return tuple([arguments[n] if axis is None else arguments[n].shape[axis] for n, axis in self._places.values()])

    def boxes(self, values: Values) -> list[Box]:
        """Ranges that hold these values, the widest first. PyTorch seldom knows a greatest size, so one is chosen."""
        point = tuple((value, value) for value in values)
        if not 0 < len(values) <= _MOST_RANGES or min(values) < 0:
            return [point]
        limits, growth = [self._limits[symbol] for symbol in self._places], _HEADROOM ** (1 / len(values))
        highs = [
            int(min(1 << int(max(v * growth - 1, 7)).bit_length(), each.upper))
            for v, each in zip(values, limits, strict=True)
        ]
        lows = [int(max(each.lower, 0)) for each in limits]
        return list(
            dict.fromkeys([tuple(zip(lows, highs, strict=True)), tuple(zip(values, highs, strict=True)), point])
        )

    def formulas(self, box: Box) -> dict[sympy.Symbol, Formula]:
        """A symbol with one value in the box is that number. The others are the sizes, in order."""
        positions = iter(range(len(box)))
        pairs = zip(self._places, box, strict=True)
        return {symbol: low if low == high else ["size", next(positions)] for symbol, (low, high) in pairs}


def formula_of(number: int | torch.SymInt | torch.SymFloat, symbols: Mapping[sympy.Symbol, Formula]) -> Formula:
    """As a bundle's manifest writes one. That of a float may also have floats, `/` and `**`. Raises `NoFormula`."""
    is_float = isinstance(number, torch.SymFloat)
    operators = _OPERATORS | _FLOAT_OPERATORS if is_float else _OPERATORS

    def of(expr: sympy.Expr) -> Formula:
        if expr.is_Integer or expr in symbols:
            return int(expr) if expr.is_Integer else symbols[expr]
        if is_float and expr.is_Number:
            return float(expr)
        if is_float and isinstance(expr, functions.ToFloat | functions.OpaqueUnaryFn_sqrt):
            return ["**", of(expr.args[0]), 1.0 if isinstance(expr, functions.ToFloat) else 0.5]
        if isinstance(expr, sympy.Pow | functions.PowByNatural) and expr.args[1] in range(1, 9):
            return reduce(lambda a, b: ["*", a, b], [of(expr.args[0])] * int(expr.args[1]))
        if type(expr) not in operators:
            raise NoFormula(f"it depends on {expr}, which the sizes of the graph's inputs do not give")
        return reduce(lambda a, b: [operators[type(expr)], a, b], map(of, expr.args))

    return number if isinstance(number, int) else of(number.node.expr)


def _numbers_used(graph: Graph) -> Iterator[torch.SymInt | torch.SymFloat]:
    for node in graph.nodes:
        if tensors := tensors_of(node):
            numbers = [*(n for tensor in tensors for n in tensor.shape), *map(example, node.all_input_nodes)]
            yield from (number for number in numbers if isinstance(number, torch.SymInt | torch.SymFloat))
