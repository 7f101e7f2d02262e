"""What the rules and the cost model need to know of a stage: its strides, its reuse and its arithmetic."""

from collections.abc import Container, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from math import prod

from compiler.ir.dtypes import DType
from compiler.ir.expr import (
    Binary,
    Cast,
    Compare,
    Expr,
    Index,
    Opaque,
    Pad,
    Quotient,
    Read,
    Remainder,
    Select,
    Unary,
    substitute,
    variables,
    walk,
)
from compiler.ir.facts import Facts
from compiler.ir.loops import Local
from compiler.ir.reducers import SUM
from compiler.lower.addresses import place
from compiler.lower.narrow_integers import with_narrow_integers
from compiler.lower.strip_mine import vector_lanes
from compiler.machine import Machine
from compiler.schedule import Stage, State
from compiler.schedule.loop_steps import summed_factors
from compiler.schedule.recurrences import loops_around, step_box
from compiler.simplify import simplify, simplify_index
from tuner.space.shares import skipped_terms, varied_results

MAX_PERIOD = 8
HALVES = (DType.f16, DType.bf16)
_UNBOUNDED = 1 << 62

# The issue slots that each operation takes for one vector. Any that is not listed takes one.
_OPERATION_COSTS = {"max": 1.5, "min": 1.5, "/": 7, "sqrt": 10, "rsqrt": 17, "exp": 12, "log": 20, "tanh": 20}
_OPERATION_COSTS |= {"erf": 20, "sigmoid": 20, "expm1": 20, "log1p": 32, "sin": 36, "cos": 36, "atan2": 32, "**": 120}
_OPERATION_COSTS |= dict.fromkeys(("//", "%"), 200)


