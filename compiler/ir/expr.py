"""Expressions. Types are explicit: the front end inserts every cast, so operands always agree."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from compiler.ir.dtypes import DType


class Expr:
    __slots__ = ()

    @property
    def dtype(self) -> DType:
        raise NotImplementedError

    def children(self) -> tuple[Expr, ...]:
        return ()

    def map(self, change: Change) -> Expr:
        """This node with `change` applied to each child."""
        return self


Change = Callable[[Expr], Expr]


@dataclass(frozen=True, slots=True)
class Const(Expr):
    """`value` is exactly representable in `type`: a float, an int or a bool."""

    value: float
    type: DType

    @property
    def dtype(self) -> DType:
        return self.type

    # Values are compared as text, so that NaN equals itself and 0.0 differs from -0.0.
    def __eq__(self, other: object) -> bool:
        return isinstance(other, Const) and self.type is other.type and repr(self.value) == repr(other.value)

    def __hash__(self) -> int:
        return hash((repr(self.value), self.type))


@dataclass(frozen=True, slots=True)
class Quotient:
    """`value // divisor`, floored, for a positive divisor. Made by `Facts.floordiv`."""

    value: Index = field(compare=False)
    divisor: int = field(compare=False)
    key: str = field(init=False, repr=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "key", f"({self.value.key})//{self.divisor}")


@dataclass(frozen=True, slots=True)
class Remainder:
    """`value % divisor`, never negative. Made by `Facts.mod`."""

    value: Index = field(compare=False)
    divisor: int = field(compare=False)
    key: str = field(init=False, repr=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "key", f"({self.value.key})%{self.divisor}")


@dataclass(frozen=True, slots=True)
class Opaque:
    """An `i64` expression that is not linear, such as a clamp or a gathered index."""

    value: Expr = field(compare=False)
    key: str = field(init=False, repr=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "key", f"[{self.value!r}]")


@dataclass(frozen=True, slots=True, repr=False)
class Size(Expr):
    """A parameter that is known only when the kernel is called, and then lies from `low` to `high`."""

    name: str
    low: int
    high: int

    @property
    def dtype(self) -> DType:
        return DType.i64

    def __repr__(self) -> str:
        return f"{_SIZE_MARK}{self.name}:{self.low}..{self.high}"


@dataclass(frozen=True, slots=True, repr=False)
class Product(Expr):
    """Two or more atoms multiplied, such as a row and its stride. All but one of them depend on sizes alone.

    Multiplying two indices makes these, with the factors in order, so that equal polynomials are equal nodes.
    """

    factors: tuple[Atom, ...]

    @property
    def dtype(self) -> DType:
        return DType.i64

    def children(self) -> tuple[Expr, ...]:
        return tuple([Index(((factor, 1),)) for factor in self.factors])

    def map(self, change: Change) -> Expr:
        children, total = self.children(), Index((), 1)
        if (changed := tuple(map(change, children))) == children:
            return self
        for factor in changed:
            total *= Index.of(factor)
        return total

    def __repr__(self) -> str:
        return "*".join(_atom_key((factor, 1)) for factor in self.factors)


if TYPE_CHECKING:
    _StandsForInt = int
else:
    _StandsForInt = object


class Symbolic(_StandsForInt):
    """An extent that depends on sizes. It may stand wherever an `int` does; `sizes.Varying` gives it arithmetic."""

    length: Index


_SIZE_MARK = "$"  # in the key of each atom that mentions a size, and in no name

Atom = str | Quotient | Remainder | Opaque  # a string is a loop variable


def _atom_key(term: tuple[Atom, int]) -> str:
    return term[0] if isinstance(term[0], str) else term[0].key


@dataclass(frozen=True, slots=True)
class Index(Expr):
    """`offset` plus a sum of atoms times integer coefficients, such as `4 * i + j // 2 + 1`.

    The terms are sorted, so equal sums are equal nodes. Loop variables and `i64` constants are always written this way.
    An index never wraps, so arithmetic that may overflow stays a `Binary`.
    """

    terms: tuple[tuple[Atom, int], ...] = ()
    offset: int = 0

    @staticmethod
    def of(value: Atom | int | Expr) -> Index:
        if isinstance(value, Index):
            return value
        if isinstance(value, int):
            return Index((), value)
        if isinstance(value, Symbolic):
            return value.length
        return Index(((Opaque(value) if isinstance(value, Expr) else value, 1),))

    @staticmethod
    def sum(coefficients: Mapping[Atom, int], offset: int = 0) -> Index:
        return Index(tuple(sorted([term for term in coefficients.items() if term[1]], key=_atom_key)), offset)

    @property
    def dtype(self) -> DType:
        return DType.i64

    @property
    def key(self) -> str:
        return "".join(f"{term[1]}*{_atom_key(term)}+" for term in self.terms) + str(self.offset)

    def coefficient(self, atom: Atom) -> int:
        for other, factor in self.terms:
            if other == atom:
                return factor
        return 0

    def without(self, atom: Atom) -> Index:
        return Index(tuple([term for term in self.terms if term[0] != atom]), self.offset)

    def __add__(self, other: Index | int) -> Index:
        if isinstance(other, int):
            return Index(self.terms, self.offset + other)
        if isinstance(other, Symbolic):
            other = other.length
        if not self.terms or not other.terms:
            return Index(self.terms or other.terms, self.offset + other.offset)
        merged = dict(self.terms)
        for atom, factor in other.terms:
            merged[atom] = merged.get(atom, 0) + factor
        return Index.sum(merged, self.offset + other.offset)

    def __mul__(self, factor: Index | int) -> Index:
        if not isinstance(factor, int):
            return self._times(Index.of(factor))
        if factor == 1:
            return self
        return Index(tuple([(a, c * factor) for a, c in self.terms]) if factor else (), self.offset * factor)

    def _times(self, other: Index) -> Index:
        total = self * other.offset + Index(other.terms) * self.offset
        for a, m in self.terms:
            for b, n in other.terms:
                total += monomial(factors_of(a) + factors_of(b)) * (m * n)
        return total

    def __neg__(self) -> Index:
        return self * -1

    def __sub__(self, other: Index | int) -> Index:
        return self + -other

    def children(self) -> tuple[Expr, ...]:
        for atom, _ in self.terms:  # a fast path: most indices have no children, and lowering asks very often
            if type(atom) is not str:
                return tuple([atom.value for atom, _ in self.terms if not isinstance(atom, str)])
        return ()

    def map(self, change: Change) -> Index:
        children = self.children()
        if (changed := tuple(map(change, children))) == children:
            return self
        total, values = Index((), self.offset), map(Index.of, changed)
        for atom, factor in self.terms:
            if isinstance(atom, Opaque):
                total += next(values) * factor
            elif isinstance(atom, str):
                total += Index.of(atom) * factor
            else:
                total += Index.of(type(atom)(next(values), atom.divisor)) * factor
        return total


@dataclass(frozen=True, slots=True)
class Read(Expr):
    """An element of a tensor. The front end has proven the indices in bounds wherever the read is evaluated."""

    tensor: str
    indices: tuple[Index, ...]
    type: DType

    @property
    def dtype(self) -> DType:
        return self.type

    def children(self) -> tuple[Expr, ...]:
        return self.indices

    def map(self, change: Change) -> Read:
        return Read(self.tensor, tuple(Index.of(change(index)) for index in self.indices), self.type)


@dataclass(frozen=True, slots=True)
class Pad(Expr):
    """The tensor's element, cast to the type of `fill`, if the indices are inside `shape`; otherwise `fill`."""

    tensor: str
    indices: tuple[Index, ...]
    type: DType  # the tensor's
    shape: tuple[int, ...]
    fill: Expr

    @property
    def dtype(self) -> DType:
        return self.fill.dtype

    def children(self) -> tuple[Expr, ...]:
        return (*self.indices, self.fill)

    def map(self, change: Change) -> Pad:
        indices = tuple(Index.of(change(index)) for index in self.indices)
        return Pad(self.tensor, indices, self.type, self.shape, change(self.fill))

    def as_select(self) -> Expr:
        inside = [g for i, size in zip(self.indices, self.shape, strict=True) for g in (i, -i + (size - 1))]
        read = cast(Read(self.tensor, self.indices, self.type), self.dtype)
        return Select(all_of([nonnegative(g) for g in inside]), read, self.fill)


