"""Whether a stored kernel whose sizes vary can serve a request for fixed sizes, or for narrower ranges.

The shapes and the request's parameters only suggest values for the kernel's sizes. What decides is that its definition,
parsed again with those values, has the request's computation key.
"""

from bisect import bisect_left
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import islice, product
from typing import Any

from compiler.errors import DefinitionError
from compiler.frontend import computation_key, parse
from compiler.ir.expr import Size
from compiler.ir.program import Program
from compiler.ir.sizes import Varying, capacity, extent_of, least, sizes_in, value_at
from compiler.ranges import Params, Range, ranges_of
from service.analysis.definitions import definition_of
from service.params import written
from service.schemas import JobRequest

MOST_GUESSES = 64  # for one kernel; each costs a parse

AskedSizes = dict[str, int | str]  # for each of a kernel's sizes, the request's number or the name of its range


def has_fitting_shapes(kernel: Mapping[str, Any], asked: Mapping[str, Any]) -> bool:
    """A quick test on two signatures of one outline: the kernel's fixed extents must be the request's."""
    pairs = zip(kernel["inputs"] + kernel["outputs"], asked["inputs"] + asked["outputs"], strict=True)
    return all(isinstance(a, str) or a == b for x, y in pairs for a, b in zip(x["shape"], y["shape"], strict=True))


def first_covering(
    request: JobRequest, stored: Sequence[tuple[str, Params]], extern_folder: str | None
) -> tuple[int, AskedSizes] | None:
    """The position of the first of these definitions, each with its parameters, that serves the request."""
    source, params = definition_of(request, extern_folder)
    asked = parse(source, params, extern_folder)
    key = computation_key(asked)
    for position, (definition, ranged) in enumerate(stored):
        for guess in islice(_guesses(definition, ranged, asked, params, extern_folder), MOST_GUESSES):
            with suppress(DefinitionError):
                program = parse(definition, {**ranged, **{n: written(r) for n, r in guess.items()}}, extern_folder)
                if computation_key(program) == key:
                    names = {ours.name: theirs.name for ours, theirs in zip(program.sizes, asked.sizes, strict=True)}
                    return position, {name: names.get(name, given.low) for name, given in guess.items()}
    return None


def model_sizes(stored: Params, asked: Params) -> AskedSizes | None:
    """The same for two sets of parameters of one ONNX file, which gives them their names."""
    ours, theirs = ranges_of(stored), ranges_of(asked)
    if stored.keys() != asked.keys() or any(stored[name] != asked[name] for name in stored.keys() - ours.keys()):
        return None
    if not all((part := _as_range(asked[name])) and _holds(whole, part) for name, whole in ours.items()):
        return None
    return {name: name if name in theirs else asked[name] for name in ours}


def _guesses(
    definition: str, ranged: Params, asked: Program, params: Params, extern_folder: str | None
) -> Iterator[dict[str, Range]]:
    try:
        program = parse(definition, ranged, extern_folder)
    except DefinitionError:  # such as for an extern function that is no longer registered
        return
    pairs = list(zip(_extents(program), _extents(asked), strict=False))
    options = [_options(size, pairs, params) for size in program.sizes]
    yield from ({size.name: r for size, r in zip(program.sizes, each, strict=True)} for each in product(*options))


def _options(size: Size, pairs: Sequence[tuple[int, int]], params: Params) -> list[Range]:
    """The values that a size may have, the likeliest first. `pairs` are the kernel's extents beside the request's."""
    own = [(ours, theirs) for ours, theirs in pairs if isinstance(ours, Varying) and sizes_in(ours.length) == [size]]
    found: list[Range | None] = [Range(least(b), capacity(b)) for a, b in own if a == extent_of(size)]
    del found[1:]
    if not found:
        found += map(_as_range, [params.get(size.name), *params.values()])
        found += [_solution(size, ours, theirs) for ours, theirs in own]
    return [option for option in dict.fromkeys(found) if option and _holds(Range(size.low, size.high), option)]


def _solution(size: Size, extent: int, wanted: int) -> Range | None:
    """The least value that takes an extent, if it grows or shrinks steadily, to a fixed number."""
    if isinstance(wanted, Varying):
        return None
    values = range(size.low, size.high + 1)
    sign = 1 if value_at(extent, {size.name: size.low}) <= value_at(extent, {size.name: size.high}) else -1
    first = size.low + bisect_left(values, sign * wanted, key=lambda v: sign * value_at(extent, {size.name: v}))
    return Range(first, first)


def _extents(program: Program) -> Iterator[int]:
    for tensor in (*program.inputs, *(program.tensors[name] for name in program.outputs)):
        yield from tensor.shape


def _as_range(value: object) -> Range | None:
    if isinstance(value, Mapping):
        return Range(value["min"], value["max"])
    return Range(value, value) if isinstance(value, int) else None


def _holds(whole: Range, part: Range) -> bool:
    return whole.low <= part.low and part.high <= whole.high
