"""Proves that an index stays inside its axis. An enclosing `or` or `!=` is split into cases, each proven apart."""

from collections.abc import Iterator

from compiler.frontend.limits import Meter
from compiler.ir.expr import Binary, Compare, Const, Expr, Index
from compiler.ir.facts import Condition, Facts, Interval, conjuncts
from compiler.ir.sizes import capacity, extent_of, varies

_SPLITS = 8  # how deep case splits may nest; ignoring further conditions can only cause a refusal


def range_if_unsafe(
    index: Index, extent: int, facts: Facts, assumed: tuple[Condition, ...], meter: Meter
) -> Interval | None:
    """`None` if `index` is provably within `0 … extent - 1`, and otherwise the range that it may reach."""
    effort = meter.complexity(index).effort

    def reach(case: Facts) -> Interval | None:
        if case.impossible:
            return None
        meter.spend(effort * _cost_of_a_bound(case))
        low, high = case.bounds(index)
        if low > high or case.is_inside(index, extent):
            return None
        return low, high

    def explore(case: Facts, pending: list[Condition], splits: int) -> Iterator[Interval]:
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
    if not ends:
        return None
    last = extent_of(facts.greatest(index))
    return min(ends), last if varies(last) and capacity(last) == max(ends) else max(ends)


def _cost_of_a_bound(facts: Facts) -> int:
    """Finding a bound tries each pair of constraints."""
    return 1 + len(facts.constraints) ** 2


def _assume(facts: Facts, assumed: list[Condition], meter: Meter) -> tuple[Facts, list[Condition]]:
    """Add to `facts` each assumption that needs no case split, and also return those that do need one."""
    choices: list[Condition] = []
    for condition, truth in (part for whole in assumed for part in conjuncts(*whole)):
        if facts.impossible:
            break
        meter.spend(1)
        match condition:
            case Binary("and" | "or"):
                choices.append((condition, truth))
            case Const() | Compare(_, Index(), Index()):
                meter.spend(meter.complexity(condition).effort * _cost_of_a_bound(facts))
                before, facts = facts, facts.assuming(condition, truth)
                if facts is before and isinstance(condition, Compare) and condition.op == ("!=" if truth else "=="):
                    choices.append((condition, truth))
    return facts, choices


def _alternatives(condition: Expr, truth: bool) -> list[list[Condition]]:
    a, b = condition.children()
    if isinstance(condition, Compare):
        return [[(Compare("<", a, b), True)], [(Compare(">", a, b), True)]]
    return [[(a, truth)], [(a, not truth), (b, truth)]]
