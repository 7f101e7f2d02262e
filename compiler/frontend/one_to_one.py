"""Proves that a layout never maps two elements to one address: symbolically if it can, or else by trying them all."""

from math import gcd
from typing import Any

import numpy as np
from numpy.typing import NDArray

from compiler.frontend.limits import Meter
from compiler.frontend.syntax import Refusal
from compiler.ir.expr import Atom, Index, Quotient, Remainder, is_of_sizes
from compiler.ir.facts import Facts
from compiler.ir.polynomials import sized_division
from compiler.ir.program import Layout, Tensor

_ENUMERATED_ELEMENTS = 1 << 18


def require_one_to_one(layout: Layout, tensor: Tensor, facts: Facts, meter: Meter) -> None:
    if is_invertible(layout, facts, meter):
        return
    if tensor.size > _ENUMERATED_ELEMENTS:
        raise Refusal(
            f"the layout of `{tensor.name}` is not provably one-to-one: each axis must appear whole, or as all of its "
            "digits, such as `c // 8` and `c % 8`"
        )
    coordinates = layout.table + layout.block
    meter.spend(tensor.size * sum(meter.complexity(coordinate).effort for coordinate in coordinates) // 256)
    axes = dict(zip(layout.axes, np.indices(tensor.shape, sparse=True), strict=True))
    places = np.zeros(tensor.shape, np.int64)
    for coordinate, extent in zip(coordinates, sum(layout.extents(tensor.shape), ()), strict=True):
        places = places * extent + _evaluate(coordinate, axes)
    ordered = np.sort(places, axis=None)
    if len(shared := ordered[1:][ordered[1:] == ordered[:-1]]):
        first, second = np.argwhere(places == shared[0])[:2].tolist()
        raise Refusal(f"the layout of `{tensor.name}` is not one-to-one: elements {first} and {second} share a place")


def is_invertible(layout: Layout, facts: Facts, meter: Meter) -> bool:
    """Whether every axis can be worked out from the coordinates.

    Knowing `8 * a + b` gives `a` and `b` if `b` spans less than 8, and knowing `c // 8` and `c % 8` gives `c`. These
    rules are applied until they give nothing new.
    """
    sums = set(layout.table + layout.block)
    atoms: set[Atom] = set()

    def span(index: Index) -> int:
        meter.spend(meter.complexity(index).effort)
        low, high = facts.bounds(index)
        return high - low

    def unknown(index: Index) -> Index:
        terms = (term for term in index.terms if term[0] not in atoms and not is_of_sizes(Index.of(term[0])))
        return Index(tuple(term for term in terms if span(Index.of(term[0]))))

    while True:
        before = len(sums), len(atoms)
        for known in map(unknown, sorted(sums, key=lambda index: index.key)):
            digits = sorted(known.terms, key=lambda term: abs(term[1]))
            if all(abs(factor) > span(Index(tuple(digits[:place]))) for place, (_, factor) in enumerate(digits)):
                atoms.update(atom for atom, _ in digits)
        for atom in [atom for atom in atoms if isinstance(atom, Remainder)]:
            rest = unknown(atom.value)
            step = gcd(*(factor for _, factor in rest.terms)) or 1
            # If the value's range is too short for the remainder to repeat, the remainder determines the value.
            if span(rest) // step < atom.divisor // gcd(step, atom.divisor):
                sums.add(rest)
            elif not unknown(Facts().floordiv(atom.value, atom.divisor)).terms:
                sums.add(atom.value)
        for op, value, divisor in filter(None, map(sized_division, list(atoms))):
            if op == "%" and not unknown(facts.divide("//", value, divisor)).terms:
                sums.add(value)
        if before == (len(sums), len(atoms)):
            return not any(unknown(Index.of(axis)).terms for axis in layout.axes)


def _evaluate(index: Index, axes: dict[str, NDArray[Any]]) -> Any:
    total: Any = index.offset
    for atom, factor in index.terms:
        if isinstance(atom, Quotient | Remainder):
            inner = _evaluate(atom.value, axes)
            total = total + factor * (inner // atom.divisor if isinstance(atom, Quotient) else inner % atom.divisor)
        else:
            total = total + factor * axes[str(atom)]
    return total