@dataclass(frozen=True, slots=True)
class Cast(Expr):
    value: Expr
    type: DType

    @property
    def dtype(self) -> DType:
        return self.type

    def children(self) -> tuple[Expr, ...]:
        return (self.value,)

    def map(self, change: Change) -> Expr:
        return Cast(change(self.value), self.type)


@dataclass(frozen=True, slots=True)
class Unary(Expr):
    """`neg abs floor ceil round` on i32, i64, f32, f64 (the last three on floats only); `invert` on i32, i64;
    `not` on bool; `exp expm1 log log1p sqrt rsqrt tanh erf sigmoid sin cos` on f32, f64; `tf32` on f32.

    Lowering adds two that return their operand. The C compiler cannot fuse a multiply and an add across `rounded`, and
    `hidden` also keeps it from folding a constant.
    """

    op: str
    value: Expr
    unfused: bool = field(default=False, kw_only=True, repr=False)  # as in `Binary`

    @property
    def dtype(self) -> DType:
        return self.value.dtype

    def children(self) -> tuple[Expr, ...]:
        return (self.value,)

    def map(self, change: Change) -> Expr:
        return Unary(self.op, change(self.value), unfused=self.unfused)


@dataclass(frozen=True, slots=True)
class Binary(Expr):
    """`+ - * // % **` on i32, i64, f32, f64; `/ atan2` on f32, f64; `& | ^ << >>` on i32, i64;
    `max min` on any type; `and or` on bool, where `b` is evaluated only if `a` does not decide."""

    op: str
    a: Expr
    b: Expr
    unfused: bool = field(default=False, kw_only=True, repr=False)  # it must not become part of a fused multiply-add

    @property
    def dtype(self) -> DType:
        return self.b.dtype

    def children(self) -> tuple[Expr, ...]:
        return self.a, self.b

    def map(self, change: Change) -> Expr:
        return Binary(self.op, change(self.a), change(self.b), unfused=self.unfused)


