"""Interval analysis of integer expressions, sharpened by linear constraints and used to simplify `//` and `%`.

It serves bounds inference, guard removal and the proof that reads stay inside their tensors. There is no solver.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from functools import lru_cache
from itertools import product
from math import gcd, prod
from typing import TypeVar, cast

from compiler.ir.dtypes import DType
from compiler.ir.expr import (
    Atom,
    Axis,
    Binary,
    Cast,
    Compare,
    Const,
    Expr,
    Index,
    Opaque,
    Product,
    Quotient,
    Reduce,
    Remainder,
    Select,
    Size,
    Symbolic,
    Unary,
    factors_of,
    is_of_sizes,
    mentions_size,
    variables,
)
from compiler.ir.polynomials import Elimination, collect, long_division, sized_division

Interval = tuple[int, int]  # both ends included
Condition = tuple[Expr, bool]  # an expression, and the value that it must have
_Answer = TypeVar("_Answer")
_Ranges = tuple[tuple[Atom, Interval], ...]
_Limits = tuple[tuple[str, Index], ...]

_OPPOSITE = {"<": ">=", "<=": ">", ">": "<=", ">=": "<", "==": "!=", "!=": "=="}
_CHAINED_CONSTRAINTS = 2  # how many constraints may be combined to derive one bound
_REMEMBERED = 1 << 14
_BEYOND = 1 << 512  # past any bound


def conjuncts(condition: Expr, truth: bool = True) -> list[Condition]:
    """Split a condition into parts that must all hold: `not (a or b)` gives `[(a, False), (b, False)]`."""
    match condition:
        case Unary("not", inner):
            return conjuncts(inner, not truth)
        case Binary("and" | "or" as op, a, b) if (op == "and") == truth:
            return conjuncts(a, truth) + conjuncts(b, truth)
    return [(condition, truth)]


def implied(condition: Expr, truth: bool = True) -> list[Index]:
    """Indices that are all at least 0 whenever `condition` has the value `truth`."""
    return [index for part in conjuncts(condition, truth) for index in _implied_by_comparison(*part)]


def _implied_by_comparison(condition: Expr, truth: bool) -> list[Index]:
    match condition:
        case Compare(op, Index() as a, Index() as b):
            gap = a - b
            match op if truth else _OPPOSITE[op]:
                case ">=":
                    return [gap]
                case ">":
                    return [gap - 1]
                case "<=":
                    return [-gap]
                case "<":
                    return [-gap - 1]
                case "==":
                    return [gap, -gap]
    return []


@dataclass(frozen=True, slots=True)
class Facts:
    """What is known at one place in a program."""

    ranges: dict[Atom, Interval] = field(default_factory=dict)
    constraints: tuple[Index, ...] = ()  # each is at least 0
    impossible: bool = False  # the place is never reached
    limits: dict[str, Index] = field(default_factory=dict)  # each loop's last value, where that depends on sizes
    _bounds_of_terms: dict[object, Interval] = field(default_factory=dict, init=False, compare=False, repr=False)

    def within(self, variable: Atom, low: int, high: int) -> Facts:
        ranges = {**self.ranges, variable: (low, high)}
        return Facts(ranges, self.constraints, self.impossible or low > high, self.limits)

    def below(self, variable: str, stop: Index) -> Facts:
        """These facts, inside a loop from 0 whose `stop` depends on sizes."""
        facts = self.within(variable, 0, self.bounds(stop)[1] - 1)
        return Facts(facts.ranges, facts.constraints, facts.impossible, self.limits | {variable: stop - 1})

    def entered(self, stop: Index) -> Facts:
        """These facts, given that a loop from 0 to `stop` has an iteration. If `stop` is a product, no factor is 0."""
        facts = self
        if len(stop.terms) == 1 and stop.terms[0][1] > 0 and not stop.offset:
            for factor in factors_of(stop.terms[0][0]):
                low, high = facts._atom_bounds(factor)
                facts = facts.within(factor, 1, high) if low == 0 else facts
        return facts

    def over(self, axes: Iterable[Axis]) -> Facts:
        facts, ranges = self, dict[Atom, Interval]()
        for axis in axes:
            if isinstance(axis.extent, Symbolic):
                facts = facts.below(axis.name, axis.extent.length)
            else:
                ranges[axis.name] = 0, axis.extent - 1
        empty = any(high < 0 for _, high in ranges.values())
        return Facts(facts.ranges | ranges, facts.constraints, facts.impossible or empty, facts.limits)

    def given(self, nonnegative: Index) -> Facts:
        """These facts, with the knowledge that the index is at least 0."""
        low, high = self.bounds(nonnegative)
        if low >= 0 or high < 0:
            return self if low >= 0 else Facts(self.ranges, self.constraints, True)
        common = gcd(*(factor for _, factor in nonnegative.terms))
        tight = Index(
            tuple((atom, factor // common) for atom, factor in nonnegative.terms), nonnegative.offset // common
        )
        if len(tight.terms) > 1:
            stronger = (*(known for known in self.constraints if not _is_superseded(known, tight)), tight)
            return Facts(self.ranges, stronger, self.impossible, self.limits)
        [(atom, sign)] = tight.terms
        low, high = self._atom_bounds(atom)
        low, high = (max(low, -tight.offset), high) if sign > 0 else (low, min(high, tight.offset))
        narrowed = self.within(atom, low, high)
        if isinstance(atom, Quotient):
            return narrowed.given(atom.value - low * atom.divisor).given(-atom.value + ((high + 1) * atom.divisor - 1))
        return narrowed

    def assuming(self, condition: Expr, truth: bool = True) -> Facts:
        facts = self
        for part, holds in conjuncts(condition, truth):
            match part:
                case Const(value) if bool(value) != holds:
                    facts = Facts(facts.ranges, facts.constraints, True)
                case Compare("==" | "!=" as op, Index() as a, Index() as b) if (op == "!=") == holds:
                    low, high = facts.bounds(a - b)
                    facts = facts.given(a - b - 1) if low >= 0 else facts.given(b - a - 1) if high <= 0 else facts
            for index in _implied_by_comparison(part, holds):
                facts = facts.given(index)
        return facts

    def bounds(self, expr: Expr) -> Interval:
        """An interval that holds every value of an integer expression."""
        if isinstance(expr, Index):
            if not self.limits:
                return self._linear_bounds(expr, _CHAINED_CONSTRAINTS)
            if (found := self._bounds_of_terms.get(expr.terms)) is None:
                found = self._bounds_of_terms[expr.terms] = self._linear_bounds(Index(expr.terms), _CHAINED_CONSTRAINTS)
            return found[0] + expr.offset, found[1] + expr.offset
        least, greatest = expr.dtype.limits
        exact = self._exact_bounds(expr)
        return exact if exact and least <= exact[0] and exact[1] <= greatest else (least, greatest)  # else it may wrap

    def is_exact(self, index: Index) -> bool:
        """Whether 64-bit arithmetic computes `index` with room to spare."""
        low, high = self._linear_bounds(index, 0)
        return low > -(1 << 62) and high < 1 << 62

    def without_equalities(self, index: Index) -> Index:
        """Subtract from `index` any constraint that is known to be exactly 0. Such constraints hold in a last tile."""
        for known in self.constraints:
            atom, factor = known.terms[0]
            multiple = index.coefficient(atom) // factor
            if (
                multiple
                and not mentions_size(known)
                and all(index.coefficient(a) == c * multiple for a, c in known.terms)
                and not self.bounds(known)[1]
            ):
                index -= known * multiple
        return index

    def _linear_bounds(self, index: Index, depth: int, first: int = 0) -> Interval:
        low = high = index.offset
        is_tied = False  # whether its atoms may move together, which intervals cannot see
        for atom, factor in index.terms:
            is_tied = is_tied or (atom in self.limits if isinstance(atom, str) else type(atom.value) is not Size)
            least, greatest = self._atom_bounds(atom)
            low += factor * (least if factor > 0 else greatest)
            high += factor * (greatest if factor > 0 else least)
        if is_tied and len(index.terms) > 1 and low < high and mentions_size(index):
            least, greatest = self.recalled(Facts._eliminated_bounds, Index(index.terms))
            low, high = max(low, least + index.offset), min(high, greatest + index.offset)
        if not depth or low == high or not self.constraints:
            return low, high
        factors = dict(index.terms)
        for position in range(first, len(self.constraints)):
            known = self.constraints[position]
            # index = multiple * known + rest, and known is at least 0.
            for multiple in {factors[a] // c for a, c in known.terms if a in factors and factors[a] % c == 0}:
                rest = self._linear_bounds(index - known * multiple, depth - 1, position + 1)
                low, high = (max(low, rest[0]), high) if multiple > 0 else (low, min(high, rest[1]))
        return low, high

    def _atom_bounds(self, atom: Atom) -> Interval:
        if isinstance(atom, str):
            return self.ranges.get(atom) or DType.i64.limits
        if type(atom.value) is Size:
            low, high = atom.value.low, atom.value.high
        elif isinstance(atom, Opaque) and mentions_size(term := Index(((atom, 1),))):
            low, high = self.recalled(Facts._opaque_bounds, term)
        elif isinstance(atom, Opaque):
            # Without the constraints, which may themselves mention this atom.
            low, high = Facts(self.ranges, (), False, self.limits).bounds(atom.value)
        else:
            simple = tuple(c for c in self.constraints if all(isinstance(a, str) for a, _ in c.terms))
            low, high = Facts(self.ranges, simple, False, self.limits).bounds(atom.value)
            if isinstance(atom, Quotient):
                low, high = low // atom.divisor, high // atom.divisor
            elif low // atom.divisor == high // atom.divisor:
                low, high = low % atom.divisor, high % atom.divisor
            else:
                low, high = 0, atom.divisor - 1
        known = self.ranges.get(atom, (low, high))
        return max(low, known[0]), min(high, known[1])

    @property
    def _elimination(self) -> Elimination:
        plain = Facts(self.ranges, (), False, self.limits)  # a constraint may mention the very atom that is eliminated
        return Elimination(self.limits, plain._atom_bounds, plain.floordiv)

    def recalled(self, question: Callable[[Facts, Index], _Answer], index: Index) -> _Answer:
        """Ask about an index with sizes, knowing only the ranges and limits that bear on it.

        Such answers are slow to find, and unrolling asks the same ones again under many other facts.
        """
        names = [name for atom, _ in index.terms for name in _loops_in(atom)]
        limits = []
        for name in names:
            if (limit := self.limits.get(name)) is not None:
                limits.append((name, limit))
                names += [other for atom, _ in limit.terms for other in _loops_in(atom) if other not in names]
        ranges = [item for item in self.ranges.items() if type(item[0]) is not str or item[0] in names]
        return cast(_Answer, _answer(question, index, tuple(ranges), tuple(limits)))

    def _eliminated_bounds(self, index: Index) -> Interval:
        return self._elimination.sharpened(index, -_BEYOND, _BEYOND)

    def _opaque_bounds(self, term: Index) -> Interval:
        [value], atom = term.children(), term.terms[0][0]
        low, high = self.bounds(value)
        if self.limits and (division := sized_division(atom)) and division[0] == "//" and variables(division[1]):
            usual = self._elimination  # it may come back to this very atom
            guarded = replace(usual, interval=lambda other: (low, high) if other == atom else usual.interval(other))
            return guarded.sharpened(term, low, high)
        return low, high

    def greatest(self, index: Index) -> Index:
        """An upper bound that may depend on sizes, but on no loop."""
        least = self._elimination.without_loops(-index) if self.limits or mentions_size(index) else None
        return Index.of(self.bounds(index)[1]) if least is None else -least

    def is_inside(self, index: Index, extent: int) -> bool:
        """Whether `0 <= index < extent` is proven."""
        low, high = self.bounds(index)
        if isinstance(extent, Symbolic):
            return low >= 0 and self.bounds(extent.length - 1 - index)[0] >= 0
        return low >= 0 and high < extent

    def _exact_bounds(self, expr: Expr) -> Interval | None:
        """Bounds as if integers never wrapped."""
        match expr:
            case Const(value):
                return int(value), int(value)
            case Size(_, low, high):
                return low, high
            case Product(factors):
                return _corners([prod(ends) for ends in product(*map(self._atom_bounds, factors))])
            case Cast(value) if not value.dtype.is_float and expr.dtype.is_integer:
                return self.bounds(value)
            case Select(condition, then, otherwise):
                sides = [(self.assuming(condition), then), (self.assuming(condition, False), otherwise)]
                ends = [end for facts, value in sides if not facts.impossible for end in facts.bounds(value)]
                return (min(ends), max(ends)) if ends else None
            case Unary("neg" | "abs" as op, value):
                low, high = self.bounds(value)
                return (-high, -low) if op == "neg" else (max(low, -high, 0), max(-low, high))
            case Binary("//" | "%", _, Index((), 0)):  # a case of a range can leave a divisor of 0
                return 0, 0
            case Binary("//", a, b) if is_of_sizes(b) and self.bounds(b)[0] == 0 <= self.bounds(a)[0]:
                return 0, self.bounds(a)[1]
            case Binary(op, a, b) if expr.dtype.is_integer:
                return _binary_bounds(op, self.bounds(a), self.bounds(b), expr.dtype.bits)
            case Reduce(reducer, axes, body) if not reducer.is_arithmetic:
                return self.over(axes).bounds(reducer.terms(body, axes)[-1])
        return None

    def floordiv(self, index: Index, divisor: int) -> Index:
        """`index // divisor` for a positive divisor."""
        if isinstance(divisor, Symbolic):
            return self.divide("//", index, divisor.length)
        whole, rest = _divide_terms(index, divisor)
        low, high = self.bounds(rest)
        if low // divisor == high // divisor:
            return whole + low // divisor
        if digits := self._factor_out(rest, divisor):
            base, upper, _ = digits
            return whole + self.floordiv(upper, divisor // base)
        match rest.terms:
            case ((Quotient(value, inner), 1),):
                return whole + self.floordiv(value + rest.offset * inner, inner * divisor)
            case ((Remainder(value, inner), 1),) if not rest.offset and inner % divisor == 0:
                return whole + self.mod(self.floordiv(value, divisor), inner // divisor)
        return whole + Index.of(Quotient(rest, divisor))

    def mod(self, index: Index, divisor: int) -> Index:
        """`index % divisor` for a positive divisor."""
        if isinstance(divisor, Symbolic):
            return self.divide("%", index, divisor.length)
        _, rest = _divide_terms(index, divisor)
        low, high = self.bounds(rest)
        if low // divisor == high // divisor:
            return rest - low // divisor * divisor
        if digits := self._factor_out(rest, divisor):
            base, upper, lower = digits
            return self.mod(upper, divisor // base) * base + lower
        match rest.terms:
            case ((Remainder(value, inner), 1),) if inner % divisor == 0:
                return self.mod(value + rest.offset, divisor)
        return Index.of(Remainder(rest, divisor))

    def divide(self, op: str, index: Index, divisor: Index) -> Index:
        """`index // divisor` or `index % divisor`, for a divisor that may depend on sizes."""
        if self.bounds(divisor)[0] < 1:
            return Index.of(Binary(op, index, divisor))
        if not divisor.terms:
            return (self.floordiv if op == "//" else self.mod)(index, divisor.offset)
        if (common := gcd(divisor.offset, *(factor for _, factor in divisor.terms))) > 1:
            upper = self.divide(op, self.floordiv(index, common), _divide_terms(divisor, common)[0])
            return upper if op == "//" else upper * common + self.mod(index, common)
        whole, rest = long_division(index, divisor)
        for borrowed in (0, 1):
            left = rest + divisor * borrowed
            if self.bounds(left)[0] >= 0 and self.bounds(divisor - 1 - left)[0] >= 0:
                return whole - borrowed if op == "//" else left
        if self.bounds(rest)[0] < 0 <= self.bounds(index)[0]:  # dividing what is never negative is cheaper
            whole, rest = Index(), index
        return Index.of(Binary(op, rest, divisor)) + (whole if op == "//" else 0)

    def _factor_out(self, index: Index, divisor: int) -> tuple[int, Index, Index] | None:
        """Write `index` as `base * upper + lower` with `0 <= lower < base`, for some factor `base` of `divisor`."""
        for base in sorted({gcd(factor, divisor) for _, factor in index.terms} - {1}, reverse=True):
            upper, lower = _divide_terms(index, base)
            low, high = self.bounds(lower)
            if low // base == high // base:
                return base, upper + low // base, lower - low // base * base
        return None

    def rejoin(self, index: Index) -> Index:
        """Turn `x // n * n + x % n` back into `x`, which makes fused loops contiguous again."""
        for atom, factor in index.terms:
            if isinstance(atom, Remainder):
                upper = self.floordiv(atom.value, atom.divisor) * (atom.divisor * factor)
                if upper.terms and all(index.coefficient(a) == c for a, c in upper.terms):
                    joined = index - upper + (atom.value - Index.of(atom)) * factor
                    if len(joined.key) < len(index.key):
                        return self.rejoin(joined)
        if not mentions_size(index) or "%" not in index.key:
            return index
        return self.recalled(Facts._rejoin_with_sizes, Index(index.terms)) + index.offset

    def _rejoin_with_sizes(self, index: Index) -> Index:
        """The same, where `n` or the stride of `x % n` depends on sizes."""
        for factor in dict.fromkeys(factor for atom, _ in index.terms for factor in factors_of(atom)):
            division = ("%", factor.value, Index.of(factor.divisor)) if isinstance(factor, Remainder) else None
            op, value, divisor = division or sized_division(factor) or ("", index, index)
            if op == "%" and variables(value) and self.bounds(divisor)[0] >= 1:
                stride, rest = collect(index, factor)
                upper = self.divide("//", value, divisor) * divisor * stride
                is_whole = all(index.coefficient(a) == c for a, c in upper.terms if variables(Index.of(a)))
                joined = rest - upper + value * stride
                if variables(upper) and is_whole and len(joined.key) < len(index.key):
                    return self.rejoin(joined)
        return index


@lru_cache(_REMEMBERED)
def _loops_in(atom: Atom) -> tuple[str, ...]:
    return tuple(sorted(variables(Index.of(atom))))


@lru_cache(_REMEMBERED)
def _answer(question: Callable[[Facts, Index], object], index: Index, ranges: _Ranges, limits: _Limits) -> object:
    return question(Facts(dict(ranges), limits=dict(limits)), index)


def _is_superseded(known: Index, new: Index) -> bool:
    """The versions of a tail each add a bound on the same sum, and every constraint slows later proofs."""
    return known.terms == new.terms and known.offset >= new.offset and mentions_size(new)


def _corners(values: list[int]) -> Interval:
    return min(values), max(values)


def _divide_terms(index: Index, divisor: int) -> tuple[Index, Index]:
    """`whole` and `rest` such that `index == whole * divisor + rest`."""
    whole = tuple((atom, factor // divisor) for atom, factor in index.terms if factor % divisor == 0)
    rest = tuple(term for term in index.terms if term[1] % divisor)
    return Index(whole, index.offset // divisor), Index(rest, index.offset % divisor)


def _binary_bounds(op: str, a: Interval, b: Interval, bits: int) -> Interval | None:
    match op:
        case "+":
            return a[0] + b[0], a[1] + b[1]
        case "-":
            return a[0] - b[1], a[1] - b[0]
        case "max":
            return max(a[0], b[0]), max(a[1], b[1])
        case "min":
            return min(a[0], b[0]), min(a[1], b[1])
        case "*":
            corners = [x * y for x in a for y in b]
        case "//" if b[0] > 0 or b[1] < 0:
            corners = [x // y for x in a for y in b]
        case "<<" | ">>" if b[0] >= 0 and b[1] < bits:
            corners = [x << y if op == "<<" else x >> y for x in a for y in b]
        case "%":
            return min(b[0] + 1, 0), max(b[1] - 1, 0)
        case "&" if a[0] >= 0 or b[0] >= 0:
            return 0, min(high for low, high in (a, b) if low >= 0)
        case "|" | "^" if a[0] >= 0 and b[0] >= 0:
            return 0, (1 << max(a[1], b[1]).bit_length()) - 1
        case _:
            return None
    return _corners(corners)