@dataclass(frozen=True)
class Subscript:
    """One index of an access: roughly the sum of `axis * factor // divisor % modulus` over its parts."""

    size: int
    parts: tuple[tuple[str, int, int, int], ...]
    extra: int = 0  # how much further a stencil's other reads reach
    is_regular: bool = True  # it has no gather or clamp

    def span(self, extents: Mapping[str, int]) -> int:
        """How many positions it ranges over while each axis ranges over its extent."""
        reach = self.extra
        for axis, factor, divisor, modulus in self.parts:
            reach += min((extents[axis] - 1) // divisor, modulus - 1) * factor
        return min(reach + 1, self.size) or 1

    @cached_property
    def axes(self) -> tuple[str, ...]:
        return tuple(part[0] for part in self.parts)

    @property
    def plain_axis(self) -> str | None:
        """The axis, if the index is just that axis."""
        is_plain = self.is_regular and not self.extra and [part[1:] for part in self.parts] == [(1, 1, _UNBOUNDED)]
        return self.parts[0][0] if is_plain else None


@dataclass(frozen=True, eq=False)
class Access:
    """The reads of one tensor that differ only by constants, or the stage's write."""

    tensor: str
    dtype: DType
    subscripts: tuple[Subscript, ...]
    strides: dict[str, int | None]  # in elements, for each axis that it depends on; `None` where it varies
    count: float  # the loads in one evaluation
    in_term: bool  # it is read for each term of the reduction, and not just once for each result
    prepared: bool = False  # the tensor depends only on const inputs
    padded_axes: frozenset[str] = frozenset()  # the axes along which it can fall outside the tensor
    is_laid_out: bool = False
    written: bool = False
    is_carried: bool = False  # the stage's recurrence makes it, so it cannot be copied

    @property
    def elements(self) -> int:
        """The size of the whole tensor."""
        return prod(subscript.size for subscript in self.subscripts)

    def subscript_of(self, axis: str) -> int | None:
        """The position of the index that is just this axis, provided that no other index mentions the axis."""
        return self._plain_subscripts.get(axis)

    @cached_property
    def _plain_subscripts(self) -> dict[str | None, int]:
        mentions = [axis for subscript in self.subscripts for axis in subscript.axes]
        return {
            s.plain_axis: n for n, s in enumerate(self.subscripts) if s.plain_axis and mentions.count(s.plain_axis) == 1
        }


@dataclass(frozen=True, eq=False)
class Profile:
    name: str
    spatial: tuple[str, ...]
    reducing: tuple[str, ...]
    extents: dict[str, int]
    accesses: tuple[Access, ...]
    lanes: int
    term_operations: float  # issue slots for one vector of terms
    result_operations: float  # and for one vector of results
    periods: dict[str, int]  # unrolling an axis by its period folds selections, `//` and `%` away
    tested_axes: frozenset[str]  # those that appear in conditions or as values
    factors: tuple[str, ...]  # the two tensors, if the stage sums narrow products of their elements
    prepared: bool  # it runs in `prepare`
    is_output: bool
    guarded_axes: frozenset[str] = frozenset()  # along which conditions on the term rule out many terms
    share: float = 1  # of the terms, that count or that some result needs
    result_share: float = 1  # of the results, that are not a constant
    is_sparse: bool = False  # it is a scatter or a sum over segments
    key_operations: float = 0  # that it then takes to tell where a term goes
    # In a recurrence, `extents` are those of one step of one batch.
    step_axis: str | None = None
    steps: int = 1
    batches: int = 1
    # Of `term_operations`, those in each factor of a product, with the axes that the factor depends on.
    factor_operations: tuple[tuple[frozenset[str], float], ...] = ()

    @property
    def terms(self) -> float:
        return prod(self.extents.values()) * self.share

    def runs_on_a_core(self, threads: int) -> int:
        return self.steps * -(-self.batches // threads)

    @property
    def output(self) -> Access:
        return self.accesses[-1]

    @cached_property
    def operands(self) -> list[Access]:
        """The reads in the innermost loop."""
        return [a for a in self.accesses if not a.written and (a.in_term or not self.reducing)]

    @cached_property
    def sums_narrow_integers(self) -> bool:
        return bool(self.factors) and self.operands[0].dtype.is_integer

    def reads_of(self, tensor: str) -> float:
        """How many loads of the tensor the whole stage makes."""
        elements, terms = (prod(self.extents[axis] for axis in axes) for axes in (self.spatial, self.reducing))
        counted = terms * self.share if self.is_sparse else terms
        each = sum(a.count * (counted if a.in_term else 1) for a in self.accesses[:-1] if a.tensor == tensor)
        return round(each * elements * self.steps * self.batches)


def profile_stage(state: State, stage: Stage, prepared: Container[str], machine: Machine) -> Profile:
    """A machine with whole registers may use fewer lanes, and does where a layout's blocks are too short for more."""
    stage = with_narrow_integers(stage)
    lanes = vector_lanes(stage, machine) if machine.isa.widest_lane_bytes else machine.lanes(DType.f32)
    profile = _profile(state, stage, prepared, lanes)
    fewest = machine.lanes(DType.i32)
    if machine.isa.whole_registers and profile.lanes > fewest and not _is_contiguous(profile):
        narrower = _profile(state, stage, prepared, fewest)
        return narrower if _is_contiguous(narrower) else profile
    return profile


def _is_contiguous(profile: Profile) -> bool:
    return all(access.strides.get(axis, 1) for access in profile.accesses for axis in profile.spatial[-1:])


def _profile(state: State, stage: Stage, prepared: Container[str], lanes: int) -> Profile:
    facts = stage.domain
    extents = {axis.name: axis.extent for axis in stage.all_axes}
    terms, results = _Census(extents), _Census(extents)
    guarded_axes, share = skipped_terms(stage)
    terms.tested |= guarded_axes
    counted = (stage.guarded_term.value,) if guarded_axes and stage.guarded_term else stage.terms
    step_axis = stage.recurrence.axis if stage.recurrence else None
    carried = {tensor.name for member in state.companions(stage) for tensor in member.outputs}
    for census, exprs in ((terms, counted), (results, stage.results)):
        for expr in exprs:
            census.visit(expr if facts.impossible else _normalised(expr, facts), 1.0)
    keys = _Census(extents)
    for guard in stage.sparsity.term.guards if stage.sparsity else ():
        keys.visit(guard.condition, 1.0)
    terms.operations += _merge_operations(stage, counted)

    def describe(reads: dict[Read | Pad, float], in_term: bool) -> Access:
        first = next(iter(reads))
        tensor = state.tensors[first.tensor]
        offsets = [[read.indices[n].offset for read in reads] for n in range(len(first.indices))]
        subscripts = [
            _subscript(i.without(step_axis or ""), size, max(o) - min(o))
            for i, size, o in zip(first.indices, tensor.shape, offsets, strict=True)
        ]
        overhanging = [
            index
            for read in reads
            for index, size in zip(read.indices, tensor.shape, strict=True)
            if isinstance(read, Pad) and (facts.bounds(index)[0] < 0 or facts.bounds(index)[1] >= size)
            if step_axis not in variables(index)  # only the first steps meet that border
        ]
        element = place(tensor).element(first.indices)
        address = element.offset + (element.block or Index()) * (1 << 20)
        strides = {axis: _stride(address, axis, lanes, facts) for axis in extents if axis in variables(address)}
        padded = frozenset(axis for index in overhanging for axis in variables(index))
        return Access(
            tensor.name,
            tensor.dtype,
            tuple(subscripts),
            strides,
            sum(reads.values()),
            in_term,
            tensor.name in prepared,
            padded,
            bool(tensor.layout),
            is_carried=tensor.name in carried,
        )

    accesses = [describe(reads, census is terms) for census in (terms, results) for reads in census.reads.values()]
    written = Read(stage.name, tuple(Index.of(axis.name) for axis in stage.axes), stage.outputs[0].dtype)
    profile = Profile(
        stage.name,
        tuple(axis.name for axis in stage.axes),
        tuple(axis.name for axis in stage.all_axes[len(stage.axes) :]),
        extents,
        (*accesses, replace(describe({written: 1}, False), written=True)),
        lanes,
        terms.operations,
        results.operations,
        terms.periods | results.periods,
        frozenset(terms.tested | results.tested),
        _factors(stage),
        stage.name in prepared,
        stage.name in state.program.outputs,
        guarded_axes,
        share,
        varied_results(stage),
        stage.sparsity is not None,
        keys.operations,
        factor_operations=tuple(_factor_operations(counted, extents, facts)),
    )
    if stage.batch_loop is None:
        return profile
    (batches, steps, *_), shape = (*(axis.extent for axis in loops_around(stage)), 1), step_box(stage)[1]
    box = extents | dict(zip(profile.spatial, shape if steps else [0] * len(shape), strict=True))
    return replace(profile, extents=box, step_axis=step_axis, steps=steps, batches=batches)


def _factor_operations(
    counted: tuple[Expr, ...], extents: dict[str, int], facts: Facts
) -> Iterator[tuple[frozenset[str], float]]:
    match counted:
        case (Binary("*", a, b),) if not facts.impossible and a.dtype.is_float and variables(a) != variables(b):
            for factor in (a, b):
                (census := _Census(extents)).visit(_normalised(factor, facts), 1.0)
                yield from [(frozenset(variables(factor)), census.operations)] if census.operations else ()


def _merge_operations(stage: Stage, counted: tuple[Expr, ...]) -> float:
    """The issue slots that merging one term into its total takes. An add is free, if it fuses with a multiplication."""
    if not stage.reduction:
        return 0
    if stage.reduction.reducer == SUM and isinstance(counted[0], Binary) and counted[0].op == "*":
        return 0
    totals, terms = (tuple(Local(f"{name}{n}", t.dtype) for n, t in enumerate(stage.terms)) for name in "ab")
    nodes = {node for value in stage.reduction.reducer.merge(totals, terms) for node in walk(value) if node.children()}
    return sum(_OPERATION_COSTS.get(node.op, 1) if isinstance(node, Unary | Binary) else 1 for node in nodes)


class _Census:
    """Counts an expression's operations and reads, as they will be once its periods are unrolled."""

    def __init__(self, extents: dict[str, int]) -> None:
        self.extents = extents
        self.operations = 0.0
        self.reads: dict[object, dict[Read | Pad, float]] = {}
        self.periods: dict[str, int] = {}
        self.tested: set[str] = set()
        self._seen: set[Expr] = set()  # the C compiler works out only once what a formula repeats

    def visit(self, expr: Expr, weight: float) -> None:
        if weight == 1 and isinstance(expr, Unary | Binary):
            if expr in self._seen:
                return
            self._seen.add(expr)
        match expr:
            case Read(tensor, indices) | Pad(tensor, indices):
                alike = self.reads.setdefault((tensor, *(index.terms for index in indices)), {})
                alike[expr] = min(alike.get(expr, 0) + weight, 1)
                for atom in (atom for index in indices for atom, _ in index.terms):
                    if isinstance(atom, Opaque):
                        self.visit(atom.value, weight)
                    elif not isinstance(atom, str):
                        self._note_period(atom.value, atom.divisor)
                return
            case Select(Compare("==", Index(((atom, _),)), Index(())), then, otherwise) if (
                period := self._selector_period(atom)
            ):
                self.visit(then, weight / period)
                self.visit(otherwise, weight if isinstance(otherwise, Select) else weight / period)
                return
            case Index():
                self.tested |= variables(expr)
            case Binary("+" | "-", a, b) if any(isinstance(side, Binary) and side.op == "*" for side in (a, b)):
                pass  # it fuses with the multiplication
            case Cast(Read() | Pad() as read, DType.f32) if read.dtype.is_float:
                pass  # it is priced with the load
            case Unary(op) | Binary(op):
                self.operations += weight * _OPERATION_COSTS.get(op, 1)
            case Cast() | Compare() | Select():
                self.operations += weight
        for child in expr.children():
            self.visit(child, weight)

    def _selector_period(self, atom: object) -> int | None:
        if isinstance(atom, str):
            return self._note_period(Index.of(atom), self.extents[atom])
        return self._note_period(atom.value, atom.divisor) if isinstance(atom, Remainder) else None

    def _note_period(self, index: Index, period: int) -> int | None:
        if period > MAX_PERIOD:
            return None
        self.periods |= {axis: max(period, self.periods.get(axis, 1)) for axis in variables(index)}
        return period


def _normalised(expr: Expr, facts: Facts) -> Expr:
    """Simplifies it but keeps axes of extent 1, so that an access is described alike at every size."""
    return simplify(expr, Facts({axis: (low, max(high, 1)) for axis, (low, high) in facts.ranges.items()}))


def _subscript(index: Index, size: int, extra: int) -> Subscript:
    parts: list[tuple[str, int, int, int]] = []
    for atom, factor in index.terms:
        if isinstance(atom, str):
            parts.append((atom, abs(factor), 1, _UNBOUNDED))
        elif isinstance(atom, Opaque):
            parts += [(axis, 1, 1, _UNBOUNDED) for axis in sorted(variables(atom.value))]
        else:
            for axis, inner, divisor, modulus in _subscript(atom.value, size, 0).parts:
                if isinstance(atom, Quotient):
                    parts.append((axis, abs(factor), max(divisor * atom.divisor // inner, 2), modulus))
                else:
                    parts.append((axis, abs(factor), divisor, min(modulus, atom.divisor)))
    return Subscript(size, tuple(parts), extra, not any(isinstance(atom, Opaque) for atom, _ in index.terms))


def _stride(address: Index, axis: str, lanes: int, facts: Facts) -> int | None:
    """The stride within one aligned vector. A blocked layout or a reshape may still be contiguous there."""
    if not address.children():
        return address.coefficient(axis)
    within = facts.within("lane'", 0, lanes - 1).within(axis, 0, 1 << 30)
    local = simplify_index(Index.of(substitute(address, {axis: Index.of(axis) * lanes + Index.of("lane'")})), within)
    return None if any("lane'" in variables(child) for child in local.children()) else local.coefficient("lane'")


def _factors(stage: Stage) -> tuple[str, ...]:
    match summed_factors(stage):
        case (Read() | Pad() as a, Read() | Pad() as b) if a.dtype is a.type and b.dtype is b.type:
            return (a.tensor, b.tensor) if a.tensor != b.tensor else ()
    return ()
