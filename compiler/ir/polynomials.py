"""Reasoning about indices that mention sizes, and so are polynomials: `i * N + j < M * N` if `i < M` and `j < N`.

Intervals cannot show that, since they forget that both sides move with `N`. So atoms are eliminated one at a time. Each
is replaced by the end of its range that makes the index least, and whatever cancels is gone before numbers come in.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass

from compiler.ir.expr import (
    Atom,
    Binary,
    Index,
    Opaque,
    Quotient,
    Remainder,
    Size,
    accesses,
    factors_of,
    is_of_sizes,
    mentions_size,
    monomial,
    variables,
)

_DEEPEST = 12  # eliminations in a row; stopping there only makes a bound looser


def sized_division(atom: Atom) -> tuple[str, Index, Index] | None:
    """The operator and both operands, if the atom is `//` or `%` by something that depends on sizes alone."""
    match atom:
        case Opaque(Binary("//" | "%" as op, Index() as value, Index() as divisor)) if is_of_sizes(divisor):
            return op, value, divisor
    return None


def collect(index: Index, factor: Atom) -> tuple[Index, Index]:
    """`coefficient` and `rest` such that `index == factor * coefficient + rest`."""
    coefficient, rest = Index(), []
    for atom, multiple in index.terms:
        if (others := _without(factors_of(atom), (factor,))) is None:
            rest.append((atom, multiple))
        else:
            coefficient += monomial(others) * multiple
    return coefficient, Index(tuple(rest), index.offset)


def long_division(index: Index, divisor: Index) -> tuple[Index, Index]:
    """`whole` and `rest` such that `index == whole * divisor + rest`: `i * N + j` by `N` gives `i` and `j`."""
    lead, multiple = max(divisor.terms, key=lambda term: len(factors_of(term[0])))
    whole = Index()
    for _ in range(_DEEPEST):
        parts = [(_without(factors_of(a), factors_of(lead)), c) for a, c in index.terms if c % multiple == 0]
        found = [(others, c) for others, c in parts if others is not None]
        if not found:
            break
        others, c = max(found, key=lambda part: len(part[0]))
        step = monomial(others) * (c // multiple)
        whole, index = whole + step, index - step * divisor
    return whole, index


@dataclass(frozen=True, slots=True)
class Elimination:
    """`limits` has the last value of each loop whose extent varies. The functions are those of `Facts`."""

    limits: Mapping[str, Index]
    interval: Callable[[Atom], tuple[int, int]]
    floordiv: Callable[[Index, int], Index]

    def sharpened(self, index: Index, low: int, high: int) -> tuple[int, int]:
        """Narrow an interval that is known to hold the index."""
        if (least := self.without_loops(index)) is not None:
            low = max(low, self._least(least))
        if (least := self.without_loops(-index)) is not None:
            high = min(high, -self._least(least))
        return low, high

    def without_loops(self, index: Index) -> Index | None:
        """A lower bound in terms of sizes alone."""
        for factor in _factors(index):
            if isinstance(factor, str) or not is_of_sizes(Index.of(factor)):
                coefficient, rest = collect(index, factor)
                if (sign := self._sign(coefficient)) is None:
                    return None
                index = rest + self._end(factor, is_upper=sign < 0) * coefficient
        return index

    def _end(self, atom: Atom, is_upper: bool) -> Index:
        """One end of the range of an atom that depends on loops or data."""

        def end(value: Index) -> Index | None:
            least = self.without_loops(-value if is_upper else value)
            return least and (-least if is_upper else least)

        found: Index | None = None
        if isinstance(atom, str):
            low, high = self.interval(atom)
            found = end(self.limits[atom]) if is_upper and atom in self.limits and low < high else None
        elif isinstance(atom, Quotient):
            value = end(atom.value)
            found = self.floordiv(value, atom.divisor) if value and value.terms else None
        elif (division := sized_division(atom)) and self._least(division[2]) >= 1:
            op, value, divisor = division
            if op == "%":
                return divisor - 1 if is_upper else Index()
            if not accesses(value) and (value := end(value)):
                whole, rest = long_division(value, divisor)
                if self._least(rest) >= 0 and self._least(divisor - 1 - rest) >= 0:
                    return whole
                if self._least(rest + divisor) >= 0 and self._least(-rest - 1) >= 0:
                    return whole - 1
                return Index.of(Binary("//", value, divisor))
        elif isinstance(atom, Opaque) and isinstance(clamp := atom.value, Binary):
            sides = [side for side in (clamp.b, clamp.a) if isinstance(side, Index) and mentions_size(side)]
            found = end(sides[0]) if sides and clamp.op == ("min" if is_upper else "max") else None
        return found or Index.of(self.interval(atom)[is_upper])

    def _sign(self, index: Index) -> int | None:
        if not index.terms:
            return 1 if index.offset >= 0 else -1
        if variables(index):
            return None
        return 1 if self._least(index) >= 0 else -1 if self._least(-index) >= 0 else None

    def _least(self, index: Index, depth: int = _DEEPEST) -> int:
        """A lower bound on an index of sizes alone."""
        plain = index.offset + sum(c * self.interval(atom)[c < 0] for atom, c in index.terms)
        if len(index.terms) < 2 or not depth:
            return plain
        # Sizes come last, since the other atoms are made of them. The longest atom is inside no other.
        factor = max(_factors(index), key=lambda atom: (not _is_size(atom), len(Index.of(atom).key)))
        coefficient, rest = collect(index, factor)
        if factor in _factors(coefficient):
            return plain

        def at(value: Index | int) -> int:
            return self._least(rest + coefficient * value, depth - 1)

        sign = self._sign(coefficient)
        if sign is not None:
            match _division(factor), factor:
                case ("//", value, divisor), _ if (smallest := self._least(divisor)) >= 1:
                    # `divisor * factor` is `value` less a remainder, so multiply through by the divisor.
                    scaled = rest * divisor + coefficient * (value - divisor + 1 if sign > 0 else value)
                    least = self._least(scaled, depth - 1)
                    largest = -self._least(-divisor)
                    by_ends = at(self.interval(factor)[sign < 0])
                    return max(plain, by_ends, -(-least // (largest if least > 0 else smallest)))
                case ("%", _, divisor), _ if self._least(divisor) >= 1 and divisor.terms:
                    return max(plain, at(0 if sign > 0 else divisor - 1))
                case _, Opaque(Binary("min" | "max" as op, Index() as a, Index() as b)):
                    return max(plain, (min if (op == "min") == (sign > 0) else max)(at(a), at(b)))
        low, high = self.interval(factor)
        return max(plain, min(at(low), at(high)) if sign is None else at(low if sign > 0 else high))


def _division(atom: Atom) -> tuple[str, Index, Index] | None:
    if isinstance(atom, Quotient | Remainder):
        return "//" if isinstance(atom, Quotient) else "%", atom.value, Index.of(atom.divisor)
    return sized_division(atom)


def _is_size(atom: Atom) -> bool:
    return isinstance(atom, Opaque) and isinstance(atom.value, Size)


def _factors(index: Index) -> list[Atom]:
    return list(dict.fromkeys(factor for atom, _ in index.terms for factor in factors_of(atom)))


def _without(factors: tuple[Atom, ...], removed: tuple[Atom, ...]) -> list[Atom] | None:
    """The other factors, or `None` unless all of `removed` are there."""
    left = list(factors)
    for factor in removed:
        if factor not in left:
            return None
        left.remove(factor)
    return left
