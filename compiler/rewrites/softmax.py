"""Finds a softmax by its structure: a maximum, and sums whose terms have the factor `exp(x - maximum)`.

Attention, a log-sum-exp and a cross-entropy all have it, however their stages are cut. `masks.py` and `online.py`
compute it in other ways.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import reduce

from compiler.ir.expr import (
    Axis,
    Binary,
    Const,
    Expr,
    Index,
    Read,
    Reduce,
    Select,
    Unary,
    accesses,
    all_of,
    constant,
    substitute,
    transform,
    variables,
    walk,
)
from compiler.ir.facts import Facts
from compiler.ir.guards import guarded_term
from compiler.ir.ordering import live_stages, reachable, sources_of
from compiler.ir.program import Compute, Program, Tensor, fresh
from compiler.ir.reducers import MAX, SUM
from compiler.rewrites.sums import outermost_reductions
from compiler.simplify import reads_stay_inside

Factor = tuple[str, Expr]  # `*` or `/`, and the operand
_MOST_NODES = 500  # in a term, once the stages that it reads are written out


@dataclass(frozen=True)
class WeightedSum:
    """`sum[j](exp((x - maximum) * scale) * inside) * outside`, somewhere in `stage`."""

    stage: Compute
    node: Reduce
    names: dict[str, Index]  # what the stage calls each of the maximum's axes, and the one that it runs over
    scale: tuple[Factor, ...]
    inside: tuple[Factor, ...]
    outside: tuple[Factor, ...]


def times(value: Expr, factors: Sequence[Factor]) -> Expr:
    return reduce(lambda product, factor: Binary(factor[0], product, factor[1]), factors, value)


def where(conditions: Sequence[Expr], value: Expr, otherwise: float) -> Expr:
    return Select(all_of([*conditions]), value, constant(otherwise, value.dtype)) if conditions else value


class Softmax:
    """`top` is `max[along](score)`. A score is `-inf` wherever one of the `masks` fails."""

    def __init__(self, program: Program, top: Compute, maximum: Reduce) -> None:
        self.program, self.top, self.score, [self.along] = program, top, maximum.body, maximum.axes
        self.made: list[Compute] = []
        self._stages = {stage.tensor.name: stage for stage in program.stages if isinstance(stage, Compute)}
        self._later = _downstream(program, top.tensor.name)
        self._inlined: set[str] = set()
        readers = (stage for name, stage in self._stages.items() if name in self._later and not stage.recurrence)
        reductions = ((stage, node) for stage in readers for node in outermost_reductions(stage.body))
        self.sums = [found for stage, node in reductions if (found := self._weighted(stage, node))]
        facts = Facts().over((*top.axes, self.along))
        guarded = guarded_term(MAX, self.whole_score, facts)
        conditions = [guard.condition for guard in guarded.guards if guard.gaps] if guarded else []
        self.masks = [each for each in conditions if reads_stay_inside(each, facts, program.tensors)]

    @staticmethod
    def at(program: Program, name: str) -> "Softmax | None":
        for stage in program.stages:
            match stage:
                case Compute(tensor, _, Reduce(reducer, (along,)) as maximum, None) if tensor.name == name:
                    if reducer == MAX and tensor.dtype.is_float and tensor.size and along.extent:
                        return found if (found := Softmax(program, stage, maximum)).sums else None
        return None

    @property
    def whole_score(self) -> Expr:
        """The score, with each stage written out that has an element for every score."""
        wanted = {axis.name for axis in (*self.top.axes, self.along) if axis.extent != 1}
        return self._written_out(self.score, lambda read, _: wanted <= variables(read), wanted | self.loop_names)

    @property
    def loop_names(self) -> set[str]:
        stages = (self.top, *(each.stage for each in self.sums))
        return {name for s in stages for name in (*variables(s.body), *(a.name for a in s.axes))} | {self.along.name}

    def name(self, suffix: str) -> str:
        return fresh(f"{self.top.tensor.name}_{suffix}", {*self.program.tensors, *(s.tensor.name for s in self.made)})

    def define(self, name: str, axes: Sequence[Axis], body: Expr) -> Read:
        self.made.append(Compute(Tensor(name, body.dtype, tuple(axis.extent for axis in axes)), tuple(axes), body))
        return Read(name, tuple(Index.of(axis.name) for axis in axes), body.dtype)

    def rewritten(self, stages: Sequence[Compute], totals: Sequence[Expr]) -> Program | None:
        """With `stages` in place of the maximum, and a total for each sum. None if the old weights are still needed."""
        bodies: dict[str, Expr] = {}
        for each, total in zip(self.sums, totals, strict=True):
            top = substitute(self._own_element, each.names)
            # A row that is masked whole has `exp(-inf + inf)` for its weights, which is NaN. So is `top - top`.
            value = times(Binary("+", total, Binary("-", top, top)), each.outside)
            body = bodies.get(each.stage.tensor.name, each.stage.body)
            bodies[each.stage.tensor.name] = _replaced(body, each.node, value)
        before = [stage for stage in self.program.stages if stage.outputs[0].name not in self._later]
        after = [
            replace(stage, body=bodies.get(stage.tensor.name, stage.body)) if isinstance(stage, Compute) else stage
            for stage in self.program.stages
            if stage.outputs[0].name in self._later and stage is not self.top
        ]
        live = live_stages([*before, *stages, *after], self.program.outputs)
        old = (s for s in live if s.outputs[0].name in self._inlined & self._later)
        return None if any(old) else replace(self.program, stages=live)

    @property
    def _own_element(self) -> Read:
        return Read(self.top.tensor.name, tuple(Index.of(axis.name) for axis in self.top.axes), self.top.tensor.dtype)

    def _weighted(self, stage: Compute, node: Reduce) -> WeightedSum | None:
        if node.reducer != SUM or [axis.extent for axis in node.axes] != [self.along.extent]:
            return None
        [along], facts = node.axes, Facts().over(stage.axes + node.axes)

        def is_weight(read: Read, source: Compute) -> bool:
            is_plain = not any(isinstance(part, Reduce) for part in walk(source.body))
            return read.tensor in self._later and along.name in variables(read) and is_plain

        term = self._written_out(node.body, is_weight, set())
        factors = list(_factors(term, "*"))
        varying = [factor for factor in factors if along.name in variables(factor[1])]
        weights = [factor for factor in varying if any(read.tensor in self._later for read in accesses(factor[1]))]
        match weights:
            case [("*", Unary("exp", exponent)) as weight] if reads_stay_inside(term, facts, self.program.tensors):
                difference, *scale = _factors(exponent, "*")
            case _:
                return None
        is_rising = all(isinstance(factor, Const) and factor.value > 0 for _, factor in scale)
        match difference:
            case (_, Binary("-", score, Read(self.top.tensor.name, indices))) if is_rising:
                names = {axis.name: index for axis, index in zip(self.top.axes, indices, strict=True)}
                names[self.along.name] = Index.of(along.name)
            case _:
                return None
        own = {Index.of(axis.name): axis.extent for axis in stage.axes}
        is_row = len(set(indices)) == len(indices) and [own.get(i) for i in indices] == [*self.top.tensor.shape]
        if not is_row or score != substitute(self.score, names):
            return None
        inside, outside = [f for f in varying if f is not weight], [f for f in factors if f not in varying]
        return WeightedSum(stage, node, names, tuple(scale), tuple(inside), tuple(outside))

    def _written_out(self, expr: Expr, is_wanted: Callable[[Read, Compute], bool], taken: set[str]) -> Expr:
        def expand(node: Expr) -> Expr:
            source = self._stages.get(node.tensor) if isinstance(node, Read) else None
            if not isinstance(node, Read) or not source or source.recurrence or not is_wanted(node, source):
                return node
            self._inlined.add(node.tensor)
            values = {axis.name: index for axis, index in zip(source.axes, node.indices, strict=True)}
            value = transform(substitute(_with_own_loops(source.body, taken), values), expand)
            return value if sum(1 for _ in walk(value)) <= _MOST_NODES else node

        return transform(expr, expand)


def _with_own_loops(expr: Expr, taken: set[str]) -> Expr:
    """Renames the loops of its reductions, so that they hide none of those around its new place."""

    def rename(node: Expr) -> Expr:
        if not isinstance(node, Reduce):
            return node
        axes = tuple(Axis(fresh(axis.name, taken | variables(expr)), axis.extent) for axis in node.axes)
        taken.update(axis.name for axis in axes)
        values = {old.name: Index.of(new.name) for old, new in zip(node.axes, axes, strict=True)}
        return Reduce(node.reducer, axes, substitute(node.body, values))

    return transform(expr, rename)


def _factors(expr: Expr, op: str) -> Iterator[Factor]:
    match expr:
        case Binary("*", Const() as scale, rest) if op == "*":
            yield from (*_factors(rest, op), (op, scale))
        case Binary("*" | "/" as inner, a, b) if op == "*":
            yield from (*_factors(a, op), *_factors(b, inner))
        case _:
            yield op, expr


def _replaced(expr: Expr, old: Reduce, new: Expr) -> Expr:
    return new if expr == old else expr if isinstance(expr, Reduce) else expr.map(lambda e: _replaced(e, old, new))


def _downstream(program: Program, name: str) -> set[str]:
    readers: dict[str, list[str]] = {}
    for made, sources in sources_of(program.stages).items():
        for source in sources:
            readers.setdefault(source, []).append(made)
    return reachable([name], readers)
