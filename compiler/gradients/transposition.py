"""Turns "add this to the element that was read" into a formula for one element of the gradient.

Each index of the read gives an equation, which is solved for a loop. The loops that are left are summed over:

    Y[w:OW] = sum[s:S](X[w + s] * F[s])    gives    dX[x:W] = sum[s:S](pad(dY[x - s], 0) * F[s])

An equation that cannot be solved, such as a gather's, stays as a condition inside the sum.
"""

from collections.abc import Sequence
from dataclasses import replace

from compiler.gradients.derivatives import Share
from compiler.gradients.separation import factors, is_plain_product
from compiler.gradients.stages import Stages
from compiler.ir.expr import (
    ZERO,
    Axis,
    Binary,
    Compare,
    Expr,
    Index,
    Pad,
    Quotient,
    Read,
    Reduce,
    Remainder,
    Select,
    accesses,
    all_of,
    constant,
    nonnegative,
    substitute,
    variables,
)
from compiler.ir.facts import Facts, conjuncts
from compiler.ir.reducers import SUM
from compiler.ir.sizes import capacity
from compiler.simplify import simplify


def transposed(share: Share, loops: Sequence[Axis], axes: Sequence[Axis], stages: Stages) -> Expr:
    """The total of the share over `loops`, for the element at `axes` of the tensor that it reads."""
    zero = constant(0, share.amount.expr.dtype)
    if not all(axis.extent for axis in (*loops, *axes)):
        return zero
    system = _System(axes, stages)
    own = {loop.name: system.unknown(loop.name, loop.extent) for loop in loops}
    amount, conditions = substitute(share.amount.expr, own), [substitute(each, own) for each in share.conditions]
    pairs = zip(share.read.indices, axes, strict=True)
    equations = [Index.of(substitute(index, own)) - Index.of(axis.name) for index, axis in pairs]
    system.solve(equations, [gap for condition in conditions for gap in _equalities(condition)])

    tests = [*system.ranges(_zero_outside(amount, system, stages)), *system.unsolved, *conditions]
    term = substitute(Select(all_of(tests), amount, zero), system.solutions)
    summed = tuple(Axis(name, extent) for name, extent in system.extents.items() if name not in system.solutions)
    facts = Facts().over((*axes, *summed))
    term = _with_pads(simplify(term, facts), facts, stages)
    return Reduce(SUM, summed, term) if summed and term != zero else term


