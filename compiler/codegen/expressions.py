"""Prints expressions."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from compiler.codegen.fragments import ATOM, PREFIX, PRODUCT, SUM, Code, integer_literal
from compiler.codegen.names import Names
from compiler.codegen.operations import ARITHMETIC, Operations
from compiler.codegen.value_types import I64, TRUTH, Type, type_of
from compiler.ir.dtypes import DType
from compiler.ir.expr import (
    Atom,
    Binary,
    Cast,
    Compare,
    Const,
    Expr,
    Index,
    Opaque,
    Quotient,
    Remainder,
    Select,
    Unary,
    variables,
)
from compiler.ir.facts import Facts
from compiler.ir.loops import Broadcast, Buffer, Dot, Lanes, Load, Local, Shuffle


@dataclass
class Scope:
    """What is visible at one place. `facts` holds the ranges of the loop variables."""

    names: Names
    variables: dict[str, str] = field(default_factory=dict)
    locals: dict[str, Code] = field(default_factory=dict)
    facts: Facts = field(default_factory=Facts)

    def inner(self) -> "Scope":
        return Scope(self.names.copy(), self.variables.copy(), self.locals.copy(), self.facts)


def stored_type(dtype: DType, lanes: int = 1) -> Type:
    return type_of("u8" if dtype is DType.bool else dtype._name_, lanes)  # `name` is a slow property


def _constant_value(expr: Expr) -> float | None:
    match expr:
        case Broadcast(value):
            return _constant_value(value)
        case Const(value) | Index((), value):
            return value
    return None


class ExpressionPrinter:
    """`pointer` gives the identifier of a buffer, and is told of every use."""

    def __init__(self, operations: Operations, scope: Scope, pointer: Callable[[Buffer], str]) -> None:
        self.operations, self.prelude, self.scope, self.pointer = operations, operations.prelude, scope, pointer
        # A table is several times faster than `match`, and the search prints every candidate.
        self._printers: dict[type, Callable[[Any], Code]] = {
            Const: lambda node: operations.constant(node.value, node.type),
            Index: self._index,
            Local: lambda node: self.scope.locals[node.name],
            Load: self._load,
            Cast: lambda node: operations.cast(self.print(node.value), node.type),
            Unary: lambda node: operations.unary(node.op, self.print(node.value)),
            Binary: self._binary,
            Compare: self._compare,
            Select: lambda node: operations.select(*map(self.print, node.children())),
            Broadcast: lambda node: operations.splat(self.print(node.value), node.lanes),
            Lanes: self._lanes,
            Shuffle: self._shuffle,
            Dot: self._dot,
        }

    def print(self, expr: Expr) -> Code:
        return self._printers[type(expr)](expr)

    def pinned(self, expr: Expr) -> Code:
        """A vector that is made just here, in a register."""
        match expr:
            case Binary("+", total, Binary("*", a, b)) if expr.dtype.is_float:
                name, operands = "accumulate", [self.print(part) for part in (total, a, b)]
            case _:
                name, operands = "pin", [self.print(expr)]
        return self.operations.call(name, operands[0].type, *operands)

    def index(self, index: Index) -> str:
        """Text for a place where a plain `int` literal will do. It can stand in a comparison."""
        return self._index(index).at(SUM) if index.terms else integer_literal(index.offset, 64)

    def element(self, place: Load) -> str:
        """The first element of `place`, as something that can be assigned to."""
        return f"{self.block(place)}[{self.index(place.offset)}]"

    def block(self, place: Load) -> str:
        pointer = self.pointer(place.buffer)
        return pointer if place.block is None else f"{pointer}[{self.index(place.block)}]"

    def _index(self, index: Index) -> Code:
        terms, offset = index.terms, index.offset
        if not terms:
            return self.operations.constant(offset, DType.i64)
        if len(terms) == 1 and terms[0][1] == 1 and not offset:
            atom = terms[0][0]
            return Code(self.scope.variables[atom], ATOM, I64) if isinstance(atom, str) else self._atom(atom)
        text = ""
        # By the loops' order rather than their names, so that renaming a definition changes nothing but names.
        depths = {variable: depth for depth, variable in enumerate(self.scope.variables)}
        for atom, factor in sorted(terms, key=lambda term: (_depth(term[0], depths), -abs(term[1]))):
            name = self.scope.variables[atom] if isinstance(atom, str) else self._atom(atom).at(PREFIX)
            text += f" + {name}" if factor == 1 else f" - {name}" if factor == -1 else _signed(factor, f"{name} * ")
        if offset:
            text += _signed(offset)
        # With a space if need be, since `--` is another operator.
        first = text[3:] if text[1] == "+" else text[1:] if text[3] == "-" else f"-{text[3:]}"
        return Code(first, SUM if offset or len(terms) > 1 else PRODUCT, I64)

    def _atom(self, atom: Quotient | Remainder | Opaque) -> Code:
        value = self.print(atom.value)
        if isinstance(atom, Opaque):
            return value
        op = "//" if isinstance(atom, Quotient) else "%"
        if atom.divisor.bit_count() == 1:
            return self.operations.divide(op, value, atom.divisor)
        least, greatest = self.scope.facts.bounds(atom.value)
        return self.operations.divide(op, value, atom.divisor, greatest if least >= 0 else None)

    def _load(self, load: Load) -> Code:
        dtype, lanes = load.buffer.dtype, load.lanes
        type = stored_type(dtype, lanes)
        if load.active == 0:
            value = self.operations.zero(type)
        elif lanes == 1:
            value = Code(self.element(load), ATOM, type)
        elif load.active is None or load.active >= lanes:
            value = Code(f"*(const {self.prelude.spell(type)} *)&{self.element(load)}", PREFIX, type)
        else:
            value = Code(f"{self.prelude.helper(f'load{load.active}', type)}(&{self.element(load)})", ATOM, type)
        return self.operations.cast(value, dtype) if dtype is DType.bool else value

    def _binary(self, node: Binary) -> Code:
        op, a, b, operations = node.op, node.a, node.b, self.operations
        if op in ARITHMETIC:
            return operations.binary(op, *self._operands(a, b))
        if op in ("and", "or") and isinstance(a, Broadcast):  # it may be what makes `b` safe to evaluate
            condition, rest = self.print(a.value), self.print(b)
            decided = operations.zero(rest.type)
            if op == "and":
                return operations.select(condition, rest, decided)
            return operations.select(condition, operations.unary("not", decided), rest)
        if op in ("max", "min") and _constant_value(a) is not None:
            a, b = b, a
        left, constant = self.print(a), _constant_value(b)
        cheaper = None if constant is None else operations.binary_with_constant(op, left, constant)
        return cheaper or operations.binary(op, left, self.print(b))

    def _compare(self, node: Compare) -> Code:
        a, b = node.a, node.b
        if isinstance(b, Index) and not b.terms:
            return self.operations.compare(node.op, self.print(a), Code(self.index(b), PREFIX, I64))
        return self.operations.compare(node.op, *self._operands(a, b))

    def _operands(self, a: Expr, b: Expr) -> tuple[Code, Code]:
        """C broadcasts a float that meets a vector by itself, which reads better and builds faster."""
        printers = self._printers
        if type(b) is Broadcast and b.dtype.is_float:
            b = b.value
        elif type(a) is Broadcast and a.dtype.is_float:
            a = a.value
        return printers[type(a)](a), printers[type(b)](b)

    def _lanes(self, node: Lanes) -> Code:
        values = [self.print(value) for value in node.values]
        if len(values) == 1:
            return values[0]
        type = values[0].type.times(len(values))
        listed = ", ".join((self.operations.negate(value) if type.is_mask else value).text for value in values)
        return Code(f"({self.prelude.spell(type)}){{{listed}}}", PREFIX, type)

    def _shuffle(self, node: Shuffle) -> Code:
        a = self.print(node.a)
        lanes, chosen = a.type.lanes, node.chosen
        if len(chosen) == 1:
            vector = a if chosen[0] < lanes else self.print(node.b)
            if lanes == 1:
                return vector
            lane = Code(f"{vector.at(ATOM)}[{chosen[0] % lanes}]", ATOM, vector.type.times(1))
            return self.operations.compare("!=", lane, Code("0", ATOM, TRUTH)) if a.type.is_mask else lane
        if lanes == 1:
            return self._lanes(Lanes(tuple(node.b if lane else node.a for lane in chosen)))
        b = (
            self.operations.convert(self.print(node.b), a.type)
            if max(chosen) >= lanes
            else self.operations.zero(a.type)
        )
        text = f"{self.operations.words['shuffle']}({a.text}, {b.text}, {', '.join(map(str, chosen))})"
        return Code(text, ATOM, a.type.times(len(chosen)))

    def _dot(self, node: Dot) -> Code:
        total, dot = self.print(node.total), self.prelude.dialect.dots[node.instruction]
        type = total.type

        def words(load: Load) -> Code:
            if load.lanes == dot.group:
                return self.operations.splat(self.operations.recast(self._load(load), type.times(1)), type.lanes)
            return self.operations.recast(self._load(load), type)

        a, b = (node.a, node.b) if node.a.dtype is dot.a else (node.b, node.a)
        return self.operations.call(dot.name, type, total, words(a), words(b))


def _signed(value: int, before: str = "") -> str:
    """A further term of a sum."""
    if value < 0 and value != -(1 << 63):
        return f" - {before}{-value}"
    return f" + {before}{integer_literal(value, 64)}"


def _depth(atom: Atom, depths: dict[str, int]) -> int:
    """That of the innermost loop on which the atom depends."""
    return depths[atom] if isinstance(atom, str) else max(map(depths.__getitem__, variables(atom.value)), default=0)
