"""Winograd's one-dimensional transforms, written so that their outputs share subexpressions."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

from compiler.ir.dtypes import DType
from compiler.ir.expr import Binary, Expr
from compiler.ir.folding import converted


@dataclass(frozen=True)
class Term:
    """An `f32` expression with Python's operators."""

    expr: Expr

    def __add__(self, other: Term) -> Term:
        return Term(Binary("+", self.expr, other.expr))

    def __sub__(self, other: Term) -> Term:
        return Term(Binary("-", self.expr, other.expr))

    def __rmul__(self, factor: float) -> Term:
        return Term(Binary("*", self.expr, converted(factor, DType.f32)))


Transform = Callable[[list[Term]], list[Term]]


@dataclass(frozen=True)
class Algorithm:
    """F(tile, 3): `outputs(inputs(d) ⊙ weights(g))` is the correlation of `tile + 2` values `d` with 3 taps `g`."""

    tile: int
    inputs: Transform
    weights: Transform
    outputs: Transform


TWO_BY_THREE = Algorithm(
    tile=2,
    inputs=lambda d: [d[0] - d[2], d[1] + d[2], d[2] - d[1], d[1] - d[3]],
    weights=lambda g: [g[0], 0.5 * (g[0] + g[2] + g[1]), 0.5 * (g[0] + g[2] - g[1]), g[2]],
    outputs=lambda m: [m[0] + m[1] + m[2], m[1] - m[2] - m[3]],
)

# F(4, 3) interpolates at 0, ±P, ±Q and infinity. The usual ±1 and ±2 lose more to cancellation than these, whose
# powers and products are all exact in f32.
P, Q = 0.6875, 1.5


def _inputs(d: list[Term]) -> list[Term]:
    def ends(first: Term, middle: Term, last: Term) -> Term:
        return (P * Q) ** 2 * first + (last - (P**2 + Q**2) * middle)

    pairs = []
    for point, other in ((P, Q), (Q, P)):
        even, odd = d[4] - other**2 * d[2], point * (d[3] - other**2 * d[1])
        pairs += [even + odd, even - odd]
    return [ends(*d[0::2]), *pairs, ends(*d[1::2])]


def _weights(g: list[Term]) -> list[Term]:
    pairs = []
    for point, other in ((P, Q), (Q, P)):
        even, odd, scale = g[0] + point**2 * g[2], point * g[1], 1 / (2 * point**2 * (point**2 - other**2))
        pairs += [scale * (even + odd), scale * (even - odd)]
    return [1 / (P * Q) ** 2 * g[0], *pairs, g[2]]


def _outputs(m: list[Term]) -> list[Term]:
    sum_p, sum_q, gap_p, gap_q = m[1] + m[2], m[3] + m[4], m[1] - m[2], m[3] - m[4]
    return [
        m[0] + sum_p + sum_q,
        P * gap_p + Q * gap_q,
        P**2 * sum_p + Q**2 * sum_q,
        m[5] + P**3 * gap_p + Q**3 * gap_q,
    ]


FOUR_BY_THREE = Algorithm(4, _inputs, _weights, _outputs)
