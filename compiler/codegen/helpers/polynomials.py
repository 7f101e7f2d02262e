"""Polynomials as C statements. Coefficients are listed from the constant term up."""

from collections.abc import Sequence


def polynomial(name: str, variable: str, coefficients: Sequence[float], bits: int) -> str:
    """Statements that declare `name`, by Horner's rule."""
    *rest, second, highest = (f"{coefficient}{'f' * (bits == 32)}" for coefficient in coefficients)
    lines = [f"$T {name} = {variable} * {highest} + {second};"]
    lines += [f"{name} = {name} * {variable} + {coefficient};" for coefficient in reversed(rest)]
    return "\n".join(lines).replace("+ -", "- ")