@dataclass(frozen=True, slots=True)
class Compare(Expr):
    """`< <= > >= == !=` on i32, i64, f32, f64."""

    op: str
    a: Expr
    b: Expr

    @property
    def dtype(self) -> DType:
        return DType.bool

    def children(self) -> tuple[Expr, ...]:
        return self.a, self.b

    def map(self, change: Change) -> Expr:
        return Compare(self.op, change(self.a), change(self.b))


@dataclass(frozen=True, slots=True)
class Select(Expr):
    """Only the chosen branch is read."""

    condition: Expr
    then: Expr
    otherwise: Expr

    @property
    def dtype(self) -> DType:
        return self.then.dtype

    def children(self) -> tuple[Expr, ...]:
        return self.condition, self.then, self.otherwise

    def map(self, change: Change) -> Expr:
        return Select(change(self.condition), change(self.then), change(self.otherwise))


@dataclass(frozen=True, slots=True)
class Axis:
    name: str
    extent: int


Values = tuple[Expr, ...]


@dataclass(frozen=True, slots=True)
class Reducer:
    """How a reduction combines elements. `reducers.py` has the table.

    A reduction carries a tuple of values, and its result is the last one: `argmax` carries `(value, position)`.
    `terms` gives the tuple for one element, and `identity` the neutral tuple for elements of a given type.
    `merge` is commutative and, rounding aside, associative, so that a schedule may merge in any order.

    An arithmetic reducer works in at least 32 bits and accepts an empty axis. The others pick one of their terms.
    """

    name: str
    terms: Callable[[Expr, tuple[Axis, ...]], Values] = field(compare=False, repr=False)
    identity: Callable[[DType], Values] = field(compare=False, repr=False)
    merge: Callable[[Values, Values], Values] = field(compare=False, repr=False)
    is_arithmetic: bool = field(default=False, compare=False, repr=False)
    takes_one_axis: bool = field(default=False, compare=False, repr=False)


