"""Formulas for one element, written in Python: `where(x < 0, x * slope, x)`.

Every node is made by the front end's own constructors, so a formula has the types, casts and constant folding that the
same text has in a definition. A plain number takes the type of what it meets.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import count

from compiler.frontend import operations
from compiler.frontend.limits import Meter
from compiler.frontend.operations import Operations, logical
from compiler.frontend.promotion import Value, arithmetic_type, kept_type, typed
from compiler.ir.dtypes import DType
from compiler.ir.expr import Axis, Expr, Index, Reducer, Unary
from compiler.ir.facts import Facts
from compiler.ir.folding import value_of

_reduced_axes = count()


def _binary(op: str, is_reflected: bool = False) -> Callable[[Operand, Operand], Scalar]:
    return lambda a, b: _built(lambda build, *pair: build.binary(op, *pair), *((b, a) if is_reflected else (a, b)))


def _comparison(op: str) -> Callable[[Scalar, Operand], Scalar]:
    return lambda a, b: _built(lambda build, *pair: build.compare(op, *pair), a, b)


def _logical(op: str) -> Callable[[Scalar, Scalar], Scalar]:
    return lambda a, b: _built(lambda _, *pair: logical(op, *pair), a, b)


def _unary(op: str) -> Callable[[Scalar], Scalar]:
    return lambda x: _built(lambda build, value: build.unary(op, value), x)


@dataclass(frozen=True, eq=False)
class Scalar:
    """An expression, with the tensors that its reads name. As in NumPy, `&`, `|` and `~` combine truth values."""

    expr: Expr
    sources: Mapping[str, object] = field(default_factory=dict)

    __add__, __radd__ = _binary("+"), _binary("+", is_reflected=True)
    __sub__, __rsub__ = _binary("-"), _binary("-", is_reflected=True)
    __mul__, __rmul__ = _binary("*"), _binary("*", is_reflected=True)
    __truediv__, __rtruediv__ = _binary("/"), _binary("/", is_reflected=True)
    __floordiv__, __mod__, __pow__ = _binary("//"), _binary("%"), _binary("**")
    __lt__, __le__, __gt__, __ge__ = _comparison("<"), _comparison("<="), _comparison(">"), _comparison(">=")
    equals, differs_from = _comparison("=="), _comparison("!=")
    __and__, __or__ = _logical("and"), _logical("or")
    __neg__, __abs__ = _unary("neg"), _unary("abs")

    def __invert__(self) -> Scalar:
        return Scalar(Unary("not", self.expr), self.sources)

    def cast(self, dtype: DType) -> Scalar:
        return _built(lambda build, value: build.cast(value, dtype), self)


Operand = Scalar | float

maximum, minimum, atan2 = map(_binary, ["max", "min", "atan2"])
bitwise_and, bitwise_or, bitwise_xor, shift_left, shift_right = map(_binary, [*"&|^", "<<", ">>"])
exp, expm1, log, log1p = map(_unary, ["exp", "expm1", "log", "log1p"])
sqrt, rsqrt, tanh, erf = map(_unary, ["sqrt", "rsqrt", "tanh", "erf"])
sigmoid, sin, cos, floor, ceil, round_to_even = map(_unary, ["sigmoid", "sin", "cos", "floor", "ceil", "round"])


def where(condition: Scalar, then: Operand, otherwise: Operand) -> Scalar:
    """Only the chosen branch is read."""
    return _built(Operations.select, condition, then, otherwise)


def literal(value: float, dtype: DType) -> Scalar:
    return Scalar(typed(value, dtype))


def reduction(reducer: Reducer, extents: Sequence[int], term: Callable[[list[Index]], Scalar]) -> Scalar:
    """`reduction(SUM, [8], lambda r: x.at([i, *r]))` is `sum[r:8](x[i, r])`. An axis of one element needs no loop."""
    axes = [Axis(f"r{next(_reduced_axes):012}", extent) for extent in extents]
    body, loops = term(positions(axes)), tuple(axis for axis in axes if axis.extent != 1)
    if not loops:
        return literal(0, DType.i64) if reducer.takes_one_axis else body
    return Scalar(operations.reduction(reducer, loops, body.expr), body.sources)


def identity(reducer: Reducer, dtype: DType) -> float:
    """The number that changes no result of a reducer that carries one value, such as `-inf` for `MAX`."""
    [value] = map(value_of, reducer.identity(dtype))
    assert value is not None
    return value


def merged(reducer: Reducer, a: Scalar, b: Scalar) -> Scalar:
    """`merged(SUM, a, b)` is `a + b`."""
    dtype = (arithmetic_type if reducer.is_arithmetic else kept_type)(a.expr, b.expr)
    return _built(lambda _, x, y: reducer.merge((typed(x, dtype),), (typed(y, dtype),))[0], a, b)


def positions(axes: Sequence[Axis]) -> list[Index]:
    return [Index() if axis.extent == 1 else Index.of(axis.name) for axis in axes]


def _built(make: Callable[..., Value], *operands: Operand) -> Scalar:
    values = [operand.expr if isinstance(operand, Scalar) else operand for operand in operands]
    sources = {n: t for operand in operands if isinstance(operand, Scalar) for n, t in operand.sources.items()}
    return Scalar(typed(make(Operations(Facts(), Meter()), *values)), sources)
