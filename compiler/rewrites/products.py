"""Matches a sum's term against `image * weights if conditions else 0`, the form that every convolution has."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import reduce

from compiler.ir.dtypes import DType
from compiler.ir.expr import Binary, Cast, Expr, Index, Pad, Read, Reduce, Select, cast, constant, walk
from compiler.ir.facts import Condition, Facts, conjuncts
from compiler.ir.folding import value_of
from compiler.ir.program import Tensor
from compiler.simplify import reads_stay_inside


@dataclass(frozen=True)
class Product:
    """`image * weights` where all of `conditions` hold, and otherwise 0."""

    image: Pad
    weights: Expr
    conditions: tuple[Condition, ...]

    def conditions_are_padding(self, facts: Facts) -> bool:
        """Whether the conditions only keep the read inside the image, so that zero padding can replace them."""
        for subscript, size in zip(self.image.indices, self.image.shape, strict=True):
            facts = facts.given(subscript).given(-subscript + (size - 1))
        return all(facts.assuming(condition, not truth).impossible for condition, truth in self.conditions)

    def image_at(self, indices: tuple[Index, ...], facts: Facts) -> Expr:
        """Read the image at other indices. If they are provably inside, the read needs no padding and so no tests."""
        image = replace(self.image, indices=indices)
        if all(map(facts.is_inside, indices, image.shape)):
            return cast(Read(image.tensor, indices, image.type), image.dtype)
        return image


def products(term: Expr, tensors: dict[str, Tensor], facts: Facts) -> list[Product]:
    """Every way to match `term`: one factor is the image, and the product of the others is the weights."""
    factors, conditions = _factors(term)
    found = []
    for position, factor in enumerate(factors):
        image, others = _as_pad(factor, tensors), factors[:position] + factors[position + 1 :]
        if image and others and all(is_movable(other, tensors, facts) for other in others):
            found.append(Product(image, reduce(lambda a, b: Binary("*", a, b), others), tuple(conditions)))
    return found


def _factors(term: Expr) -> tuple[list[Expr], list[Condition]]:
    match term:
        case Binary("*", a, b):
            (left, first), (right, second) = _factors(a), _factors(b)
            return left + right, first + second
        case Select(condition, then, otherwise) if 0 in (value_of(then), value_of(otherwise)):
            truth = value_of(otherwise) == 0
            factors, conditions = _factors(then if truth else otherwise)
            return factors, conjuncts(condition, truth) + conditions
        case Cast(Select() as inner, dtype):
            factors, conditions = _factors(inner)
            if len(factors) == 1:
                return [Cast(factors[0], dtype)], conditions
    return [term], []


def _as_pad(factor: Expr, tensors: dict[str, Tensor]) -> Pad | None:
    dtype: DType = factor.dtype
    match factor.value if isinstance(factor, Cast) else factor:
        case Read(tensor, indices, stored):
            pass
        case Pad(tensor, indices, stored, _, fill) if value_of(fill) == 0 and fill.dtype in (stored, dtype):
            pass
        case _:
            return None
    # An index that is not linear may be safe only under the enclosing conditions, which the new stages do not have.
    if not all(isinstance(node, Index) for index in indices for node in walk(index)):
        return None
    return Pad(tensor, indices, stored, tensors[tensor].shape, constant(0, dtype))


def is_movable(expr: Expr, tensors: dict[str, Tensor], facts: Facts) -> bool:
    """Whether `expr` may be moved to a new stage: it has no reduction, and needs no outer condition to be safe."""
    return not any(isinstance(node, Reduce) for node in walk(expr)) and reads_stay_inside(expr, facts, tensors)
