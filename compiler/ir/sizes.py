"""Extents that are known only when a kernel is called.

An extent is an `int`, or else a `Varying`, which has a formula for its *length* and a greatest value, its *capacity*.
Arithmetic treats both alike, as in `(height - 3) // 2 + 1`. Whatever needs the very number raises `NeedsFixedSize`, so
code that was written for fixed shapes either stays right or says that it cannot.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import cached_property, reduce
from typing import Any, NoReturn

from compiler.ir.expr import Atom, Binary, Expr, Index, Opaque, Product, Quotient, Size, Symbolic, walk
from compiler.ir.facts import Facts

_FACTS = Facts()
_OPERATORS: dict[str, Any] = {
    "+": int.__add__,
    "*": int.__mul__,
    "//": lambda a, b: a // b if b else 0,
    "%": lambda a, b: a % b if b else 0,
    "min": min,
    "max": max,
}

Formula = Any  # JSON: a number, `["size", position]`, or an operator of `_OPERATORS` and two formulas


class NeedsFixedSize(TypeError):
    """A decision or a value that would differ from one size to another."""


class Varying(Symbolic):
    """`==` asks whether two extents are always equal. So `extent == 1` is false, and `bool(extent)` is true.

    `<` and the like give an answer only if it holds for the whole range. Make one with `extent_of`.
    """

    def __init__(self, length: Index) -> None:
        self.length = length

    @cached_property
    def bounds(self) -> tuple[int, int]:
        return _FACTS.bounds(self.length)

    def __add__(self, other: int) -> int:
        return extent_of(self.length + _length(other))

    def __sub__(self, other: int) -> int:
        return extent_of(self.length - _length(other))

    def __rsub__(self, other: int) -> int:
        return extent_of(_length(other) - self.length)

    def __mul__(self, other: int) -> int:
        return extent_of(self.length * _length(other))

    __radd__, __rmul__ = __add__, __mul__

    def __neg__(self) -> int:
        return Varying(-self.length)

    def __floordiv__(self, other: int) -> int:
        return _divided("//", self, other)

    def __rfloordiv__(self, other: int) -> int:
        return _divided("//", other, self)

    def __mod__(self, other: int) -> int:
        return _divided("%", self, other)

    def __rmod__(self, other: int) -> int:
        return _divided("%", other, self)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Varying) and self.length == other.length

    def __hash__(self) -> int:
        return hash(self.length)

    def __bool__(self) -> bool:
        return True

    def __ge__(self, other: int) -> bool:
        gap = self - other
        if least(gap) < 0 <= capacity(gap):
            raise NeedsFixedSize(f"it matters whether {self} is at least {other}, and that varies")
        return least(gap) >= 0

    def __gt__(self, other: int) -> bool:
        return self >= other + 1

    def __lt__(self, other: int) -> bool:
        return not self >= other

    def __le__(self, other: int) -> bool:
        return not self > other

    def __index__(self) -> NoReturn:
        raise NeedsFixedSize(f"it needs a fixed size where there is {self}, which varies")

    def __repr__(self) -> str:
        """As a definition writes it."""
        sizes = sizes_in(self.length)
        with suppress(NeedsFixedSize):
            return formula_text(formula(self, sizes), [size.name for size in sizes])
        return f"a number made from {', '.join(size.name for size in sizes)}"


def extent_of(length: Index | Size) -> int:
    """The extent with this length, which depends on no loop. It is a plain `int` if it has only one value."""
    extent = Varying(Index.of(length))
    low, high = extent.bounds
    return low if low == high else extent


def varies(*extents: object) -> bool:
    return any(isinstance(extent, Varying) for extent in extents)


def capacity(extent: int) -> int:
    """A fixed number that the extent never passes."""
    return extent.bounds[1] if isinstance(extent, Varying) else extent


def least(extent: int) -> int:
    """A fixed number that the extent always reaches."""
    return extent.bounds[0] if isinstance(extent, Varying) else extent


def capacities(shape: Sequence[int]) -> tuple[int, ...]:
    return tuple(map(capacity, shape))


def smaller(a: int, b: int) -> int:
    """`min`, also where it depends on the sizes which is smaller."""
    if capacity(a - b) <= 0 or least(a - b) >= 0:
        return a if capacity(a - b) <= 0 else b
    return extent_of(Index.of(Binary("min", *sorted((Index.of(a), Index.of(b)), key=lambda side: side.key))))


def larger(a: int, b: int) -> int:
    if capacity(a - b) <= 0 or least(a - b) >= 0:
        return b if capacity(a - b) <= 0 else a
    return extent_of(Index.of(Binary("max", *sorted((Index.of(a), Index.of(b)), key=lambda side: side.key))))


def sizes_in(expr: Expr) -> list[Size]:
    return list(dict.fromkeys(node for node in walk(expr) if isinstance(node, Size)))


def formula(extent: int, sizes: Sequence[Size]) -> Formula:
    """The extent as JSON, with each size named by its position. Raises `NeedsFixedSize` if it has other operators."""
    names = [size.name for size in sizes]

    def of_atom(atom: Atom) -> Formula:
        assert not isinstance(atom, str), "an extent depends on no loop"
        if not isinstance(atom, Opaque):
            return ["//" if isinstance(atom, Quotient) else "%", of(atom.value), atom.divisor]
        return of(atom.value)

    def of(expr: Expr) -> Formula:
        match expr:
            case Size(name):
                return ["size", names.index(name)]
            case Product(factors):
                return reduce(lambda a, b: ["*", a, b], map(of_atom, factors))
            case Binary(op, a, b) if op in _OPERATORS:
                return [op, of(a), of(b)]
            case Index(terms, offset):
                ordered = sorted(terms, key=lambda term: term[1] < 0)
                parts = [of_atom(atom) if c == 1 else ["*", c, of_atom(atom)] for atom, c in ordered]
                return reduce(lambda a, b: ["+", a, b], parts + [offset] * (bool(offset) or not parts))
        raise NeedsFixedSize("a size that varies can be made only with +, -, *, //, %, min and max")

    return of(Index.of(extent))


def formula_text(formula: Formula, names: Sequence[str]) -> str:
    """The formula as a definition writes it, given the name of each size."""

    def text(part: Formula, binding: int) -> str:
        match part:
            case ["size", position]:
                return str(names[position])
            case ["min" | "max" as op, a, b]:
                return f"{op}({text(a, 0)}, {text(b, 0)})"
            case ["+", a, ["*", int(c), b]] if c < 0:
                own, whole = 1, f"{text(a, 1)} - {text(b if c == -1 else ['*', -c, b], 2)}"
            case ["+", a, int(c)] if c < 0:
                own, whole = 1, f"{text(a, 1)} - {-c}"
            case [op, a, b]:
                own = 1 if op == "+" else 2
                whole = f"{text(a, own)} {op} {text(b, own + 1)}"
            case _:
                return str(part)
        return whole if own >= binding else f"({whole})"

    return text(formula, 0)


def value_at(extent: int, values: Mapping[str, int]) -> int:
    """The extent's value, given that of each size by name."""
    if not isinstance(extent, Varying):
        return extent
    sizes = sizes_in(extent.length)

    def value(part: Formula) -> int:
        if isinstance(part, int):
            return part
        return int(values[sizes[part[1]].name] if part[0] == "size" else _OPERATORS[part[0]](*map(value, part[1:])))

    return value(formula(extent, sizes))


def _length(extent: int) -> Index:
    if isinstance(extent, Varying):
        return extent.length
    if not hasattr(extent, "__index__"):
        raise NeedsFixedSize(f"a size that varies cannot be combined with {extent!r}")
    return Index.of(extent.__index__())


def _divided(op: str, a: int, b: int) -> int:
    value, divisor = _length(a), _length(b)
    if _FACTS.bounds(divisor)[1] < 0:
        return _divided(op, -a, -b) * (1 if op == "//" else -1)
    if op == "//" and value.terms and all(c < 0 for _, c in value.terms) and _FACTS.bounds(divisor)[0] > 0:
        return -extent_of(_FACTS.divide(op, divisor - value - 1, divisor))  # so that rounding up has one form
    return extent_of(_FACTS.divide(op, value, divisor))
