"""Reading `-p M=1..512 K=768` and `--typical M=32,128`."""

import math
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from compiler.ranges import ranges_of
from service.errors import Refusal


def params_of(given: Sequence[str], typical: Sequence[str]) -> dict[str, Any]:
    params = dict(map(_parameter, given))
    for name, values in map(_typical, typical):
        if not isinstance(params.get(name), dict):
            raise Refusal(422, f"--typical names `{name}`, which is not a range; give it one, as in -p {name}=1..512")
        params[name].setdefault("typical", []).extend(values)
    try:
        ranges_of(params)
    except ValueError as error:
        raise Refusal(422, str(error)) from None
    return params


def _parameter(word: str) -> tuple[str, Any]:
    name, _, value = word.partition("=")
    with suppress(ValueError):
        return name, int(value)
    with suppress(ValueError):
        if math.isfinite(float(value)):
            return name, float(value)
    if ".." not in value:
        raise Refusal(422, f"a parameter is written NAME=NUMBER or NAME=MIN..MAX, not {word!r}")
    with suppress(ValueError):
        low, high = map(int, value.split(".."))
        return name, {"min": low, "max": high}
    raise Refusal(422, f"a range is written NAME=MIN..MAX, with two whole numbers, not {word!r}")


def _typical(word: str) -> tuple[str, list[int]]:
    name, _, values = word.partition("=")
    with suppress(ValueError):
        return name, list(map(int, values.split(",")))
    raise Refusal(422, f"typical values are whole numbers, written NAME=32,128, not {word!r}")