@dataclass(frozen=True, slots=True)
class Reduce(Expr):
    """`sum prod` on i32, i64, f32, f64; `max min` on any type; `argmax argmin` over one axis, on any type.

    Its axes never shadow a variable in scope.
    """

    reducer: Reducer
    axes: tuple[Axis, ...]
    body: Expr

    @property
    def dtype(self) -> DType:
        return self.reducer.terms(self.body, self.axes)[-1].dtype

    def children(self) -> tuple[Expr, ...]:
        return (self.body,)

    def map(self, change: Change) -> Expr:
        return Reduce(self.reducer, self.axes, change(self.body))


ZERO = Index()
TRUE, FALSE = Const(True, DType.bool), Const(False, DType.bool)


def factors_of(atom: Atom) -> tuple[Atom, ...]:
    return atom.value.factors if isinstance(atom, Opaque) and isinstance(atom.value, Product) else (atom,)


def monomial(factors: Sequence[Atom]) -> Index:
    if len(factors) < 2:
        return Index.of(factors[0] if factors else 1)
    return Index.of(Product(tuple(sorted(factors, key=lambda factor: _atom_key((factor, 1))))))


def mentions_size(expr: Expr) -> bool:
    if isinstance(expr, Index):
        return any(type(atom) is not str and _SIZE_MARK in atom.key for atom, _ in expr.terms)  # type: ignore[union-attr]
    return isinstance(expr, Size) or any(map(mentions_size, expr.children()))


def is_of_sizes(expr: Expr) -> bool:
    """Whether it depends on sizes, and on no loop or tensor."""
    arithmetic = (Size, Const, Index, Product, Cast, Unary, Binary, Compare, Select)
    return mentions_size(expr) and not variables(expr) and all(isinstance(node, arithmetic) for node in walk(expr))


def constant(value: float, dtype: DType) -> Expr:
    """The node for a value that `dtype` holds exactly."""
    if dtype is DType.i64:
        return Index((), int(value))
    return Const(float(value) if dtype.is_float else int(value) if dtype.is_integer else bool(value), dtype)


def cast(value: Expr, dtype: DType) -> Expr:
    return value if value.dtype is dtype else Cast(value, dtype)


def flattened(indices: Sequence[Index], shape: Sequence[int]) -> Index:
    """The offset of an element in a row-major array."""
    offset = ZERO
    for index, extent in zip(indices, shape, strict=True):
        offset = offset * extent + index
    return offset


def nonnegative(index: Index) -> Expr:
    return Compare(">=", index, ZERO)


def all_of(conditions: list[Expr]) -> Expr:
    return Binary("and", conditions[0], all_of(conditions[1:])) if len(conditions) > 1 else (*conditions, TRUE)[0]


def walk(expr: Expr) -> Iterator[Expr]:
    """Every node, parents first, left to right."""
    pending = [expr]
    while pending:
        node = pending.pop()
        yield node
        pending.extend(node.children()[::-1])


def transform(expr: Expr, change: Change) -> Expr:
    """Apply `change` to every node, children first."""

    def visit(node: Expr) -> Expr:
        return change(node.map(visit))

    return visit(expr)


def variables(expr: Expr) -> set[str]:
    """The loop variables that `expr` mentions, including those that its own reductions bind."""
    if isinstance(expr, Index) and len(names := {a for a, _ in expr.terms if isinstance(a, str)}) == len(expr.terms):
        return names
    return {atom for node in walk(expr) if isinstance(node, Index) for atom, _ in node.terms if isinstance(atom, str)}


def accesses(expr: Expr) -> list[Read | Pad]:
    return [node for node in walk(expr) if isinstance(node, Read | Pad)]


def substitute(expr: Expr, values: Mapping[str, Index]) -> Expr:
    """Replace loop variables, all at once."""

    def replace(node: Expr) -> Expr:
        if not isinstance(node, Index) or not any(atom in values for atom, _ in node.terms):
            return node
        total = Index(tuple(term for term in node.terms if term[0] not in values), node.offset)
        for atom, factor in node.terms:
            if isinstance(atom, str) and atom in values:
                total += values[atom] * factor
        return total

    return transform(expr, replace)
