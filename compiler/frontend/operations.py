"""Builds typed nodes. It inserts casts, folds constants, and turns linear arithmetic on loops into an `Index`."""

from collections.abc import Iterable
from dataclasses import dataclass

from compiler.frontend import numbers, varying_numbers
from compiler.frontend.limits import Meter
from compiler.frontend.promotion import Value, arithmetic_type, kept_type, typed
from compiler.frontend.syntax import Refusal
from compiler.frontend.varying_numbers import VaryingFloat, is_float, is_varying, untyped
from compiler.ir.dtypes import DType
from compiler.ir.expr import (
    FALSE,
    TRUE,
    ZERO,
    Axis,
    Binary,
    Compare,
    Const,
    Expr,
    Index,
    Pad,
    Read,
    Reduce,
    Reducer,
    Select,
    Unary,
    is_of_sizes,
)
from compiler.ir.facts import Facts
from compiler.ir.folding import COMPARISONS, fold, value_of
from compiler.ir.program import Tensor

# An index this small can still be added to or compared with another one without overflow.
_SAFE_INDEX = 1 << 60
_MULTIPLIED_POWERS = range(9)


@dataclass(frozen=True)
class Operations:
    """`facts` has the loops' ranges but no enclosing conditions, so that a node stays right when it leaves a branch."""

    facts: Facts
    meter: Meter

    def binary(self, op: str, a: Value, b: Value) -> Value:
        if op in numbers.BITWISE and any(map(_is_float, (a, b))):
            raise Refusal(f"`{op}` needs integers, but an operand is a float")
        if not isinstance(a, Expr) and not isinstance(b, Expr):
            if isinstance(a, VaryingFloat) or isinstance(b, VaryingFloat) or is_varying(a, b):
                return self._metered(varying_numbers.binary(op, a, b))
            return numbers.binary(op, a, b)
        is_fractional = op in numbers.FRACTIONAL_PAIRS
        dtype = kept_type(a, b) if op in ("max", "min") else arithmetic_type(a, b, fractional=is_fractional)
        left, right = typed(a, dtype), typed(b, dtype)
        node = fold(Binary(op, left, right))
        if not isinstance(node, Binary):
            return node
        exponent = value_of(right) if op == "**" else None
        if exponent is not None and exponent in _MULTIPLIED_POWERS and not self.meter.complexity(left).has_reduction:
            return self._power(left, int(exponent))
        return self._linear(node) or node

    def unary(self, op: str, value: Value) -> Value:
        if op == "invert" and _is_float(value):
            raise Refusal("`~` needs an integer, but its operand is a float")
        if op == "tf32":
            return fold(Unary(op, typed(value, DType.f32)))
        if not isinstance(value, Expr):
            if isinstance(value, VaryingFloat) or is_varying(value):
                return self._metered(varying_numbers.unary(op, value))
            return numbers.unary(op, value)
        value = typed(value, arithmetic_type(value, fractional=op in numbers.FRACTIONAL))
        if op == "plus" or (op in numbers.ROUNDING and not value.dtype.is_float):
            return value
        if op in ("neg", "invert") and (index := self.as_index(value)):
            return -index - int(op == "invert")
        if op in numbers.FRACTIONAL and value.dtype is DType.f32 and is_of_sizes(value):
            return typed(Unary(op, typed(value, DType.f64)), DType.f32)  # as exact as folding a fixed size
        return fold(Unary(op, value))

    def compare(self, op: str, a: Value, b: Value) -> Expr:
        if not isinstance(a, Expr) and not isinstance(b, Expr):
            if isinstance(a, VaryingFloat) or isinstance(b, VaryingFloat) or is_varying(a, b):
                exact = _exact_type(a, b)
                return Compare(op, typed(a, exact), typed(b, exact))
            return TRUE if COMPARISONS[op](a, b) else FALSE
        dtype = arithmetic_type(a, b)
        left, right = typed(a, dtype), typed(b, dtype)
        return fold(Compare(op, self.as_index(left) or left, self.as_index(right) or right))

    def truth(self, value: Value) -> Expr:
        return value if isinstance(value, Expr) and value.dtype is DType.bool else self.compare("!=", value, 0)

    def cast(self, value: Value, dtype: DType) -> Expr:
        return self.truth(value) if dtype is DType.bool else typed(value, dtype)

    def select(self, condition: Expr, then: Value, otherwise: Value) -> Value:
        if not isinstance(then, Expr) and not isinstance(otherwise, Expr):
            exact = _exact_type(then, otherwise)
            if is_of_sizes(condition):
                return self._metered(untyped(Select(condition, typed(then, exact), typed(otherwise, exact))))
            if isinstance(condition, Const):
                chosen = then if condition.value else otherwise
                if isinstance(chosen, VaryingFloat) or is_varying(chosen):
                    return untyped(typed(chosen, exact))
                return float(chosen) if exact.is_float else chosen
        dtype = kept_type(then, otherwise)
        if isinstance(condition, Const):
            return typed(then if condition.value else otherwise, dtype)
        return Select(condition, typed(then, dtype), typed(otherwise, dtype))

    def as_index(self, value: Expr) -> Index | None:
        """`value` as an exact integer, if it comes from loop variables alone and is far from overflowing."""
        if value.dtype is not DType.i64:
            return None
        size = self.meter.complexity(value)
        if size.has_read or size.has_reduction:
            return None
        index = Index.of(value)
        return index if self._is_safe(index) else None

    def _metered(self, number: Value) -> Value:
        """A number that varies is a formula, which a chain of derived numbers could double at every line."""
        if is_varying(number):
            self.meter.spend(self.meter.complexity(typed(number, _exact_type(number))).effort)
        return number

    def _is_safe(self, index: Index) -> bool:
        self.meter.spend(self.meter.complexity(index).effort)
        reach = abs(index.offset)
        for atom, factor in index.terms:
            reach += abs(factor) * max(1, *map(abs, self.facts.bounds(Index.of(atom))))
        return reach <= _SAFE_INDEX

    def _linear(self, node: Binary) -> Index | None:
        if node.op not in ("+", "-", "*", "//", "%", "<<", ">>", "&"):
            return None
        if not (a := self.as_index(node.a)) or not (b := self.as_index(node.b)):
            return None
        if node.op in ("*", "&") and b.terms:
            a, b = b, a
        number = None if b.terms else b.offset
        match node.op, number:
            case "+", _:
                result = a + b
            case "-", _:
                result = a - b
            case "*", int(factor):
                result = a * factor
            case "<<", int(count):
                result = a * (1 << count % 64)
            case ">>", int(count) if 1 << count % 64 <= _SAFE_INDEX:
                result = self._divide("//", a, 1 << count % 64)
            case "&", int(mask) if mask >= 0 and mask & (mask + 1) == 0:
                result = self._divide("%", a, mask + 1)
            case "//" | "%", int(divisor):
                result = self._divide(node.op, a, divisor)
            case "*", None if is_of_sizes(a) or is_of_sizes(b):
                self.meter.spend(len(a.terms) * len(b.terms))
                result = a * b
            case "//" | "%", None if is_of_sizes(b):
                result = self.facts.divide(node.op, a, b)
            case _:
                return None
        return result if self._is_safe(result) else None

    def _divide(self, op: str, index: Index, divisor: int) -> Index:
        if divisor <= 0:
            return self._divide(op, -index, -divisor) * (1 if op == "//" else -1) if divisor else ZERO
        self.meter.spend(self.meter.complexity(index).effort * (1 + len(index.terms)))
        return (self.facts.floordiv if op == "//" else self.facts.mod)(index, divisor)

    def _power(self, base: Expr, exponent: int) -> Value:
        if exponent < 2:
            return base if exponent else typed(1, base.dtype)
        half = self._power(base, exponent // 2)
        square = self.binary("*", half, half)
        return self.binary("*", square, base) if exponent % 2 else square


def logical(op: str, a: Expr, b: Expr) -> Expr:
    """`and` or `or` of two truth values."""
    for known, other in ((a, b), (b, a)):
        if isinstance(known, Const):
            return other if bool(known.value) == (op == "and") else known
    return Binary(op, a, b)


def reduction(reducer: Reducer, axes: tuple[Axis, ...], body: Value) -> Expr:
    return Reduce(reducer, axes, typed(body, arithmetic_type(body) if reducer.is_arithmetic else None))


def padded(tensor: Tensor, indices: Iterable[Index], fill: Value) -> Expr:
    dtype = kept_type(Const(0, tensor.dtype), fill)
    if not tensor.shape:
        return typed(Read(tensor.name, (), tensor.dtype), dtype)
    return Pad(tensor.name, tuple(indices), tensor.dtype, tensor.shape, typed(fill, dtype))


def clamped(value: Expr, low: int, high: int) -> Index:
    return Index.of(fold(Binary("min", fold(Binary("max", value, Index.of(low))), Index.of(high))))


def as_position(value: Expr) -> Expr:
    """An integer as an `i64`. A `u64` that is too large for one stays past the end of any axis."""
    if value.dtype is DType.u64:
        value = fold(Binary("min", value, Const(DType.i64.limits[1], DType.u64)))
    return typed(value, DType.i64)


def _is_float(value: Value) -> bool:
    return value.dtype.is_float if isinstance(value, Expr) else is_float(value)


def _exact_type(*numbers: Value) -> DType:
    return DType.f64 if any(map(_is_float, numbers)) else DType.i64
