"""The state before any step. Each stage is a plain loop nest with at most one reduction.

Throughout, a `path` is the conditions on loop variables under which an expression is evaluated.
"""

from dataclasses import replace

from compiler.externs.dense import with_dense_operands
from compiler.ir.expr import (
    TRUE,
    Axis,
    Binary,
    Expr,
    Index,
    Pad,
    Read,
    Reduce,
    Select,
    Unary,
    accesses,
    all_of,
    nonnegative,
    transform,
    variables,
    walk,
)
from compiler.ir.facts import Facts, implied
from compiler.ir.program import ExternCall, Program, Recurrence, Tensor
from compiler.ir.sizes import least, varies
from compiler.schedule.repeats import mark_repeated_formulas
from compiler.schedule.state import Reduction, Stage, State, Total
from compiler.simplify import reads_stay_inside


def initial_state(program: Program) -> State:
    plain = replace(program, stages=tuple(with_dense_operands(program, "d")))  # a step may have set a layout
    splitter = _ReductionSplitter(plain)
    for stage in plain.stages:
        if isinstance(stage, ExternCall):
            splitter.stages.append(stage)
        else:
            body = transform(stage.body, _without_empty_reduction)
            splitter.add(stage.tensor, stage.axes, body, stage.tensor.name, stage.recurrence)
    return mark_repeated_formulas(State(program, tuple(splitter.stages)))


class _ReductionSplitter:
    """A stage keeps its last outermost reduction. Each other one becomes a stage `NAME.r1`, `NAME.r2`…"""

    def __init__(self, program: Program) -> None:
        self.tensors = dict(program.tensors)
        self.recurrences = {stage.outputs[0].name: stage.recurrence for stage in program.stages if stage.recurrence}
        self.stages: list[Stage | ExternCall] = []

    def add(self, tensor: Tensor, axes: tuple[Axis, ...], body: Expr, owner: str, within: Recurrence | None) -> None:
        outermost = _outermost_reductions(body, ())
        if not outermost:
            self.stages.append(replace(Stage.plain(tensor.name, (tensor,), axes, (body,)), recurrence=within))
            return
        kept, path = outermost[-1]
        total = Total(len(kept.reducer.terms(kept.body, kept.axes)) - 1, kept.dtype)
        result = self._hoist(body, axes, (), owner, {(kept, path): total})
        term = self._hoist(self._guarded(kept, axes, path).body, axes + kept.axes, (), owner, {})
        terms = kept.reducer.terms(term, kept.axes)
        reduction = Reduction(kept.reducer, kept.axes, terms, needed=tuple(implied(all_of(list(path)))))
        self.stages.append(replace(Stage.plain(tensor.name, (tensor,), axes, (result,), reduction), recurrence=within))

    def _hoist(
        self,
        expr: Expr,
        scope: tuple[Axis, ...],
        path: tuple[Expr, ...],
        owner: str,
        done: dict[tuple[Reduce, tuple[Expr, ...]], Expr],
    ) -> Expr:
        if not isinstance(expr, Reduce):
            paths = iter(_child_paths(expr, path))
            return expr.map(lambda child: self._hoist(child, scope, next(paths), owner, done))
        if (expr, path) not in done:
            # The front end's proofs hold inside the loops, and so may rely on each having an iteration.
            entered = (nonnegative(Index.of(a.extent - 1)) for a in scope if varies(a.extent) and least(a.extent) < 1)
            guarded = self._guarded(expr, scope, (*entered, *path))
            within = self._recurrence_of(guarded, owner)
            used = variables(guarded) | ({within.axis} if within else set())
            axes = tuple(axis for axis in scope if axis.name in used)
            name = next(
                n for number in range(1, len(self.tensors) + 2) if (n := f"{owner}.r{number}") not in self.tensors
            )
            self.tensors[name] = Tensor(name, expr.dtype, tuple(axis.extent for axis in axes))
            # Inside an empty loop the reduction never runs, so its reads are unproven and must not run here either.
            unreachable = any(not axis.extent for axis in scope)
            self.add(self.tensors[name], axes, _empty_result(expr) if unreachable else guarded, owner, within)
            done[expr, path] = Read(name, tuple(Index.of(axis.name) for axis in axes), expr.dtype)
        return done[expr, path]

    def _recurrence_of(self, part: Expr, owner: str) -> Recurrence | None:
        """A part of a stage stays in the stage's recurrence only if it reads one of the members."""
        own, read = self.recurrences.get(owner), (self.recurrences.get(each.tensor) for each in accesses(part))
        return own if own and any(other and other.number == own.number for other in read) else None

    def _guarded(self, reduce: Reduce, scope: tuple[Axis, ...], path: tuple[Expr, ...]) -> Reduce:
        """A reduction that is moved out of a branch takes the branch's condition along, if its reads rely on it."""
        if not path or reads_stay_inside(reduce.body, Facts().over(scope + reduce.axes), self.tensors):
            return reduce
        body = Select(all_of(list(path)), reduce.body, reduce.reducer.identity(reduce.body.dtype)[0])
        return replace(reduce, body=body)


def _empty_result(reduce: Reduce) -> Expr:
    return reduce.reducer.identity(reduce.body.dtype)[-1]


def _without_empty_reduction(expr: Expr) -> Expr:
    return _empty_result(expr) if isinstance(expr, Reduce) and not all(axis.extent for axis in expr.axes) else expr


def _outermost_reductions(expr: Expr, path: tuple[Expr, ...]) -> list[tuple[Reduce, tuple[Expr, ...]]]:
    if isinstance(expr, Reduce):
        return [(expr, path)]
    children = zip(expr.children(), _child_paths(expr, path), strict=True)
    return [found for child, inner in children for found in _outermost_reductions(child, inner)]


def _child_paths(expr: Expr, path: tuple[Expr, ...]) -> list[tuple[Expr, ...]]:
    """For each child, the conditions on loop variables under which it is evaluated."""

    def under(condition: Expr, truth: bool) -> tuple[Expr, ...]:
        known = _about_indices(condition, truth)
        return path if known == TRUE else (*path, known)

    match expr:
        case Select(condition):
            return [path, under(condition, True), under(condition, False)]
        case Binary("and" | "or" as op, a):
            return [path, under(a, op == "and")]
    return [path] * len(expr.children())


def _about_indices(condition: Expr, truth: bool) -> Expr:
    """A condition that reads no data, and holds whenever `condition` has the value `truth`."""
    if not any(isinstance(node, Read | Pad | Reduce) for node in walk(condition)):
        return condition if truth else Unary("not", condition)
    match condition:
        case Unary("not", inner):
            return _about_indices(inner, not truth)
        case Binary("and" | "or" as op, a, b):
            sides = [side for part in (a, b) if (side := _about_indices(part, truth)) != TRUE]
            if (op == "and") == truth:
                return all_of(sides)
            return Binary("or", *sides) if len(sides) == 2 else TRUE
    return TRUE
