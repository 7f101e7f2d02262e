"""The conditions under which a term of a reduction counts, read as bounds on its loops.

In `sum[k:NNZ](X[k] if ptr[r] <= k < ptr[r + 1] else 0)` they are `k - ptr[r] >= 0` and `ptr[r + 1] - k - 1 >= 0`.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from graphlib import CycleError, TopologicalSorter
from math import prod

from compiler.ir.dtypes import DType
from compiler.ir.expr import (
    Axis,
    Binary,
    Cast,
    Compare,
    Const,
    Expr,
    Index,
    Reduce,
    Reducer,
    Select,
    Unary,
    accesses,
    all_of,
    cast,
    constant,
    variables,
    walk,
)
from compiler.ir.facts import Facts, conjuncts, implied
from compiler.ir.folding import fold, value_of
from compiler.ir.reducers import MAX, MIN, SUM
from compiler.ir.sizes import capacity


@dataclass(frozen=True)
class Guard:
    condition: Expr
    gaps: tuple[Index, ...]  # it holds exactly when these are all at least 0; there are none if it has no such form


@dataclass(frozen=True)
class GuardedTerm:
    """`value if all the guards hold else otherwise`."""

    guards: tuple[Guard, ...]
    value: Expr
    otherwise: Expr

    @property
    def gaps(self) -> list[Index]:
        return [gap for guard in self.guards for gap in guard.gaps]

    def under(self, guards: Sequence[Guard]) -> Expr:
        return Select(all_of([g.condition for g in guards]), self.value, self.otherwise) if guards else self.value


@dataclass(frozen=True)
class Window:
    """Data confines the `bounded` axes from both sides. Which data depends on the `keys`."""

    bounded: frozenset[str]
    keys: frozenset[str]
    lower: Index
    upper: Index

    @property
    def is_point(self) -> bool:
        """Whether its width is fixed, as that of `ids[n] == v` is."""
        return not (self.lower + self.upper).terms


@dataclass(frozen=True)
class Sparsity:
    """What makes a reduction a scatter or a sum over segments."""

    term: GuardedTerm
    windows: tuple[Window, ...]
    axes: tuple[Axis, ...]  # all that are in scope

    @cached_property
    def bounded(self) -> frozenset[str]:
        return frozenset().union(*(window.bounded for window in self.windows))

    @cached_property
    def keys(self) -> frozenset[str]:
        return frozenset().union(*(window.keys for window in self.windows))

    @property
    def share(self) -> float:
        """The share of the terms that count, provided that segments do not overlap."""
        extents = {axis.name: max(capacity(axis.extent), 1) for axis in self.axes}
        shares: dict[frozenset[str], float] = {}
        for window in self.windows:
            places, segments = (prod(extents[name] for name in side) for side in (window.bounded, window.keys))
            width = (window.lower + window.upper).offset + 1 if window.is_point else places / min(places, segments)
            shares[window.bounded] = min(shares.get(window.bounded, 1), max(width, 1) / places)
        return prod(shares.values())

    def in_order(self, names: Sequence[str]) -> list[str]:
        """The axes as they are, except that each comes after its keys."""
        ordered: dict[str, None] = {}

        def place(name: str) -> None:
            for key in names:
                if any(name in window.bounded and key in window.keys for window in self.windows):
                    place(key)
            ordered[name] = None

        for name in names:
            place(name)
        return list(ordered)


def guarded_term(reducer: Reducer, term: Expr, facts: Facts) -> GuardedTerm | None:
    """Gives none unless the term is the reducer's identity wherever some condition fails."""
    identity = reducer.identity(term.dtype)
    return _guarded(term, identity[0], facts) if len(identity) == 1 else None


def sparsity(reducer: Reducer, term: Expr, axes: Sequence[Axis]) -> Sparsity | None:
    """A `max` or `min` may have any constant for the terms that do not count."""
    if reducer not in (SUM, MAX, MIN) or not isinstance(term, Select | Cast):
        return None
    sides = [side for side in _opened(term).children()[:0:-1] if value_of(side) is not None and reducer != SUM]
    for otherwise in (reducer.identity(term.dtype)[0], *sides):
        if (found := _guarded(term, otherwise, Facts().over(axes))) and (windows := _windows(found.gaps)):
            return Sparsity(found, windows, tuple(axes))
    return None


