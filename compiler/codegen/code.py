"""Pieces of C that know their type and how tightly they bind."""

import math
import struct
from functools import lru_cache

from compiler.codegen.value_types import Type

CHOICE, OR, AND, BITWISE, COMPARISON, SHIFT, SUM, PRODUCT, PREFIX, ATOM = range(10)


class Code:
    """`unsigned` is the same value before its cast back to a signed type, so that a chain of wrapping operations
    casts only at its ends."""

    __slots__ = ("binding", "text", "type", "unsigned")

    def __init__(self, text: str, binding: int, type: Type, unsigned: "Code | None" = None) -> None:
        self.text, self.binding, self.type, self.unsigned = text, binding, type, unsigned

    def at(self, binding: int) -> str:
        """The text, fit to stand where something that binds this tightly is needed."""
        return self.text if self.binding >= binding else f"({self.text})"


def infix(a: Code, op: str, b: Code, binding: int, type: Type) -> Code:
    """Parenthesised as C needs, and as `-Wall` and readers expect around the operators of surprising precedence."""
    if binding >= SUM:
        left, right = a.at(binding), b.at(binding + 1)
    elif binding == COMPARISON:
        left, right = a.at(SUM), b.at(SUM)
    elif binding <= AND:
        left, right = (part.text if part.binding == binding else part.at(COMPARISON) for part in (a, b))
    else:
        left, right = a.at(PREFIX), b.at(PREFIX)
    return Code(f"{left} {op} {right}", binding, type)


def number(text: str, type: Type) -> Code:
    return Code(text, PREFIX if text[0] == "-" else ATOM, type)


def integer_literal(value: int, bits: int, suffix: str = "") -> str:
    """C has no literal for the least integer."""
    return f"({value + 1}{suffix} - 1)" if value == -(1 << bits - 1) and bits >= 32 else f"{value}{suffix}"


def half_literal(value: float, element: str) -> str:
    bits = struct.pack("<e", value) if element == "f16" else struct.pack("<f", value)[2:]
    return f"0x{int.from_bytes(bits, 'little'):04x}"


@lru_cache(maxsize=1024)
def _shortest_f32(size: float) -> str:
    exact = struct.pack("f", size)
    candidates = (float(f"{size:.{digits}g}") for digits in range(1, 10))
    return repr(next((c for c in candidates if c < 3.4028235e38 and struct.pack("f", c) == exact), size))


def float_literal(value: float, bits: int) -> str:
    """The value must be finite."""
    if bits == 64:
        return repr(float(value))
    return f"{'-' if math.copysign(1, value) < 0 else ''}{_shortest_f32(abs(float(value)))}f"
