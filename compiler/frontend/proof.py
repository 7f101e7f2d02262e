"""The proof that an index stays inside its axis, case by case through the conditions around it."""

from collections.abc import Iterator

from compiler.frontend.limits import Meter
from compiler.ir.expr import Binary, Compare, Const, Expr, Index, Unary
from compiler.ir.facts import Facts, Interval

Assumption = tuple[Expr, bool]

_SPLITS = 8  # alternatives followed one inside another; further ones are left out, which only weakens the proof


def escape(index: Index, extent: int, facts: Facts, assumed: tuple[Assumption, ...], meter: Meter) -> Interval | None:
    """The range that `index` may reach, if that is not provably within `0 … extent - 1`."""
    effort = meter.weigh(index).effort

    def reach(case: Facts) -> Interval | None:
        """Nothing, if the case is harmless."""
        if case.impossible:
            return None
        meter.spend(effort * _strain(case))
        low, high = case.bounds(index)
        return None if low > high or (low >= 0 and high < extent) else (low, high)

    def explore(case: Facts, pending: list[Assumption], splits: int) -> Iterator[Interval]:
        case, choices = _assume(case, pending, meter)
        if not (reached := reach(case)):
            return
        if not choices or not splits:
            yield reached
            return
        for alternative in _alternatives(*choices[-1]):
            yield from explore(case, choices[:-1] + alternative, splits - 1)

    if not reach(facts):
        return None
    ends = [end for reached in explore(facts, list(assumed), _SPLITS) for end in reached]
    return (min(ends), max(ends)) if ends else None


def _strain(facts: Facts) -> int:
    """Each bound is tried against pairs of constraints."""
    return 1 + len(facts.constraints) ** 2


def _assume(facts: Facts, assumed: list[Assumption], meter: Meter) -> tuple[Facts, list[Assumption]]:
    """The facts with everything certain added, and the assumptions that leave a choice."""
    pending = assumed[::-1]
    choices: list[Assumption] = []
    while pending and not facts.impossible:
        condition, truth = pending.pop()
        meter.spend(1)
        match condition:
            case Unary("not", inner):
                pending.append((inner, not truth))
            case Binary("and" | "or" as op, a, b) if (op == "and") == truth:
                pending += [(b, truth), (a, truth)]
            case Binary("and" | "or"):
                choices.append((condition, truth))
            case Const() | Compare(_, Index(), Index()):
                meter.spend(meter.weigh(condition).effort * _strain(facts))
                before, facts = facts, facts.assuming(condition, truth)
                if facts is before and isinstance(condition, Compare) and condition.op == ("!=" if truth else "=="):
                    choices.append((condition, truth))
    return facts, choices


def _alternatives(condition: Expr, truth: bool) -> list[list[Assumption]]:
    a, b = condition.children()
    if isinstance(condition, Compare):
        return [[(Compare("<", a, b), True)], [(Compare(">", a, b), True)]]
    return [[(a, truth)], [(a, not truth), (b, truth)]]
