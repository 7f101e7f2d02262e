"""Every limit on a definition, and the meter that keeps reading one quick. docs/language.md lists them."""

from math import prod
from typing import NamedTuple

from compiler.frontend.syntax import Refusal
from compiler.ir.dtypes import DType
from compiler.ir.expr import Compare, Expr, Index, Pad, Read, Reduce, Select

GIB = 1 << 30

SOURCE_CHARACTERS = 65_536
NAME_CHARACTERS = 100
NESTING = 128  # levels of syntax
DEPTH = 160  # levels of an expression, once casts and clamps are written out
NODES = 20_000  # in one stage, once powers and chained comparisons are written out
NUMBER_BITS = 128  # of an integer, while arithmetic on literals and parameters is worked out
INPUTS = 64
STAGES = 256
RANK = 12
LOOPS = 24  # around one expression
TENSOR_BYTES = 16 * GIB
TOTAL_BYTES = 64 * GIB
EXTENT = 1 << 34
OPERATIONS = 10**13
EFFORT = 100_000  # steps of reasoning about one definition


def require(amount: int, limit: int, what: str) -> None:
    if amount > limit:
        raise Refusal(f"{what}: {amount:,} is past the limit of {limit:,}")


def require_storable(what: str, shape: tuple[int, ...], dtype: DType) -> None:
    # An empty axis counts as 1, so that no stride can overflow.
    require(prod(max(extent, 1) for extent in shape) * dtype.bytes, TENSOR_BYTES, f"bytes in {what}")


class Weight(NamedTuple):
    nodes: int
    depth: int
    effort: int  # about how many steps it takes to find its bounds
    relations: int  # comparisons that tie loops to one another
    reads: bool
    reduces: bool


class Meter:
    """Counts steps rather than time, so that a definition is accepted or refused alike on every machine."""

    def __init__(self) -> None:
        self._spent = 0
        self._weights: dict[int, tuple[Expr, Weight]] = {}  # holding the node keeps its id its own

    def spend(self, steps: int) -> None:
        self._spent += steps
        if self._spent > EFFORT:
            raise Refusal("the definition's expressions, indices and conditions are past the limit on complexity")

    def weigh(self, expr: Expr) -> Weight:
        if known := self._weights.get(id(expr)):
            return known[1]
        nodes, depth, effort, relations, reads, reduces = 1, 0, 1, 0, False, isinstance(expr, Reduce)
        for child in expr.children():
            part = self.weigh(child)
            nodes, effort, relations = nodes + part.nodes, effort + part.effort, relations + part.relations
            depth, reads, reduces = max(depth, part.depth), reads or part.reads, reduces or part.reduces
        if isinstance(expr, Index):
            depth, effort = depth + (depth > 0), effort + len(expr.terms)
        elif isinstance(expr, Read | Pad):
            effort, relations, reads = 1, 0, True
        elif isinstance(expr, Compare) and isinstance(expr.a, Index) and isinstance(expr.b, Index):
            relations += len(expr.a.terms + expr.b.terms) > 1
        elif isinstance(expr, Select):
            # A condition is studied anew for each branch, and each relation against every pair of the others.
            effort += 8 * self.weigh(expr.condition).effort + relations**3
        weight = Weight(nodes, depth + 1, effort, relations, reads, reduces)
        require(weight.depth, DEPTH, "levels of nesting, with casts and clamps written out")
        require(weight.nodes, NODES, "operations in one expression, with powers and chained comparisons written out")
        self.spend(2)
        self._weights[id(expr)] = expr, weight
        return weight
