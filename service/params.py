"""Parameters as jobs and kernels store them: the ranges come first, in the order in which a call gives its sizes.

Whatever else is stored about sizes goes by position in that order, since one key serves definitions with other names.
"""

from collections.abc import Mapping, Sequence
from typing import Any
from unicodedata import normalize

from compiler.ir.expr import Size
from compiler.ranges import Params, Range, ranges_of


def normalised(params: Params) -> dict[str, Any]:
    """Equal for equal ranges, however they were written. A range with one value is that number."""
    return {**params, **{name: written(given) for name, given in ranges_of(params).items()}}


def written(given: Range) -> Any:
    if given.low == given.high:
        return given.low
    return {"min": given.low, "max": given.high} | ({"typical": list(given.typical)} if given.typical else {})


def in_call_order(params: Params, sizes: Sequence[Size]) -> dict[str, Any]:
    """The front end reads two spellings of `é` as one name, so the ranges take its spelling."""
    spelt = {normalize("NFKC", name): value for name, value in params.items()} | dict(params)
    fixed = {name: value for name, value in params.items() if not isinstance(value, Mapping)}
    return {size.name: spelt[size.name] for size in sizes} | fixed


def size_names(params: Params) -> list[str]:
    return [name for name, value in params.items() if isinstance(value, Mapping)]


def typical_values(params: Params) -> list[list[int]]:
    return [params[name].get("typical", []) for name in size_names(params)]
