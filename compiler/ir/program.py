"""A program: what is computed, with nothing said about how."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import groupby
from math import prod
from typing import Any, ClassVar

from compiler.ir.dtypes import DType
from compiler.ir.expr import Atom, Axis, Expr, Index, Remainder, Size
from compiler.ir.facts import Facts
from compiler.ir.sizes import extent_of


@dataclass(frozen=True)
class Layout:
    """A one-to-one map from a tensor's indices, called `axes`, to non-negative coordinates in memory.

    `block` is row-major within one allocation. With a `table`, the tensor is passed as a row-major table of pointers
    to such blocks.
    """

    axes: tuple[str, ...]
    block: tuple[Index, ...]
    table: tuple[Index, ...] = ()

    def extents(self, shape: tuple[int, ...]) -> tuple[tuple[int, ...], tuple[int, ...]]:
        """The shapes of the table and of a block. `x % n` always spans `n`, so short axes are padded to a block."""
        facts = Facts().over(map(Axis, self.axes, shape))

        def extent(index: Index) -> int:
            padded: dict[Atom, Axis] = {
                atom: Axis(atom.key, atom.divisor) for atom, _ in index.terms if isinstance(atom, Remainder)
            }
            whole = Index.sum({padded[a].name if a in padded else a: c for a, c in index.terms}, index.offset)
            return 0 if facts.impossible else extent_of(facts.over(padded.values()).greatest(whole) + 1)

        return tuple(map(extent, self.table)), tuple(map(extent, self.block))


@dataclass(frozen=True)
class Tensor:
    name: str
    dtype: DType
    shape: tuple[int, ...]
    const: bool = False  # an input that stays the same from call to call
    layout: Layout | None = None  # row-major if none

    @property
    def size(self) -> int:
        return prod(self.shape)


@dataclass(frozen=True)
class Recurrence:
    """Stages with one `number` take turns to compute a step each. `axis` is the stage's own name for the steps."""

    number: int
    axis: str
    is_reversed: bool = False

    def lag(self, step: Index) -> Index:
        """How many steps before the present one this one is."""
        return (Index.of(self.axis) - step) * (-1 if self.is_reversed else 1)


@dataclass(frozen=True)
class Compute:
    """`tensor[axes] = body`."""

    tensor: Tensor
    axes: tuple[Axis, ...]
    body: Expr
    recurrence: Recurrence | None = None

    @property
    def outputs(self) -> tuple[Tensor, ...]:
        return (self.tensor,)

    @property
    def step_position(self) -> int:
        """Which of its axes counts the steps of its recurrence."""
        assert self.recurrence
        return [axis.name for axis in self.axes].index(self.recurrence.axis)


@dataclass(frozen=True)
class ExternCall:
    """An opaque stage.

    `source` is C, specialised for this call, that defines `static void SYMBOL(inputs…, outputs…, void *scratch)` over
    pointers to dense row-major elements. `reference` takes the input arrays and returns a tuple of output arrays.
    """

    function: str
    inputs: tuple[str, ...]
    outputs: tuple[Tensor, ...]
    symbol: str
    source: str
    scratch_bytes: int
    reference: Callable[..., tuple[Any, ...]] = field(compare=False, repr=False)
    recurrence: ClassVar[None] = None


@dataclass(frozen=True)
class Program:
    """Stages come after those that they read, except in a recurrence. Outputs are distinct tensors made by stages."""

    name: str
    inputs: tuple[Tensor, ...]
    stages: tuple[Compute | ExternCall, ...]
    outputs: tuple[str, ...]
    sizes: tuple[Size, ...] = ()  # the parameters that vary, in the order in which a call gives them

    @cached_property
    def tensors(self) -> dict[str, Tensor]:
        return {t.name: t for t in (*self.inputs, *(t for stage in self.stages for t in stage.outputs))}


def by_recurrence(stages: Sequence[Compute | ExternCall]) -> Iterator[Compute | ExternCall | list[Compute]]:
    """The stages in order, with those of each recurrence gathered in a list."""
    for number, run in groupby(stages, key=lambda stage: stage.recurrence and stage.recurrence.number):
        together = list(run)
        yield from together if number is None else [[stage for stage in together if isinstance(stage, Compute)]]


def fresh(wanted: str, taken: set[str]) -> str:
    """`wanted`, or else the first of `wanted2`, `wanted3`… that is not taken."""
    name, number = wanted, 1
    while name in taken:
        number += 1
        name = f"{wanted}{number}"
    return name


def copy_axes(shape: tuple[int, ...], prefix: str = "d") -> tuple[tuple[Axis, ...], tuple[Index, ...]]:
    """The axes `d0`, `d1`… of a stage that copies a tensor, and an index for each."""
    axes = tuple(Axis(f"{prefix}{dimension}", extent) for dimension, extent in enumerate(shape))
    return axes, tuple(Index.of(axis.name) for axis in axes)
