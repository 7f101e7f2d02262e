"""The statement that a tensorized loop repeats."""

from dataclasses import dataclass

from compiler.ir.expr import Binary
from compiler.ir.instructions import narrow_factors
from compiler.ir.loops import Body, Load, Store


@dataclass(frozen=True)
class Update:
    """`total += a * b`, where the product is a narrow one."""

    total: Load
    a: Load
    b: Load

    @staticmethod
    def of(body: Body) -> "Update | None":
        match body:
            case (Store(total, Binary("+", old, term)),) if old == total:
                match narrow_factors(term):
                    case (Load() as a, Load() as b):
                        return Update(total, a, b)
        return None

    def swapped(self) -> "Update":
        return Update(self.total, self.b, self.a)
