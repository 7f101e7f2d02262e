"""Every limit on a definition, and the meter that keeps reading one quick. docs/language.md lists them."""

from dataclasses import dataclass
from math import prod

from compiler.frontend.syntax import Refusal
from compiler.ir.dtypes import DType
from compiler.ir.expr import Expr, Index, Pad, Read, Reduce, Select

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
EFFORT = 150_000  # steps of reasoning about one definition


def require(amount: int, limit: int, what: str) -> None:
    if amount > limit:
        raise Refusal(f"{what}: {amount:,} is past the limit of {limit:,}")


def require_storable(what: str, shape: tuple[int, ...], dtype: DType) -> None:
    # An empty axis counts as 1, so that no stride can overflow.
    require(prod(max(extent, 1) for extent in shape) * dtype.bytes, TENSOR_BYTES, f"bytes in {what}")


@dataclass(frozen=True, slots=True)
class Weight:
    nodes: int
    depth: int
    effort: int  # about how many steps it takes to find its bounds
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
        parts = [self.weigh(child) for child in expr.children()]
        depth = 1 + max((part.depth for part in parts), default=0)
        effort = 1 + sum(part.effort for part in parts)
        if isinstance(expr, Select):
            effort += 8 * parts[0].effort + depth * depth // 4  # a condition is studied anew for each branch
        elif isinstance(expr, Index):
            effort += len(expr.terms) + len(parts)
        weight = Weight(
            nodes=1 + sum(part.nodes for part in parts),
            depth=depth + (isinstance(expr, Index) and bool(parts)),
            effort=1 if isinstance(expr, Read | Pad) else effort,
            reads=isinstance(expr, Read | Pad) or any(part.reads for part in parts),
            reduces=isinstance(expr, Reduce) or any(part.reduces for part in parts),
        )
        require(weight.depth, DEPTH, "levels of nesting, with casts and clamps written out")
        require(weight.nodes, NODES, "operations in one expression, with powers and chained comparisons written out")
        self.spend(2)
        self._weights[id(expr)] = expr, weight
        return weight
