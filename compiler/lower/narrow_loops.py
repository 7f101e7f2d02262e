"""Give each narrowed loop the bounds outside which no term of its reduction counts.

    for k in range(NNZ): total += X[k] if ptr[r] <= k < ptr[r + 1] else 0
becomes
    for k in range(max(ptr[r], 0), min(ptr[r + 1], NNZ)): total += X[k]

A condition that also depends on loops further in stays in the term, and the bounds leave room for all of those.
"""

from dataclasses import replace
from functools import reduce

from compiler.ir.expr import Binary, Expr, Index, accesses, all_of, nonnegative, variables
from compiler.ir.facts import Facts
from compiler.ir.loops import Body, For, If, LoopKind
from compiler.lower.addresses import Addresses
from compiler.schedule.bounds import Nest, variable
from compiler.schedule.state import Loop, Stage, State
from compiler.simplify import reads_stay_inside


class Narrowing:
    """`terms` are the stage's, without the conditions that the bounds enforce."""

    def __init__(self, state: State, stage: Stage, nest: Nest, addresses: Addresses) -> None:
        self.terms = stage.terms
        self._gaps: dict[str, list[Index]] = {}  # by loop: each is at least 0 in every iteration that is kept
        self._stage, self._addresses = stage, addresses
        loops = list(enumerate(stage.loops))[stage.accumulator_depth :]
        narrowed = [(at, loop) for at, loop in loops if loop.narrowed and loop.kind is LoopKind.serial]
        if not narrowed or not (term := stage.guarded_term):
            return
        known = {gap: Index.of(nest.bind(gap)) for gap in term.gaps if _can_be_read_early(gap, stage, state)}
        enforced = set()
        for position, loop in narrowed:
            own, *inner = (variable(stage, other.name) for other in stage.loops[position:])
            relaxed = {gap: _relaxed(bound, own, {own, *inner}, nest.ranges) for gap, bound in known.items()}
            relaxed = {gap: bound for gap, bound in relaxed.items() if bound.coefficient(own)}
            self._gaps[loop.name] = list(relaxed.values())
            enforced |= {gap for gap, bound in relaxed.items() if bound == known[gap]}
        self.terms = (term.under([g for g in term.guards if not g.gaps or not enforced.issuperset(g.gaps)]),)

    @property
    def follows_data(self) -> bool:
        return any(accesses(gap) for gaps in self._gaps.values() for gap in gaps)

    def is_narrowed(self, loop: Loop) -> bool:
        return bool(self._gaps.get(loop.name))

    def only_iteration(self, loop: Loop) -> Index | None:
        """The one value that an equality leaves the loop, if it has one."""
        name, gaps = variable(self._stage, loop.name), self._gaps.get(loop.name, [])
        return next((-gap.without(name) for gap in gaps if gap.coefficient(name) == 1 and -gap in gaps), None)

    def narrowed(self, loop: Loop, built: For) -> For:
        starts, stops, name = [built.start], [built.stop], built.variable
        for gap in map(self._resolved, self._gaps.get(loop.name, [])):
            stride, rest = gap.coefficient(name), gap.without(name)
            if stride > 0:
                starts.append(-Facts().floordiv(rest, stride))
            else:
                stops.append(Facts().floordiv(rest, -stride) + 1)
        return replace(built, start=_extreme("max", starts), stop=_extreme("min", stops))

    def single(self, loop: Loop, built: For, value: Index) -> Body:
        """A test and one iteration, which cost less than bounds."""
        value, name = self._resolved(value), built.variable
        gaps = (gap.without(name) + value * gap.coefficient(name) for gap in map(self._resolved, self._gaps[loop.name]))
        inside = all_of([nonnegative(gap) for gap in (value, built.stop - 1 - value, *gaps)])
        return (If(inside, (replace(built, start=value, stop=value + 1, partitioned=False),)),)

    def _resolved(self, index: Index) -> Index:
        return Index.of(self._addresses.resolve(index))


def _can_be_read_early(gap: Index, stage: Stage, state: State) -> bool:
    """Whether its data exists before the stage starts, and lies inside its tensor whatever the other conditions."""
    assert stage.reduction
    makers = (maker for maker in state.scheduled.values() if maker.attached)
    attached = {tensor.name for maker in makers for tensor in maker.outputs}
    facts = reduce(Facts.given, stage.reduction.where, stage.domain)
    return attached.isdisjoint(read.tensor for read in accesses(gap)) and reads_stay_inside(gap, facts, state.tensors)


def _relaxed(gap: Index, loop: str, unknown: set[str], facts: Facts) -> Index:
    """The most that the gap can be, in terms of this loop and those around it."""
    total = Index((), gap.offset)
    for atom, factor in gap.terms:
        term = Index.of(atom) * factor
        total += term if atom == loop or unknown.isdisjoint(variables(term)) else facts.bounds(term)[1]
    return total


def _extreme(op: str, values: list[Index]) -> Index:
    result: Expr = values[0]
    for value in values[1:]:
        result = Index.of(Binary(op, result, value))
    return Index.of(result)
