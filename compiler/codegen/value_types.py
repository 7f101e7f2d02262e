"""Types as the generated code sees them: an element and a number of lanes."""

from __future__ import annotations

from functools import cache

_INTEGERS = [f"{sign}{bits}" for sign in "iu" for bits in (8, 16, 32, 64)]
ELEMENTS = frozenset(["f16", "bf16", "f32", "f64", *_INTEGERS, "mask8", "mask16", "mask32", "mask64"])


class Type:
    """Made only by `type_of`, so equal types are the same object.

    `f16` and `bf16` are carried as their bits. A scalar truth value is 0 or 1. A vector of them is a mask, whose lanes
    are 0 or -1 and as wide as whatever was compared.
    """

    __slots__ = ("bits", "bytes", "element", "is_float", "is_half", "is_mask", "is_unsigned", "lanes", "name")

    def __init__(self, element: str, lanes: int) -> None:
        self.element, self.lanes = element, lanes
        self.name = element if lanes == 1 else f"{element}x{lanes}"
        self.bits = int(element.lstrip("abfikmsu"))
        self.bytes = self.bits // 8 * lanes
        self.is_float = element in ("f32", "f64")
        self.is_half = element in ("f16", "bf16")
        self.is_mask = element.startswith("mask")
        self.is_unsigned = element[0] == "u"

    def __repr__(self) -> str:
        return self.name

    def of(self, element: str) -> Type:
        return type_of(element, self.lanes)

    def times(self, lanes: int) -> Type:
        return type_of(self.element, lanes)

    @property
    def signed(self) -> Type:
        return self.of(f"i{self.bits}")

    @property
    def unsigned(self) -> Type:
        return self.of(f"u{self.bits}")

    @property
    def mask(self) -> Type:
        return self.of(f"mask{self.bits}")


@cache
def type_of(element: str, lanes: int, /) -> Type:
    if lanes == 1 and element.startswith("mask") and element != "mask32":
        return type_of("mask32", 1)
    return Type(element, lanes)


TRUTH = type_of("mask32", 1)
I32, I64 = type_of("i32", 1), type_of("i64", 1)
