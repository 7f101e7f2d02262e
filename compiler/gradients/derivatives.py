"""The chain rule over one formula: what each of its reads receives of the gradient that reaches the formula."""

import math
from collections.abc import Callable, Container, Iterator
from functools import reduce
from operator import add, or_
from typing import NamedTuple

from compiler.frontend.promotion import widened
from compiler.ir.expr import Binary, Cast, Expr, Pad, Read, Reduce, Select, Unary
from compiler.scalars import Scalar, cos, exp, log, sin, where

# Each rule takes the gradient of the result, the operands and the result. Any other operation has a zero derivative.
_UNARY: dict[str, Callable[[Scalar, Scalar, Scalar], Scalar]] = {
    "neg": lambda g, x, y: -g,
    "abs": lambda g, x, y: where(x > 0, g, where(x < 0, -g, 0)),
    "exp": lambda g, x, y: g * y,
    "expm1": lambda g, x, y: g * exp(x),
    "log": lambda g, x, y: g / x,
    "log1p": lambda g, x, y: g / (1 + x),
    "sqrt": lambda g, x, y: 0.5 * g / y,
    "rsqrt": lambda g, x, y: -0.5 * g * y**3,
    "tanh": lambda g, x, y: g * (1 - y**2),
    "erf": lambda g, x, y: g * (2 / math.sqrt(math.pi)) * exp(-(x**2)),
    "sigmoid": lambda g, x, y: g * y * (1 - y),
    "tf32": lambda g, x, y: g,
    "sin": lambda g, x, y: g * cos(x),
    "cos": lambda g, x, y: -g * sin(x),
}
_BINARY: dict[str, Callable[[Scalar, Scalar, Scalar, Scalar], tuple[Scalar, Scalar]]] = {
    "+": lambda g, a, b, y: (g, g),
    "-": lambda g, a, b, y: (g, -g),
    "*": lambda g, a, b, y: (g * b, g * a),
    "/": lambda g, a, b, y: (g / b, -g * y / b),
    "%": lambda g, a, b, y: (g, -g * (a // b)),
    "atan2": lambda g, a, b, y: (g * _over_squares(b, a), -g * _over_squares(a, b)),
    "**": lambda g, a, b, y: (
        where(b.equals(0), 0, g * b * a ** (b - 1)),
        where(a.equals(0) & (b >= 0), 0, g * y * log(a)),
    ),
}


class Share(NamedTuple):
    """Where the conditions hold, `amount` is added to the gradient of the element that `read` names."""

    read: Read
    amount: Scalar
    conditions: tuple[Expr, ...]


def depends_on(expr: Expr, tensors: Container[str]) -> bool:
    """Whether a gradient can flow from the expression to one of these tensors."""
    if not expr.dtype.is_float:
        return False
    match expr:
        case Read(name) | Pad(name) if name in tensors:
            return True
        case Unary(op) | Binary(op) if op not in (*_UNARY, *_BINARY, "max", "min"):
            return False
    return any(depends_on(child, tensors) for child in expr.children())


def shares(expr: Expr, gradient: Scalar, tensors: Container[str], value: Read | None = None) -> list[Share]:
    """`expr` has no reduction. `value` is a read of the stage that holds it, if there is one."""
    merged: dict[tuple[Read, tuple[Expr, ...]], Scalar] = {}
    for read, amount, conditions in _shares(expr, gradient, (), tensors, value):
        before = merged.get((read, conditions))
        merged[read, conditions] = before + amount if before else amount
    return [Share(read, amount, conditions) for (read, conditions), amount in merged.items()]


def _shares(
    expr: Expr, gradient: Scalar, conditions: tuple[Expr, ...], tensors: Container[str], value: Read | None = None
) -> Iterator[Share]:
    def passed(operand: Expr, amount: Scalar, *more: Expr) -> Iterator[Share]:
        return _shares(operand, amount, conditions + more, tensors)

    assert not isinstance(expr, Reduce)
    if not depends_on(expr, tensors):
        return
    result = Scalar(value or expr)
    match expr:
        case Read():
            yield Share(expr, gradient, conditions)
        case Pad(name, indices, dtype, _, fill):
            if name in tensors:  # an index that equals one of the tensor's is inside it, so this needs no condition
                yield Share(Read(name, indices, dtype), gradient.cast(widened(dtype)), conditions)
            yield from passed(fill, gradient, Unary("not", expr.as_select().children()[0]))
        case Cast(operand):
            yield from passed(operand, gradient.cast(widened(operand.dtype)))
        case Select(condition, then, otherwise):
            yield from passed(then, gradient, condition)
            yield from passed(otherwise, gradient, Unary("not", condition))
        case Unary(op, operand):
            yield from passed(operand, _UNARY[op](gradient, Scalar(operand), result))
        case Binary("*", a, b) if a == b:
            yield from passed(a, gradient * 2 * Scalar(a))
        case Binary("max" | "min" as op):
            rivals = [*map(Scalar, _operands(expr, op))]
            for own in rivals:
                yield from passed(own.expr, _if_chosen(own, [x for x in rivals if x is not own], op, gradient))
        case Binary(op, a, b):
            for operand, amount in zip((a, b), _BINARY[op](gradient, Scalar(a), Scalar(b), result), strict=True):
                yield from passed(operand, amount)


def _over_squares(a: Scalar, b: Scalar) -> Scalar:
    """`a / (a**2 + b**2)`, which is taken to be 0 at the origin."""
    return where((a**2 + b**2).equals(0), 0, a / (a**2 + b**2))


def _operands(expr: Expr, op: str) -> list[Expr]:
    """`max(a, b, c)` is a chain of pairs, and a tie among all three must still give each a third."""
    is_link = isinstance(expr, Binary) and expr.op == op
    return [operand for child in expr.children() for operand in _operands(child, op)] if is_link else [expr]


def _if_chosen(own: Scalar, others: list[Scalar], op: str, gradient: Scalar) -> Scalar:
    loses = reduce(or_, (own < other if op == "max" else own > other for other in others))
    if len(others) == 1:  # which spares a ReLU the division
        return where(loses, 0, where(own.equals(others[0]), 0.5 * gradient, gradient))
    ties = reduce(add, (own.equals(other).cast(gradient.expr.dtype) for other in others))
    return where(loses, 0, gradient / (1 + ties))
