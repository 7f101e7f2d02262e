from itertools import product

from hypothesis import given, settings
from hypothesis import strategies as st

from compiler.ir.expr import Axis, Index, Quotient, nonnegative
from compiler.ir.facts import Facts
from compiler.simplify import simplify, simplify_index

AXES = (Axis("a", 5), Axis("b", 4), Axis("c", 7))
a, b, c = (Index.of(axis.name) for axis in AXES)
FACTS = Facts().over(AXES)


def value(index, point):
    def of_atom(atom):
        if isinstance(atom, str):
            return point[atom]
        return divmod(value(atom.value, point), atom.divisor)[not isinstance(atom, Quotient)]

    return index.offset + sum(factor * of_atom(atom) for atom, factor in index.terms)


def random_index(rng, facts, depth=3):
    """An index, and a plain function that computes the same."""
    if not depth or rng.random() < 0.2:
        name, offset = rng.choice("abc"), rng.randint(-6, 6)
        return Index.of(name) + offset, lambda point: point[name] + offset
    (x, f), (y, g), n = (
        random_index(rng, facts, depth - 1),
        random_index(rng, facts, depth - 1),
        rng.choice([2, 3, 4, 6, 8]),
    )
    return rng.choice(
        [
            (x * n + y, lambda p: f(p) * n + g(p)),
            (x - y, lambda p: f(p) - g(p)),
            (facts.floordiv(x, n), lambda p: f(p) // n),
            (facts.mod(x, n), lambda p: f(p) % n),
        ]
    )


@settings(max_examples=150, derandomize=True, deadline=None, database=None)
@given(st.randoms(use_true_random=True))
def test_simplified_indices_keep_their_value_and_stay_within_their_bounds(rng):
    (index, exact), (constraint, holds) = random_index(rng, FACTS), random_index(rng, FACTS, 2)
    facts = FACTS.given(constraint)
    simpler, (low, high) = simplify_index(index, facts), facts.bounds(index)
    for point in (dict(zip("abc", values, strict=True)) for values in product(range(5), range(4), range(7))):
        assert value(index, point) == exact(point)
        if holds(point) >= 0:
            assert not facts.impossible and low <= exact(point) == value(simpler, point) <= high


def test_digits_come_apart_and_back_together():
    assert FACTS.floordiv(a * 4 + b, 4) == a and FACTS.mod(a * 4 + b, 4) == b
    assert FACTS.mod(c * 4 + b, 8) == FACTS.mod(c, 2) * 4 + b
    assert FACTS.rejoin(FACTS.floordiv(c, 3) * 6 + FACTS.mod(c, 3) * 2) == c * 2


def test_a_constraint_bounds_a_sum_that_intervals_cannot():
    assert FACTS.given(c - a).bounds(c - a + b) == (0, 9)


def test_the_guard_of_a_last_tile_becomes_a_constant_bound():
    last = FACTS.given(a * 7 + c - 20).given(-(a * 7 + c) + 20)
    assert simplify(nonnegative(-((a * 7 + c) * 4 + b) + 81), last) == nonnegative(-b + 1)


def test_a_division_by_zero_is_bounded_by_its_value():
    assert [FACTS.bounds(FACTS.divide(op, a + 3, Index())) for op in ("//", "%")] == [(0, 0), (0, 0)]
