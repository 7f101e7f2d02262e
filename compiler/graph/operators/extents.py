"""Rules on shapes that hold for every size in a range.

`==` on extents that vary only says whether they are always equal. So an operator that needs two extents to agree asks
here, and is refused with `NeedsFixedSize` if they agree for only some sizes.
"""

from collections import Counter
from collections.abc import Sequence
from functools import reduce
from itertools import islice, product, zip_longest
from math import prod

from compiler.graph.tensors import Shape
from compiler.ir.expr import Index
from compiler.ir.polynomials import long_division
from compiler.ir.sizes import NeedsFixedSize, extent_of, least, sizes_in, value_at, varies

_TRIED = 4096  # sizes, in the search for an example to put in a message


def agreed(a: int, b: int, what: str) -> int:
    """The extent that both are. `what` names the pair, as in "the axes that it joins"."""
    if a - b == 0:
        return a
    if not varies(a, b):
        raise ValueError(f"{what} are {a} and {b}, which differ")
    raise NeedsFixedSize(f"{what} are {a} and {b}, which {_difference(a, b)}")


def broadcast(*shapes: Sequence[int]) -> Shape:
    """As `np.broadcast_shapes`. An axis that varies is never stretched, though it may have one element."""

    def longer(a: int, b: int) -> int:
        return a if b == 1 else b if a == 1 else agreed(a, b, "the axes that it broadcasts")

    aligned = zip_longest(*(shape[::-1] for shape in shapes), fillvalue=1)
    return tuple(reduce(longer, extents) for extents in aligned)[::-1]


def require_fit(shape: Sequence[int], target: Sequence[int]) -> None:
    """Requires that the shape broadcasts to the target, which is not stretched itself."""
    for extent, wanted in zip(shape[::-1], target[::-1], strict=False):
        if extent != 1:
            agreed(extent, wanted, "the axes that it broadcasts")


def remaining(whole: Sequence[int], part: Sequence[int]) -> int:
    """The extent that `part` lacks to have as many elements as `whole`, if there is one. The caller checks that."""
    total, divisor = (prod((Counter(a) - Counter(b)).elements()) for a, b in ((whole, part), (part, whole)))
    if 0 in part:
        raise ValueError("the length of an axis cannot be inferred beside an empty one")
    # Dividing as polynomials also works for a divisor that may be 0.
    return extent_of(long_division(Index.of(total), Index.of(divisor))[0]) if varies(divisor) else total // divisor


def rounded_up(extent: int, divisor: int) -> int:
    return -(-extent // divisor)


def require_at_least(extent: int, lowest: int, fault: str) -> None:
    """`fault` says what is wrong if the extent is lower."""
    if least(extent) >= lowest:
        return
    if not varies(extent):
        raise ValueError(fault)
    example = next((at for at in _examples(extent) if value_at(extent, at) < lowest), None)
    raise NeedsFixedSize(f"{fault} {_at(example)}" if example else f"it cannot be ruled out that {fault}")


def _difference(a: int, b: int) -> str:
    example = next((at for at in _examples(a - b) if value_at(a - b, at)), None)
    return f"differ {_at(example)}" if example is not None else "cannot be shown to be equal for every size"


def _examples(extent: int) -> list[dict[str, int]]:
    """The smallest sizes and the corners of the range. Those above 1 come first, since 1 may broadcast."""
    sizes = sizes_in(Index.of(extent))
    corners = product(*((size.high, size.low) for size in sizes))
    count = int(_TRIED ** (1 / max(len(sizes), 1)))
    smallest = product(*(islice(range(size.low, size.high + 1), count) for size in sizes))
    names = [size.name for size in sizes]
    return [dict(zip(names, values, strict=True)) for values in sorted({*corners, *smallest}, key=_preference)]


def _preference(values: tuple[int, ...]) -> tuple[bool, tuple[int, ...]]:
    return any(value < 2 for value in values), values


def _at(sizes: dict[str, int]) -> str:
    return "at " + ", ".join(f"{name}={value}" for name, value in sizes.items()) if sizes else "for every size"
