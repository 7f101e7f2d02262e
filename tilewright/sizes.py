"""Sizes that vary: the formulas in which a manifest writes shapes, and their values and bounds."""

import operator
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

Formula = Any  # a number, `["size", position]`, or an operator of `_OPERATORS` and two formulas
Values = tuple[int, ...]  # one for each size, in the manifest's order
Interval = tuple[int, int]  # both ends are included
Box = tuple[Interval, ...]  # one for each size

_LONGEST_AXIS = 1 << 34
_OPERATORS: dict[str, Callable[[int, int], int]] = {
    "+": operator.add,
    "*": operator.mul,
    "//": lambda a, b: a // b if b else 0,
    "%": lambda a, b: a % b if b else 0,
    "min": min,
    "max": max,
}


class Size(NamedTuple):
    """A parameter that is a range."""

    name: str
    low: int
    high: int

    @property
    def ends(self) -> str:
        return f"{self.low}..{self.high}"

    @property
    def is_open(self) -> bool:
        """Whether it may have any length that an axis can."""
        return not self.low and self.high >= _LONGEST_AXIS


def whole_range(sizes: Sequence[Size]) -> Box:
    return tuple((size.low, size.high) for size in sizes)


def is_formula(value: Any, size_count: int) -> bool:
    match value:
        case ["size", int(position)]:
            return 0 <= position < size_count
        case [str(op), a, b]:
            return op in _OPERATORS and is_formula(a, size_count) and is_formula(b, size_count)
    return isinstance(value, int)


def evaluate(formula: Formula, values: Sequence[int]) -> int:
    if isinstance(formula, int):
        return formula
    if formula[0] == "size":
        return values[formula[1]]  # type: ignore[no-any-return]
    return _OPERATORS[formula[0]](evaluate(formula[1], values), evaluate(formula[2], values))


def bare_size(formula: Formula) -> int | None:
    """The size's position, if the formula is just one size."""
    return None if isinstance(formula, int) or formula[0] != "size" else int(formula[1])


def sizes_in(formula: Formula) -> set[int]:
    if isinstance(formula, int):
        return set()
    return {formula[1]} if formula[0] == "size" else sizes_in(formula[1]) | sizes_in(formula[2])


def bounds(formula: Formula, box: Sequence[Interval]) -> Interval:
    """An interval that holds the formula's values over the box. It is exact if the box is one point."""
    if isinstance(formula, int):
        return formula, formula
    if formula[0] == "size":
        return box[int(formula[1])]
    op, a, b = formula[0], bounds(formula[1], box), bounds(formula[2], box)
    if op == "%" and not (b[0] == b[1] and (not b[0] or a[0] // b[0] == a[1] // b[0])):
        return min(b[0] + 1, 0), max(b[1] - 1, 0)
    # The extremes lie at the corners, or for a quotient at the divisors nearest to zero.
    others = [*b, *(near for near in (-1, 0, 1) if op == "//" and b[0] < near < b[1])]
    corners = [_OPERATORS[op](x, y) for x in a for y in others]
    return min(corners), max(corners)


def text(formula: Formula, sizes: Sequence[Size], binding: int = 0) -> str:
    """As a definition writes it. `binding` is how tightly the operator around it binds."""
    match formula:
        case ["size", position]:
            return str(sizes[position].name)
        case ["min" | "max" as op, a, b]:
            return f"{op}({text(a, sizes)}, {text(b, sizes)})"
        case ["+", a, int(b)] if b < 0:
            own, whole = 1, f"{text(a, sizes, 1)} - {-b}"
        case [op, a, b]:
            own = 1 if op == "+" else 2
            whole = f"{text(a, sizes, own)} {op} {text(b, sizes, own + 1)}"
        case _:
            return str(formula)
    return whole if own >= binding else f"({whole})"
