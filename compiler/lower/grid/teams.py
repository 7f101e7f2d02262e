"""A team is the threads of a GPU that share one result of a reduction."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from math import gcd, prod

from compiler.ir.expr import Index, Quotient, Remainder, flattened, nonnegative
from compiler.ir.loops import Body, Buffer, If, Load, LoopKind, Stmt
from compiler.machine import Machine
from compiler.schedule.bounds import Nest, variable
from compiler.schedule.state import Loop, Stage


@dataclass(frozen=True)
class Team:
    """Its members fall into groups of `width`, which lie within a warp and merge their totals by shuffles."""

    member: Index
    size: int
    width: int
    elements: dict[str, int]  # the extents of the spatial loops inside the accumulators, by variable

    @staticmethod
    def of(stage: Stage, nest: Nest, inner: Sequence[Loop], machine: Machine) -> "Team | None":
        for loop in inner:
            if loop.reduces and loop.kind is LoopKind.thread and (size := nest.extents[loop.name]) > 1:
                width = gcd(size, machine.warp) if "shuffle" in machine.features and loop.stride == 1 else 1
                spatial = [other.name for other in inner if not other.reduces and other.kind is not LoopKind.block]
                elements = {variable(stage, name): nest.extents[name] for name in spatial}
                return Team(Index.of(variable(stage, loop.name)), size, width, elements)
        return None

    @property
    def distances(self) -> list[int]:
        return [1 << bit for bit in reversed(range(self.width.bit_length() - 1))]

    @property
    def groups(self) -> int:
        return self.size // self.width

    @property
    def group(self) -> Index:
        return Index.of(Quotient(self.member, self.width))

    def by_leader(self, body: Body) -> Stmt:
        return If(nonnegative(-self.member), body)

    def by_group_leaders(self, body: Body) -> Stmt:
        return If(nonnegative(-Index.of(Remainder(self.member, self.width))), body)

    def group_totals(self, totals: Buffer) -> Callable[[Index], Load]:
        """Makes a buffer with a total for each group and element. The function finds one group's slot in it."""
        shape = [self.groups, *self.elements.values()]
        buffer = Buffer(f"{totals.name}'groups", totals.dtype, prod(shape))
        return lambda group: Load(buffer, flattened([group, *map(Index.of, self.elements)], shape))
