"""The sizes at which a kernel whose sizes vary is checked: those at which its code takes another path.

They are the ends of the ranges, both sides of each boundary between cases, sizes that leave each kind of partial tile
in each case, and a few random ones. Where several sizes would do, the one with the least work is taken.
"""

from collections.abc import Iterator, Sequence
from itertools import product
from math import prod
from random import Random

from compiler.ir.program import Program
from compiler.ir.sizes import Formula, formula, varies
from compiler.narrowing import narrowed
from compiler.ranges import Box, Sizes
from compiler.schedule import Step, apply_schedule
from compiler.schedule.bounds import infer_nests
from compiler.schedule.cases import Case, cases_of
from tilewright.sizes import evaluate
from tuner.cells import holds, scaled, unscaled, whole_range

_DRAWS = 300  # in each case, to choose from
_MOST_FOR_TILES = 10  # in each case
_EVERY_REMAINDER = 8  # a tile up to this long may have other code for each remainder
_MOST_CORNERS = 4
_RANDOM = 3


def ends(whole: Box) -> list[Sizes]:
    """Every size at its greatest, and then every size at its least."""
    return [{name: pair[side] for name, pair in whole.items()} for side in (1, 0)]


def corners(whole: Box, rng: Random) -> list[Sizes]:
    """Some of the places where one size is at its least and another at its greatest."""
    mixed = [dict(zip(whole, values, strict=True)) for values in product(*whole.values())][1:-1]
    return list(rng.sample(mixed, min(len(mixed), _MOST_CORNERS)))


def drawn(box: Box, rng: Random) -> Sizes:
    """Each octave is as likely as any other, so most draws are cheap to check."""
    places = {name: rng.uniform(scaled(low, low), scaled(high + 1, low)) for name, (low, high) in box.items()}
    return {name: min(max(int(unscaled(places[name], low) // 1), low), high) for name, (low, high) in box.items()}


def telling_sizes(program: Program, schedule: list[Step]) -> list[Sizes]:
    """The same for the same schedule. The first two are the `ends`."""
    whole, cases, rng = whole_range(program), cases_of(program, schedule), Random(repr(schedule))
    found = [*ends(whole), *corners(whole, rng), *(drawn(whole, rng) for _ in range(_RANDOM))]
    for position, case in enumerate(cases):
        box = {**whole, **case.box}
        draws = sorted((drawn(box, rng) for _ in range(_DRAWS)), key=_volume)
        own = [sizes for sizes in (*draws, *ends(box)) if _case_at(cases, sizes) == position]
        found += _boundaries(cases, position, whole, own)
        found += _for_tiles(program, case, [sizes for sizes in found if _case_at(cases, sizes) == position], own)
    return list({tuple(sizes.values()): sizes for sizes in found}.values())


def _case_at(cases: Sequence[Case], sizes: Sizes) -> int:
    return next(position for position, case in enumerate(cases) if holds(case.box, sizes))


def _volume(sizes: Sizes) -> int:
    return prod(abs(value) + 1 for value in sizes.values())


def _boundaries(cases: Sequence[Case], position: int, whole: Box, own: Sequence[Sizes]) -> Iterator[Sizes]:
    for name, (low, high) in cases[position].box.items():
        for inside, outside in (low, low - 1), (high, high + 1):
            on_edge = ({**sizes, name: inside} for sizes in own)
            edge = next((sizes for sizes in on_edge if _case_at(cases, sizes) == position), None)
            if edge and whole[name][0] <= outside <= whole[name][1]:
                yield from (edge, {**edge, name: outside})


def _for_tiles(program: Program, case: Case, taken: Sequence[Sizes], options: Sequence[Sizes]) -> Iterator[Sizes]:
    """A few options that give each tiled length each remainder that matters, by a greedy cover."""
    tiles = list(_tiles(program, case))

    def remainders(sizes: Sizes) -> set[tuple[int, int, bool]]:
        lengths = [(evaluate(length, [*sizes.values()]), tile) for length, tile in tiles]
        return {
            (n, length % tile, length >= tile)
            for n, (length, tile) in enumerate(lengths)
            if length % tile in (0, 1, tile - 1) or tile <= _EVERY_REMAINDER
        }

    covered, offers = set().union(*map(remainders, taken)), [remainders(sizes) for sizes in options]
    for _ in range(_MOST_FOR_TILES if options else 0):
        best = max(range(len(options)), key=lambda n: len(offers[n] - covered) / _volume(options[n]) ** 0.5)
        if offers[best] <= covered:
            return
        covered |= offers[best]
        yield options[best]


def _tiles(program: Program, case: Case) -> Iterator[tuple[Formula, int]]:
    """Each length that varies, with each step in which a loop goes along it."""
    state, found = apply_schedule(narrowed(program, case.box), case.steps), set()
    for name, nest in infer_nests(state).items():
        for axis in state.stage(name).all_axes:
            if varies(axis.extent):
                found |= {(axis.extent, abs(step)) for _, step in nest.values[axis.name].terms if abs(step) > 1}
    return ((formula(extent, program.sizes), step) for extent, step in sorted(found, key=repr))
