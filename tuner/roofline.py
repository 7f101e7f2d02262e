"""What a kernel cannot avoid doing, and the least time that a device needs for that."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from math import prod

from compiler.errors import ScheduleError
from compiler.ir.dtypes import DType
from compiler.ir.expr import Binary, Compare, Expr, Index, Pad, Read, Unary, accesses, variables
from compiler.ir.instructions import narrow_factors
from compiler.ir.program import Program
from compiler.lower.packing import prepared_tensors
from compiler.machine import Machine
from compiler.narrowing import narrowed
from compiler.ranges import Sizes
from compiler.rewrites import REWRITES
from compiler.schedule import Stage, apply_schedule
from compiler.schedule.cases import cases_of
from compiler.schedule.state import Total
from tuner.records import Device, Step
from tuner.space.shares import skipped_terms

LEVELS = "L1", "L2", "L3", "memory"

_OVERFLOWING = 4  # data of this many times a cache's size gains nothing from it
_MATRIX_GAIN = 32  # of tensor cores over `f32` arithmetic on bytes, by the makers' figures; less on wider types


@dataclass(frozen=True)
class Arithmetic:
    """The operations of one call. `effort` counts each as its share of an `f32` one, which is less for narrow types."""

    flops: float = 0.0
    effort: float = 0.0

    def __add__(self, other: "Arithmetic") -> "Arithmetic":
        return Arithmetic(self.flops + other.flops, self.effort + other.effort)

    def __mul__(self, count: float) -> "Arithmetic":
        return Arithmetic(self.flops * count, self.effort * count)


def as_computed(program: Program, schedule: list[Step], sizes: Sizes) -> Program:
    """The program at these sizes, after the rewrites of the case that serves them."""
    cases = cases_of(program, schedule)
    case = next(c for c in cases if all(low <= sizes[name] <= high for name, (low, high) in c.box.items()))
    program = narrowed(program, {name: (value, value) for name, value in sizes.items()})
    for step in (step for step in case.steps if step["op"] == "rewrite"):
        with suppress(ScheduleError):  # at one size it may have nothing to do
            program = REWRITES[step["rule"]].apply(program, step["stage"])
    return program


def arithmetic_of(program: Program, machine: Machine) -> Arithmetic:
    """Work on weights alone, terms that conditions rule out, and repeats of one value do not count."""
    state = apply_schedule(program, [])
    prepared = prepared_tensors(state)
    stages = (stage for stage in state.stages if isinstance(stage, Stage) and stage.name not in prepared)
    return sum((each for stage in stages for each in _operations(stage, prepared, machine)), Arithmetic())


def _operations(stage: Stage, prepared: set[str], machine: Machine) -> Iterator[Arithmetic]:
    extents, share = {axis.name: axis.extent for axis in stage.all_axes}, skipped_terms(stage)[1]
    product = stage.terms[0] if stage.terms and narrow_factors(stage.terms[0]) else None
    if stage.reduction:
        yield Arithmetic(1, _effort(stage.terms[0], machine)) * (prod(extents.values()) * share)
    for roots, scale in (stage.terms, share), (stage.results, 1.0):
        for node in {node for root in roots for node in _arithmetic_in(root)}:
            has_total = any(isinstance(part, Total) for part in _parts(node))
            axes = variables(node) | ({axis.name for axis in stage.axes} if has_total else set())
            if has_total or not {read.tensor for read in accesses(node)} <= prepared:
                effort = _effort(node, machine) if node == product or not narrow_factors(node) else 1.0
                yield Arithmetic(1, effort) * (prod(extents.get(axis, 1) for axis in axes) * scale)


def _parts(expr: Expr) -> Iterator[Expr]:
    """Without the arithmetic of indices."""
    if not isinstance(expr, Index):
        yield expr
        for child in {id(child): child for child in expr.children()}.values():  # `x * x` is visited once
            yield from _parts(child)


def _arithmetic_in(expr: Expr) -> Iterator[Expr]:
    return (part for part in _parts(expr) if isinstance(part, Unary | Binary | Compare))


def _effort(node: Expr, machine: Machine) -> float:
    """By the best instruction that the machine has for its types."""
    if factors := narrow_factors(node):
        width, dtype = max(factor.dtype.bytes for factor in factors), factors[0].dtype

        def fits(own: DType) -> bool:
            return own is dtype if dtype.is_float else not own.is_float and own.bytes >= width

        gains = [row.terms / row.cost for row in machine.dots if fits(row.a)]
        gains += [_MATRIX_GAIN / width for row in machine.matrix_instructions if fits(row.a)]
        return 1 / max([1, *gains])
    dtype = node.a.dtype if isinstance(node, Compare) else node.dtype
    if machine.has_grid or dtype.is_float:
        return 2.0 if dtype is DType.f64 else 1.0
    # Integers are promoted, but the compiler narrows them again where it can.
    widths = (part.dtype.bytes for part in _parts(node) if isinstance(part, Read | Pad | Total))
    return min(max(widths, default=4) / 4, 1)


def bandwidth_for(size: float, device: Device, threads: int) -> tuple[float, str]:
    """The bytes a second at which so much data can be touched again and again, and the level that holds it."""
    machine, cores = device.machine, min(threads, device.cores)
    private = machine.l2_bytes * cores
    capacities: Sequence[float] = machine.l1_bytes * cores, private, private + machine.l3_bytes
    seconds, held, level = 0.0, 0.0, LEVELS[-1]
    for name, capacity, speed in zip(LEVELS, capacities, device.cache_speeds, strict=False):
        if size < _OVERFLOWING * capacity and held < size:
            seconds, held = seconds + (min(size, capacity) - held) / (speed * cores), min(size, capacity)
            level = name if held == size else level
    seconds += (size - held) / device.bandwidth
    return (size / seconds if seconds else device.bandwidth), level
