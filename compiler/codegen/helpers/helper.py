"""The form in which helpers are written."""

from dataclasses import dataclass
from typing import NamedTuple

from compiler.codegen.value_types import Type


class Variant(NamedTuple):
    """A body that replaces a helper's portable one where the preprocessor's `test` holds."""

    test: str
    body: str


@dataclass(frozen=True)
class Helper:
    """C text in which a word after `$` stands for something that depends on the type that the helper is made for.

    | Word | Stands for |
    |---|---|
    | `$T`, `$S` | that type, and its scalar |
    | `$I`, `$U` | the signed and unsigned integers of its width |
    | `$f32`, `$f32x4`, `$f32x1` | that element with as many lanes; exactly that type |
    | `$select`, `$select@u32` | another helper, for the same type or the one named |
    | `$math_sin` | the C library's function |
    | `$convert` | one of the dialect's words |
    """

    parameters: str
    body: str
    result: str = "$T"
    vectors_only: bool = False  # the body holds only for vectors, so a scalar is worked on in one lane of a vector
    variants: tuple[Variant, ...] = ()

    @property
    def arguments(self) -> list[str]:
        return [parameter.split()[-1] for parameter in self.parameters.split(",")]


def lane_by_lane(name: str, type: Type, parameters: str, scalar_body: str) -> Helper:
    """A helper that has no vector form."""
    scalar = Helper(parameters, scalar_body)
    if type.lanes == 1:
        return scalar
    call = f"${name}@S({', '.join(f'{argument}[lane]' for argument in scalar.arguments)})"
    return Helper(
        parameters, f"$T r = {{0}};\nfor (int lane = 0; lane < {type.lanes}; lane++) r[lane] = {call};\nreturn r;"
    )


def half(vector: str, lanes: int, upper: bool) -> str:
    """The lower or upper half of a vector of `lanes`."""
    if lanes == 2:
        return f"{vector}[{int(upper)}]"
    return f"$shuffle({vector}, {vector}, {lane_list(lanes // 2 * upper, lanes // 2)})"


def lane_list(first: int, count: int) -> str:
    return ", ".join(map(str, range(first, first + count)))
