"""Prints expressions."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, ClassVar

from compiler.codegen.code import ATOM, PREFIX, PRODUCT, SUM, Code, infix, integer_literal
from compiler.codegen.names import Names
from compiler.codegen.operations import ARITHMETIC, Operations
from compiler.codegen.prelude import Prelude
from compiler.codegen.value_types import I32, I64, TRUTH, Type, type_of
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
    Product,
    Quotient,
    Select,
    Size,
    Unary,
    variables,
    walk,
)
from compiler.ir.facts import Facts
from compiler.ir.loops import Broadcast, Buffer, Dot, FractionProduct, Lanes, Load, Local, Shuffle, Words
from compiler.ir.polynomials import sized_division


@dataclass
class Scope:
    """The names that are visible at one point in the code. `facts` holds the ranges of the loop variables.

    `variables` has the loops, outermost first, and before them each size by its name.
    """

    names: Names
    variables: dict[str, Code] = field(default_factory=dict)
    locals: dict[str, Code] = field(default_factory=dict)
    facts: Facts = field(default_factory=Facts)

    def inner(self) -> "Scope":
        return Scope(self.names.copy(), self.variables.copy(), self.locals.copy(), self.facts)

    def declare(self, size: Size, prelude: Prelude) -> str:
        """Give the size a variable. Returns its declaration, as a function's parameter."""
        type = I32 if prelude.dialect.narrow_indices and max(-size.low, size.high) < 1 << 30 else I64
        variable = self.variables[size.name] = Code(self.names.fresh(size.name), ATOM, type)
        return f"{prelude.spell(type)} {variable.text}"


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
    """`pointer` gives the identifier of a buffer, and is told of every use.

    `hoisted` is given each division by a size, and may put a variable in its place.
    """

    arithmetic: ClassVar[type[Operations]] = Operations

    def __init__(self, prelude: Prelude, scope: Scope, pointer: Callable[[Buffer], str]) -> None:
        self.prelude, self.scope, self.pointer = prelude, scope, pointer
        self.hoisted: Callable[[Expr, Code], Code] = lambda _, code: code
        operations = self.operations = self.arithmetic(prelude)
        self._may_branch = "expect" in operations.words
        # A table is several times faster than `match`, and the search prints every candidate.
        self._printers: dict[type, Callable[[Any], Code]] = {
            Const: lambda node: operations.constant(node.value, node.type),
            Index: lambda node: operations.convert(self._index(node), I64),
            Size: lambda node: operations.convert(self.scope.variables[node.name], I64),
            Product: lambda node: operations.convert(self._product(node), I64),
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
            Words: self._words,
            FractionProduct: lambda node: self._call("fraction_product", node.a, node.b),
        }

    def print(self, expr: Expr) -> Code:
        return self._printers[type(expr)](expr)

    def pinned(self, expr: Expr) -> Code:
        """A vector that the C compiler must compute at this very point, in a register."""
        match expr:
            case Binary("+", total, Binary("*", a, b)) if expr.dtype.is_float:
                return self._call("accumulate", total, a, b)
        return self._call("pin", expr)

    def index_type(self, *indices: Index) -> Type:
        """The narrowest type that holds the indices, and every partial sum of their terms."""
        if not self.prelude.dialect.narrow_indices:
            return I64
        bounds = self.scope.facts.bounds
        sizes = (
            abs(index.offset) + sum(abs(c) * max(1, *map(abs, bounds(Index.of(atom)))) for atom, c in index.terms)
            for index in indices
        )
        return I32 if max(sizes) < DType.i32.limits[1] else I64

    def store(self, place: Load, value: Expr, streaming: bool) -> str:
        """The statement that stores `value` at `place`."""
        type, code = stored_type(place.buffer.dtype, place.lanes), self._stored(value)
        element = self.element(place)
        if place.lanes == 1:
            return f"{element} = {code.text};"
        if isinstance(place.active, Index):
            return f"{self.prelude.helper('masked_store', type)}(&{element}, {code.text}, {self.index(place.active)});"
        if place.active is not None and place.active < place.lanes:
            return f"{self.prelude.helper(f'store{place.active}', type)}(&{element}, {code.text});"
        if streaming:
            return f"{self.prelude.helper('stream', type)}(&{element}, {code.text});"
        return f"*({self.prelude.spell(type)} *)&{element} = {code.text};"

    def index(self, index: Index) -> str:
        """Text for a place where a plain `int` literal will do. It can stand in a comparison."""
        return self._index(index).at(SUM) if index.terms else integer_literal(index.offset, 64)

    def element(self, place: Load) -> str:
        """The first element of `place`, as something that can be assigned to."""
        return f"{self.block(place)}[{self.index(place.offset)}]"

    def block(self, place: Load) -> str:
        pointer = self.pointer(place.buffer)
        return pointer if place.block is None else f"{pointer}[{self.index(place.block)}]"

    def _call(self, name: str, *operands: Expr) -> Code:
        printed = [self.print(operand) for operand in operands]
        return self.operations.call(name, printed[0].type, *printed)

    def _stored(self, value: Expr) -> Code:
        code = self.print(value)
        return self.operations.cast(code, DType.u8) if code.type.is_mask else code

    def _index(self, index: Index) -> Code:
        terms, offset = index.terms, index.offset
        if not terms:
            return self.operations.constant(offset, DType.i64)
        if len(terms) == 1 and terms[0][1] == 1 and not offset:
            return self._atom(terms[0][0])
        type = self.index_type(index)
        text = ""
        # Terms are sorted by the loops' order, so that renaming things in a definition changes only names.
        depths = {variable: depth for depth, variable in enumerate(self.scope.variables)}
        for atom, factor in sorted(terms, key=lambda term: (_depth(term[0], depths), -abs(term[1]))):
            name = self.operations.convert(self._atom(atom), type).at(PREFIX)
            text += f" + {name}" if factor == 1 else f" - {name}" if factor == -1 else _signed(factor, f"{name} * ")
        if offset:
            text += _signed(offset)
        # It keeps a space if need be, since `--` is another operator.
        first = text[3:] if text[1] == "+" else text[1:] if text[3] == "-" else f"-{text[3:]}"
        return Code(first, SUM if offset or len(terms) > 1 else PRODUCT, type)

    def _atom(self, atom: Atom) -> Code:
        if isinstance(atom, str):
            return self.scope.variables[atom]
        if isinstance(atom, Opaque):
            match atom.value:
                case Size(name):
                    return self.scope.variables[name]
                case Product():
                    return self._product(atom.value)
                case Binary() if division := sized_division(atom):
                    return self.hoisted(atom.value, self._divided(*division))
                case Binary("min" | "max" as extreme, Index() as a, Index() as b) if self.index_type(a, b) is I32:
                    return self.operations.call(extreme, I32, *(Code(self.index(side), SUM, I32) for side in (a, b)))
                case Binary("min", Binary("max", data, Index((), 0)), Index((), last) as bound) if (
                    last >= 0 and self._may_branch and any(isinstance(n, Load) for n in walk(data))
                ):
                    gathered = self.operations.convert(self.print(data), I64)
                    return self.operations.call("clamp", I64, gathered, self.print(bound))
            return self.print(atom.value)
        value = self._index(atom.value)
        if atom.divisor >= DType.i32.limits[1]:
            value = self.operations.convert(value, I64)
        op = "//" if isinstance(atom, Quotient) else "%"
        if atom.divisor.bit_count() == 1:
            return self.operations.divide(op, value, atom.divisor)
        least, greatest = self.scope.facts.bounds(atom.value)
        return self.operations.divide(op, value, atom.divisor, greatest if least >= 0 else None)

    def _product(self, product: Product) -> Code:
        type = self.index_type(Index.of(product))
        factors = (self.operations.convert(self._atom(factor), type).at(PREFIX) for factor in product.factors)
        return Code(" * ".join(factors), PRODUCT, type)

    def _divided(self, op: str, value: Index, divisor: Index) -> Code:
        """Unsigned division of 32 bits is the cheapest by far, and needs no test for 0 or for a sign."""
        (low, high), (least, greatest) = map(self.scope.facts.bounds, (value, divisor))
        if low < 0 or least < 1 or max(high, greatest) >= 1 << 31:
            return self.print(Binary(op, value, divisor))
        a, b = (self.operations.recast(self._index(side), I32.unsigned) for side in (value, divisor))
        return self.operations.recast(infix(a, op[0], b, PRODUCT, I32.unsigned), self.index_type(value))

    def _load(self, load: Load) -> Code:
        dtype, lanes = load.buffer.dtype, load.lanes
        type = stored_type(dtype, lanes)
        if load.active == 0:
            value = self.operations.zero(type)
        elif lanes == 1:
            value = Code(self.element(load), ATOM, type)
        else:
            value = self._vector_load(load, type)
        return self.operations.cast(value, dtype) if dtype is DType.bool else value

    def _vector_load(self, load: Load, type: Type) -> Code:
        if isinstance(load.active, Index):
            arguments = f"&{self.element(load)}, {self.index(load.active)}"
            return Code(f"{self.prelude.helper('masked_load', type)}({arguments})", ATOM, type)
        if load.active is None or load.active >= load.lanes:
            return Code(f"*(const {self.prelude.spell(type)} *)&{self.element(load)}", PREFIX, type)
        return Code(f"{self.prelude.helper(f'load{load.active}', type)}(&{self.element(load)})", ATOM, type)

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
            return self.operations.compare(
                node.op, self._index(a) if isinstance(a, Index) else self.print(a), Code(self.index(b), PREFIX, I64)
            )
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
        may_branch, self._may_branch = self._may_branch, False  # a branch in each lane would cut up the vector code
        values = [self.print(value) for value in node.values]
        self._may_branch = may_branch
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
        total, dot = self.print(node.total), node.instruction
        a, b = (self.print(Words(dot, x) if isinstance(x, Load) else x) for x in (node.a, node.b))
        return self.operations.call(dot.name, total.type, total, a, b)

    def _words(self, node: Words) -> Code:
        type, loaded = stored_type(node.dtype, node.instruction.lanes), self._load(node.load)
        if node.load.lanes == node.instruction.terms:
            loaded = self.operations.splat(self.operations.recast(loaded, I32), type.lanes)
        return loaded if loaded.type is type else self.operations.recast(loaded, type)


def _signed(value: int, before: str = "") -> str:
    """The text that appends one more term to a sum."""
    if value < 0 and value != -(1 << 63):
        return f" - {before}{-value}"
    return f" + {before}{integer_literal(value, 64)}"


def _depth(atom: Atom, depths: dict[str, int]) -> int:
    """The depth of the innermost loop on which the atom depends."""
    return depths[atom] if isinstance(atom, str) else max(map(depths.__getitem__, variables(atom.value)), default=0)
