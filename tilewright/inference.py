"""Working out a call's sizes from the shapes of its arguments."""

from collections.abc import Iterator, Sequence
from itertools import islice
from typing import NamedTuple

from tilewright.sizes import Box, Formula, Size, Values, bare_size, bounds, sizes_in, text, whole_range

_MOST_BOXES = 20_000  # to look at in one search; solving B * L = n is factoring


class Evidence(NamedTuple):
    """A formula of the sizes, and the value that the caller gave it."""

    formula: Formula
    value: int
    source: str  # such as "axis 0 of input X"


def infer(sizes: Sequence[Size], evidence: Sequence[Evidence]) -> Values:
    """The only values that fit. Raises `ValueError` if none do, and `TypeError` if several do."""
    boxes = list(islice(fitting(sizes, evidence), 2))
    differ = [n for n in range(len(sizes)) if len({end for box in boxes for end in box[n]}) > 1]
    if differ:
        raise _undetermined([sizes[n] for n in differ])
    return tuple(low for low, _ in boxes[0])


def fitting(sizes: Sequence[Size], evidence: Sequence[Evidence]) -> Iterator[Box]:
    """Boxes in which all values fit. Raises `ValueError` if there is none."""
    box, sources, equations = list(whole_range(sizes)), {}, []
    for each in evidence:
        if (n := bare_size(each.formula)) is None:
            equations.append(each)
        elif n not in sources:
            if not sizes[n].low <= each.value <= sizes[n].high:
                raise ValueError(
                    f"{each.source} makes {sizes[n].name} {each.value}, which is outside its range, {sizes[n].ends}"
                )
            box[n], sources[n] = (each.value, each.value), each.source
        elif each.value != box[n][0]:
            ends = "" if sizes[n].is_open else f", whose range is {sizes[n].ends}"
            raise ValueError(
                f"the arguments disagree about {sizes[n].name}{ends}: "
                f"{sources[n]} makes it {box[n][0]}, and {each.source} makes it {each.value}"
            )
    solutions = _solutions(sizes, tuple(box), equations)
    if (first := next(solutions, None)) is None:
        raise _contradiction(sizes, tuple(box), sources, equations)
    yield first
    yield from solutions


def _solutions(sizes: Sequence[Size], start: Box, equations: Sequence[Evidence]) -> Iterator[Box]:
    """Halve the box until each equation holds in all of a part, or one holds nowhere in it."""
    pending = [start]
    for _ in range(_MOST_BOXES):
        box, undecided = pending.pop(), list[list[int]]()
        for formula, value, _ in equations:
            low, high = bounds(formula, box)
            if not low <= value <= high:
                break
            if low < high:
                undecided.append([n for n in sizes_in(formula) if box[n][0] < box[n][1]])
        else:
            if undecided:
                # The equation with the fewest unknowns goes first, so that a chain of them is solved one at a time.
                unknowns = min(undecided, key=len)
                n = max(unknowns, key=lambda n: box[n][1] - box[n][0])
                middle = sum(box[n]) // 2
                pending += [(*box[:n], half, *box[n + 1 :]) for half in ((middle + 1, box[n][1]), (box[n][0], middle))]
            else:
                yield box
        if not pending:
            return
    raise _undetermined([size for size, (low, high) in zip(sizes, start, strict=True) if low < high])


def _contradiction(
    sizes: Sequence[Size], box: Box, sources: dict[int, str], equations: Sequence[Evidence]
) -> ValueError:
    """Blame the first equation that cannot hold along with those before it."""
    last = next(n for n in range(len(equations)) if next(_solutions(sizes, box, equations[: n + 1]), None) is None)
    formula, value, source = equations[last]
    involved = sizes_in(formula)
    facts = [
        (f"{sizes[n].name} is a whole number" if sizes[n].is_open else f"{sizes[n].name} has the range {sizes[n].ends}")
        + (f" and is {box[n][0]} by {sources[n]}" if n in sources else "")
        for n in sorted(involved)
    ]
    facts += [
        f"{text(other.formula, sizes)} is {other.value} by {other.source}"
        for other in equations[:last]
        if sizes_in(other.formula) & (involved - sources.keys())
    ]
    return ValueError(f"{source} cannot be {value}: it is {text(formula, sizes)}, where {'; '.join(facts)}")


def _undetermined(sizes: Sequence[Size]) -> TypeError:
    names = " and ".join(size.name if size.is_open else f"{size.name} ({size.ends})" for size in sizes)
    return TypeError(f"the arguments' shapes do not determine {names}; give it by keyword, as in {sizes[0].name}=...")
