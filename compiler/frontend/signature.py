"""A definition's inputs and outputs before its sizes are known, so that a caller can work those out from its arrays."""

import ast
from collections.abc import Iterator
from typing import Any, TypedDict

from compiler.frontend.definition import parse
from compiler.frontend.expressions import BINARY, TYPES, Scope
from compiler.frontend.limits import EXTENT
from compiler.frontend.names import Names
from compiler.frontend.recurrences import heading
from compiler.frontend.syntax import Refusal, at, items, quote
from compiler.frontend.text import reading
from compiler.ir.sizes import Formula
from compiler.ranges import Params, ranges_of


class Signature(TypedDict):
    """Tensors and sizes are written as in a bundle's manifest. An output's shape is `None` if it has no formula."""

    name: str
    sizes: list[dict[str, Any]]  # the ranges, and then the parameters that the inputs' shapes must give
    inputs: list[dict[str, Any]]
    outputs: list[dict[str, Any]]


def open_sizes(names: list[str], params: Params) -> list[dict[str, Any]]:
    """`names` are those that the inputs' shapes mention."""
    ranges = [{"name": name, "min": each.low, "max": each.high} for name, each in ranges_of(params).items()]
    return ranges + [{"name": name, "min": 0, "max": EXTENT} for name in dict.fromkeys(names) if name not in params]


def formula_of(node: ast.AST, known: dict[str, Formula]) -> Formula | None:
    """Whole-number arithmetic on known names, as a formula. Anything else gives `None`."""
    match node:
        case ast.Constant(int(number)):
            return number
        case ast.Name(name):
            return known.get(name)
        case ast.UnaryOp(ast.USub(), operand):
            op, operands = "*", [ast.Constant(-1), operand]
        case ast.BinOp(a, ast.Sub(), b):
            op, operands = "+", [a, ast.UnaryOp(ast.USub(), b)]
        case ast.BinOp(a, ast.Add() | ast.Mult() | ast.FloorDiv() | ast.Mod() as sign, b):
            op, operands = BINARY[type(sign)], [a, b]
        case ast.Call(ast.Name("min" | "max" as op), [a, b]):
            operands = [a, b]
        case _:
            return None
    parts = [formula_of(operand, known) for operand in operands]
    return None if None in parts else [op, *parts]


def signature_of(source: str, params: Params, defaults: Params) -> Signature:
    """A default serves only for a parameter that is in no input's shape. Raises `DefinitionError`."""
    with reading(source) as statements:
        functions = [node for node in statements if isinstance(node, ast.FunctionDef)]
        if len(functions) == 1 and (found := _Reader(functions[0], params, defaults).signature()):
            return found
    parse(source, {**defaults, **params})  # which says what is wrong
    raise AssertionError("the definition has no signature, and yet it can be parsed")


class _Reader:
    def __init__(self, function: ast.FunctionDef, params: Params, defaults: Params) -> None:
        self._function = function
        self._types = {argument.arg: _unwrapped(argument.annotation) for argument in function.args.args}
        shapes = [typed.slice for typed, _ in self._types.values() if isinstance(typed, ast.Subscript)]
        self._sizes = open_sizes([name for shape in shapes for name in _numbers_in(shape)], params)
        self._known: dict[str, Formula] = {size["name"]: ["size", n] for n, size in enumerate(self._sizes)}
        self._open = set(self._known)
        fixed = {name: value for name, value in {**defaults, **params}.items() if name not in self._open}
        self._scope = Scope(Names(function, fixed))
        self._known |= {name: value for name, value in fixed.items() if isinstance(value, int)}

    def signature(self) -> Signature | None:
        inputs, shapes, outputs = [], dict[str, ast.expr](), list[ast.expr]()
        for name, (typed, is_const) in self._types.items():
            match typed:
                case ast.Subscript(ast.Name(dtype), extents) if dtype in TYPES:
                    shape = list(map(self._input_extent, items(extents)))
                    inputs.append({"name": name, "dtype": dtype, "shape": shape, "const": is_const, "layout": None})
                case _:
                    return None
        for statement in _without_blocks(self._function.body):
            match statement:
                case ast.Assign([ast.Subscript(ast.Name(name), axes)]) | ast.AnnAssign(
                    ast.Name(name), ast.Subscript(_, axes)
                ):
                    shapes[name] = axes
                case ast.Assign([ast.Name(name)], value) if not isinstance(value, ast.Call) or isinstance(
                    value.func, ast.Name
                ):
                    self._known[name] = formula_of(value, self._known)
                case ast.Return(ast.expr() as value):
                    outputs = items(value)
        described = [
            {"name": ast.unparse(node), "shape": self._shape(shapes.get(ast.unparse(node)))} for node in outputs
        ]
        return Signature(name=self._function.name, sizes=self._sizes, inputs=inputs, outputs=described)

    def _input_extent(self, node: ast.expr) -> Formula:
        with at(node):
            if self._open.isdisjoint(_numbers_in(node)):
                return self._scope.size(node)
            if (found := formula_of(node, self._known)) is None:
                raise Refusal(f"{quote(node)} cannot be worked backwards from a shape; give its parameters in `params`")
            return found

    def _shape(self, axes: ast.expr | None) -> list[Formula] | None:
        extents = [axis.upper or axis if isinstance(axis, ast.Slice) else axis for axis in items(axes)] if axes else []
        shape = [formula_of(extent, self._known) for extent in extents]
        return None if axes is None or None in shape else shape


def _without_blocks(body: list[ast.stmt]) -> Iterator[ast.stmt]:
    """The statements, with the number of steps written in place of each `for` block's variable."""
    for outer in body:
        if not isinstance(outer, ast.For):
            yield outer
            continue
        with at(outer):
            _, steps, _ = heading(outer)
        for inner in outer.body:
            match inner:
                case ast.Assign([ast.Subscript(_, axes) as target]):
                    target.slice = ast.Tuple([steps if isinstance(axis, ast.Name) else axis for axis in items(axes)])
            yield inner


def _unwrapped(annotation: ast.expr | None) -> tuple[ast.expr | None, bool]:
    """The type, and whether `const` was around it."""
    match annotation:
        case ast.Subscript(ast.Name("const"), inner):
            return inner, True
    return annotation, False


def _numbers_in(node: ast.AST) -> Iterator[str]:
    functions = {id(part.func) for part in ast.walk(node) if isinstance(part, ast.Call)}
    return (part.id for part in ast.walk(node) if isinstance(part, ast.Name) and id(part) not in functions)
