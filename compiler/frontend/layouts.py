"""Reading a layout, by name or as a lambda."""

import ast
from dataclasses import replace
from math import prod

from compiler.frontend import limits
from compiler.frontend.expressions import BINARY, Scope
from compiler.frontend.names import Names
from compiler.frontend.one_to_one import require_one_to_one
from compiler.frontend.syntax import Refusal, at, counted, items, plain_arguments, quote, suggest
from compiler.frontend.text import reading
from compiler.frontend.varying_numbers import is_varying
from compiler.ir.expr import Axis, Index, walk
from compiler.ir.facts import Facts
from compiler.ir.program import Layout, Tensor
from compiler.ir.sizes import capacities

NAMED = {
    "nhwc-1024c-2d": "lambda n, h, w, c: ((n, h, w, c // 1024), (c % 1024,))",
    "nhwc-2048c-2d": "lambda n, h, w, c: ((n, h, w, c // 2048), (c % 2048,))",
    "nc-1024-2d": "lambda n, c: ((n, c // 1024), (c % 1024,))",
    "nc-2048-2d": "lambda n, c: ((n, c // 2048), (c % 2048,))",
    "nhwc-8h2w32c2w-2d": "lambda n, h, w, c: ((n, h // 8, w // 4, c // 32), (h % 8, w % 4 // 2, c % 32, w % 2))",
    "nhwc-8h8w32c-2d": "lambda n, h, w, c: ((n, h // 8, w // 8, c // 32), (h % 8, w % 8, c % 32))",
}


def parse_layout(text: str, tensor: Tensor) -> Layout:
    """The layout that a name or a lambda's text gives `tensor`. Raises `DefinitionError`."""
    with reading(text if text.lstrip().startswith("lambda") else repr(text)) as statements:
        match statements:
            case [ast.Expr(node)]:
                return read_layout(node, tensor, Scope(Names(node, {})))
        raise Refusal("a layout is one name or one lambda")


def read_layout(node: ast.expr, tensor: Tensor, scope: Scope) -> Layout:
    with at(node):
        match node:
            case ast.Constant(str(name)) if name in NAMED:
                function = ast.parse(NAMED[name], mode="eval").body
            case ast.Constant(str(name)):
                near = suggest(name[: limits.NAME_CHARACTERS], NAMED) or f"; the named ones are {', '.join(NAMED)}"
                raise Refusal(f"unknown layout {quote(node)}{near}")
            case _:
                function = node
        if not isinstance(function, ast.Lambda):
            raise Refusal("a layout is a name in quotes, or a lambda such as `lambda n, c: (n, c // 8, c % 8)`")
        axes = tuple(argument.arg for argument in plain_arguments(function.args))
        if len(axes) != len(tensor.shape):
            has = counted(len(tensor.shape), "axis", "axes")
            raise Refusal(f"`{tensor.name}` has {has}, but the layout {quote(node)} is for {len(axes)}")
        if len(set(axes)) < len(axes):
            raise Refusal("the layout gives two axes the same name")
        match function.body:
            case ast.Tuple([ast.Tuple(table), ast.Tuple(block)]):
                pass
            case body:
                table, block = [], items(body)
        limits.require(len(table + block), 2 * limits.RANK, "coordinates in a layout")
        coordinates = tuple(_coordinate(item, axes, scope) for item in table + block)
        layout = Layout(axes, block=coordinates[len(table) :], table=coordinates[: len(table)])
        if tensor.size:
            _check(layout, replace(tensor, shape=capacities(tensor.shape)), scope.names.meter)
        return layout


def _coordinate(node: ast.expr, axes: tuple[str, ...], scope: Scope) -> Index:
    """`//` and `%` are not simplified by the axes' ranges: `c % 8` must span 8 places even if `c` runs only to 3."""
    if not any(isinstance(part, ast.Name) and part.id in axes for part in ast.walk(node)):
        number = scope.number(node)
        if is_varying(number):
            raise Refusal(f"a layout's numbers are fixed, but {quote(node)} varies", node)
        if not isinstance(number, int):
            raise Refusal(f"a layout uses only integers, but {quote(node)} is {number}", node)
        return _bounded(Index.of(number), node)
    match node:
        case ast.Name(name):
            return Index.of(name)
        case ast.UnaryOp(ast.USub(), operand):
            return -_coordinate(operand, axes, scope)
        case ast.BinOp(left, operator, right):
            a, b = _coordinate(left, axes, scope), _coordinate(right, axes, scope)
            with at(node):
                scope.names.meter.spend(scope.names.meter.complexity(a).effort * (4 + len(a.terms)))
            match BINARY.get(type(operator)):
                case "+":
                    return a + b
                case "-":
                    return a - b
                case "*" if not a.terms or not b.terms:
                    return _bounded(b * a.offset if b.terms else a * b.offset, node)
                case "//" | "%" as op if not b.terms and b.offset > 0:
                    return (Facts().floordiv if op == "//" else Facts().mod)(a, b.offset)
    raise Refusal(
        f"{quote(node)} cannot be a coordinate: a layout may add and subtract axes, multiply them by numbers, and "
        "take `//` and `%` by positive numbers",
        node,
    )


def _bounded(index: Index, node: ast.expr) -> Index:
    if max(abs(number) for number in (index.offset, *(factor for _, factor in index.terms))) > limits.EXTENT:
        raise Refusal(f"{quote(node)} is past the limit of {limits.EXTENT:,} on a layout's numbers", node)
    return index


def _check(layout: Layout, tensor: Tensor, meter: limits.Meter) -> None:
    facts = Facts().over(map(Axis, layout.axes, tensor.shape))
    for position, coordinate in enumerate(layout.table + layout.block):
        for part in walk(coordinate):
            assert isinstance(part, Index)
            meter.spend(meter.complexity(part).effort)
            if max(map(abs, facts.bounds(part))) >= 1 << 60:
                raise Refusal(f"the layout of `{tensor.name}` is past the limit of 64-bit arithmetic")
        if (low := facts.bounds(coordinate)[0]) < 0:
            raise Refusal(f"coordinate {position} of the layout of `{tensor.name}` may be negative: it reaches {low}")
    table, block = layout.extents(tensor.shape)
    limits.require_storable(f"`{tensor.name}` as it is laid out", (prod(table), prod(block)), tensor.dtype)
    require_one_to_one(layout, tensor, facts, meter)
