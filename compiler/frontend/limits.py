"""The limits on a definition, which docs/language.md lists, and a meter that bounds the work of parsing one."""

from math import prod
from typing import NamedTuple

from compiler.frontend.syntax import Refusal
from compiler.ir.dtypes import DType
from compiler.ir.expr import Compare, Expr, Index, Pad, Read, Reduce, Select
from compiler.ir.sizes import capacity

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
    require(prod(max(capacity(extent), 1) for extent in shape) * dtype.bytes, TENSOR_BYTES, f"bytes in {what}")


class Complexity(NamedTuple):
    nodes: int
    depth: int
    effort: int  # about how many steps it takes to find its bounds
    relations: int  # comparisons that involve several loops, such as `i < j`
    has_read: bool
    has_reduction: bool


class Meter:
    """Counts steps rather than time, so that a definition is accepted or refused alike on every machine."""

    def __init__(self) -> None:
        self._spent = 0
        self._known: dict[int, tuple[Expr, Complexity]] = {}  # holding a node keeps its id from being reused

    def spend(self, steps: int) -> None:
        self._spent += steps
        if self._spent > EFFORT:
            raise Refusal("the definition's expressions, indices and conditions are past the limit on complexity")

    def complexity(self, expr: Expr) -> Complexity:
        if known := self._known.get(id(expr)):
            return known[1]
        nodes, depth, effort, relations, reads, reduces = 1, 0, 1, 0, False, isinstance(expr, Reduce)
        for child in expr.children():
            part = self.complexity(child)
            nodes, effort, relations = nodes + part.nodes, effort + part.effort, relations + part.relations
            depth, reads, reduces = max(depth, part.depth), reads or part.has_read, reduces or part.has_reduction
        if isinstance(expr, Index):
            depth, effort = depth + (depth > 0), effort + len(expr.terms)
        elif isinstance(expr, Read | Pad):
            effort, relations, reads = 1, 0, True
        elif isinstance(expr, Compare) and isinstance(expr.a, Index) and isinstance(expr.b, Index):
            relations += len(expr.a.terms + expr.b.terms) > 1
        elif isinstance(expr, Select):
            # `Facts` analyses the condition again for each branch, and tries each relation with each pair of others.
            effort += 8 * self.complexity(expr.condition).effort + relations**3
        size = Complexity(nodes, depth + 1, effort, relations, reads, reduces)
        require(size.depth, DEPTH, "levels of nesting, with casts and clamps written out")
        require(size.nodes, NODES, "operations in one expression, with powers and chained comparisons written out")
        self.spend(2)
        self._known[id(expr)] = expr, size
        return size