class _System:
    """Equations of the form `index == 0`, in which the gradient's own axes are known and the loops are not."""

    def __init__(self, axes: Sequence[Axis], stages: Stages) -> None:
        self.extents: dict[str, int] = {}  # of each unknown
        self.solutions: dict[str, Index] = {}
        self.unsolved: list[Expr] = []
        self._axes, self._stages, self._facts = axes, stages, Facts().over(axes)
        self._pending: list[Index] = []
        self._digits: dict[tuple[Index, int], tuple[Index, Index]] = {}
        self._quotients: set[str] = set()

    def unknown(self, wanted: str, extent: int) -> Index:
        if extent == 1:
            return ZERO
        name = self._stages.loop_name(wanted, [*self.extents, *(axis.name for axis in self._axes)])
        self.extents[name], self._facts = extent, self._facts.over([Axis(name, extent)])
        return Index.of(name)

    def solve(self, *groups: Sequence[Index]) -> None:
        for equation in (equation for group in groups for equation in group):
            self._pending.append(self._linear(equation))
        while self._pending:
            self._pending.sort(key=lambda equation: -len(variables(equation) & self.extents.keys()))
            self._use(self._pending.pop())

    def ranges(self, implied: set[str]) -> list[Expr]:
        """That each solution lies within its loop. A quotient's range follows from that of what was divided."""
        ends = (
            (Index.of(name), self.extents[name]) for name in self.solutions if name not in implied | self._quotients
        )
        return [nonnegative(gap) for value, extent in ends for gap in (value, -value + (extent - 1))]

    def _linear(self, index: Index) -> Index:
        """`v // d` and `v % d` become unknowns `q` and `r`, with the further equation `v == d * q + r`."""
        total = Index((), index.offset)
        for atom, factor in index.terms:
            part = Index.of(atom)
            if isinstance(atom, Quotient | Remainder) and variables(part) and not accesses(part):
                part = self._divided(atom.value, atom.divisor)[isinstance(atom, Remainder)]
            total += part * factor
        return total

    def _divided(self, value: Index, divisor: int) -> tuple[Index, Index]:
        if (value, divisor) not in self._digits:
            low, high = (end // divisor for end in self._facts.bounds(value))
            quotient, remainder = self.unknown("q", high - low + 1) + low, self.unknown("r", divisor)
            self._quotients |= variables(quotient)
            self._digits[value, divisor] = quotient, remainder
            self._pending.append(self._linear(value) - quotient * divisor - remainder)
        return self._digits[value, divisor]

    def _use(self, equation: Index) -> None:
        tangled = {name for child in equation.children() for name in variables(child)} & self.extents.keys()
        free = {a: c for a, c in equation.terms if isinstance(a, str) and a in self.extents and a not in tangled}
        if not free or accesses(equation):
            self.unsolved.append(Compare("==", equation, ZERO))
            return
        # If the other unknowns span less than one step of the coarsest, they are its digits, and all are determined.
        name = max(free, key=lambda name: abs(free[name]))
        digits = Index.sum({other: c for other, c in free.items() if other != name}) * (1 if free[name] > 0 else -1)
        low, high = self._facts.bounds(digits)
        if tangled or high - low >= abs(free[name]):
            name = max(free, key=lambda name: (capacity(self.extents[name]), -abs(free[name])))
            digits, low = ZERO, 0
        step, rest = abs(free[name]), equation.without(name) * (1 if free[name] > 0 else -1)
        value, plain = digits - rest - low, Facts()
        solution = {name: plain.floordiv(value, step)}
        self._pending = [Index.of(substitute(other, solution)) for other in self._pending]
        self.solutions = {k: Index.of(substitute(v, solution)) for k, v in self.solutions.items()} | solution
        if digits.terms:
            self._pending.append(digits - low - plain.mod(value, step))
        elif step > 1:
            self.unsolved.append(Compare("==", plain.mod(value, step), ZERO))


def _equalities(condition: Expr) -> list[Index]:
    parts = (part for part, holds in conjuncts(condition) if isinstance(part, Compare) and holds and part.op == "==")
    return [p.a - p.b for p in parts if isinstance(p.a, Index) and isinstance(p.b, Index) and not accesses(p)]


def _zero_outside(amount: Expr, system: _System, stages: Stages) -> set[str]:
    """The loops that need no test of their range, because outside it one factor of a product is read as padding.

    That gives a convolution's gradient the form of a convolution.
    """
    if stages.recurrence or not is_plain_product(amount):  # a recurrence needs the tests, to read only past steps
        return set()
    reads = [factor for factor in factors(amount) if isinstance(factor, Read)]
    whole = {pair for read in reads for pair in zip(read.indices, stages.tensors[read.tensor].shape, strict=True)}
    return {name for name, extent in system.extents.items() if (Index.of(name), extent) in whole}


def _with_pads(expr: Expr, facts: Facts, stages: Stages) -> Expr:
    """Pads each read that is not proven to stay inside its tensor."""
    match expr:
        case Select(condition, then, otherwise):
            sides = (then, facts.assuming(condition)), (otherwise, facts.assuming(condition, False))
            return Select(_with_pads(condition, facts, stages), *(_with_pads(x, known, stages) for x, known in sides))
        case Binary("and" | "or" as op, a, b):
            return replace(
                expr, a=_with_pads(a, facts, stages), b=_with_pads(b, facts.assuming(a, op == "and"), stages)
            )
    expr = expr.map(lambda child: _with_pads(child, facts, stages))
    if isinstance(expr, Read) and not all(
        map(facts.is_inside, expr.indices, shape := stages.tensors[expr.tensor].shape)
    ):
        return Pad(expr.tensor, expr.indices, expr.type, shape, constant(0, expr.type))
    return expr