def linear_axes(gap: Index) -> frozenset[str]:
    """The axes along which it changes in a straight line."""
    return frozenset(atom for atom, _ in gap.terms if isinstance(atom, str)) - _other_axes(gap)


def _other_axes(gap: Index) -> frozenset[str]:
    return frozenset().union(*map(variables, gap.children()))


def _guarded(term: Expr, otherwise: Expr, facts: Facts) -> GuardedTerm | None:
    guards: list[Guard] = []
    while isinstance(choice := _opened(term), Select) and otherwise in (choice.then, choice.otherwise):
        truth = choice.otherwise == otherwise
        for part, holds in conjuncts(choice.condition, truth):
            guards.append(Guard(part if holds else Unary("not", part), _gaps(part, holds, facts)))
        term = choice.then if truth else choice.otherwise
    return GuardedTerm(tuple(guards), term, otherwise) if any(guard.gaps for guard in guards) else None


def _opened(term: Expr) -> Expr:
    """The term with any choice that a cast hides brought to the top."""
    match term:
        case Cast(Select(condition, then, otherwise), dtype):
            return Select(condition, fold(Cast(then, dtype)), fold(Cast(otherwise, dtype)))
        case Cast(truth, dtype) if truth.dtype is DType.bool:
            return Select(truth, constant(1, dtype), constant(0, dtype))
    return term


def _gaps(condition: Expr, truth: bool, facts: Facts) -> tuple[Index, ...]:
    if not isinstance(condition, Compare) or not condition.a.dtype.is_integer:
        return ()
    if any(isinstance(node, Reduce) for node in walk(condition)):
        return ()
    sides = [_as_index(side, facts) for side in condition.children()]
    for own, other in ((0, 1), (1, 0)):
        if not _is_moderate(sides[own], facts):  # clamping it changes no comparison, and keeps the gap from wrapping
            if not _is_moderate(sides[other], facts):
                return ()
            low, high = facts.bounds(sides[other])
            sides[own] = Index.of(Binary("min", Binary("max", sides[own], Index.of(low - 1)), Index.of(high + 1)))
    gaps = tuple(implied(Compare(condition.op, *sides), truth))
    return gaps if all(map(linear_axes, gaps)) else ()


def _as_index(value: Expr, facts: Facts) -> Index:
    match value:
        case Const(number):
            return Index.of(min(int(number), DType.i64.limits[1]))
        case Cast(Index() as index) if facts.bounds(value) == facts.bounds(index):
            return index
        case Binary("+" | "-" as op, a, b) if value.dtype is DType.i64:
            left, right = _as_index(a, facts), _as_index(b, facts)
            if _is_moderate(left, facts) and _is_moderate(right, facts):
                return left + right if op == "+" else left - right
    if value.dtype is DType.u64:
        value = Binary("min", value, Const(DType.i64.limits[1], DType.u64))
    return Index.of(cast(value, DType.i64))


def _is_moderate(index: Index, facts: Facts) -> bool:
    return max(map(abs, facts.bounds(index))) < 1 << 60


def _windows(gaps: Sequence[Index]) -> tuple[Window, ...]:
    """Pairs of bounds from data. One is left out if its axes would have to come both before and after their keys."""
    from_data = [gap for gap in gaps if accesses(gap)]
    windows: list[Window] = []
    for lower in from_data:
        bounded = linear_axes(lower)
        opposite = (g for g in from_data if all(g.coefficient(a) == -lower.coefficient(a) for a in bounded))
        upper = next((gap for gap in opposite if linear_axes(gap) == bounded), None)
        if upper is not None and lower.coefficient(min(bounded)) > 0:
            window = Window(bounded, _other_axes(lower) | _other_axes(upper), lower, upper)
            if _can_be_ordered([*windows, window]):
                windows.append(window)
    return tuple(windows)


def _can_be_ordered(windows: Sequence[Window]) -> bool:
    sorter = TopologicalSorter[str]()
    for window in windows:
        for name in window.bounded:
            sorter.add(name, *window.keys)
    try:
        sorter.prepare()
    except CycleError:
        return False
    return True
