"""What an operator takes and gives, while its sizes are still open."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from tilewright.arguments import checked_input
from tilewright.inference import Evidence, infer
from tilewright.sizes import Formula, Size
from tilewright.tensors import TensorSpec

Shapes = tuple[tuple[int, ...], ...]


class Signature:
    """`described` is from `compiler.frontend.signature`. A `gradient` takes further inputs, which the kernel checks."""

    def __init__(self, described: Mapping[str, Any], gradient: Sequence[str] | None) -> None:
        self.name: str = described["name"]
        self.sizes = tuple(Size(size["name"], size["min"], size["max"]) for size in described["sizes"])
        self.inputs = [TensorSpec.of(entry, self.sizes) for entry in described["inputs"]]
        self.outputs: dict[str, list[Formula] | None] = {each["name"]: each["shape"] for each in described["outputs"]}
        self._takes_more = bool(gradient)
        if gradient:
            shapes = {spec.name: list(spec.shape) for spec in self.inputs}
            self.outputs = {name: shapes.get(name) for name in gradient}

    def in_order(self, inputs: tuple[Any, ...], named: Mapping[str, Any]) -> tuple[tuple[Any, ...], dict[str, Any]]:
        return in_order(self.name, [spec.name for spec in self.inputs], inputs, named)

    def shapes_of(self, inputs: Sequence[Any]) -> Shapes:
        """Raises `TypeError` or `ValueError` for arguments that no kernel could take, before one is built for them."""
        self.check_count(len(inputs))
        for spec, value in zip(self.inputs, inputs, strict=False):
            if getattr(value, "is_cpu", True):
                checked_input(value, spec)
        return tuple(tuple(np.shape(value)) for value in inputs)

    def check_count(self, count: int) -> None:
        if count < len(self.inputs) or (count > len(self.inputs)) != self._takes_more:
            more = ", and then a gradient for each float output" * self._takes_more
            raise TypeError(f"{self.name} takes ({', '.join(spec.name for spec in self.inputs)}){more}, got {count}")

    def values_for(self, shapes: Shapes, given: Mapping[str, int]) -> dict[str, int]:
        """The value of each size. Raises `ValueError` if the shapes disagree."""
        names = [size.name for size in self.sizes]
        evidence = [Evidence(["size", names.index(name)], value, "the keyword") for name, value in given.items()]
        for spec, shape in zip(self.inputs, shapes, strict=False):
            spec.check_shape(shape, f"input {spec.name}")
            axes = enumerate(zip(spec.shape, shape, strict=True))
            evidence += [
                Evidence(a, n, f"axis {axis} of input {spec.name}") for axis, (a, n) in axes if type(a) is list
            ]
        return dict(zip(names, infer(self.sizes, evidence), strict=True))


def in_order(
    name: str, expected: Sequence[str], inputs: tuple[Any, ...], named: Mapping[str, Any]
) -> tuple[tuple[Any, ...], dict[str, Any]]:
    """The inputs, and the keywords that name none, which are parameters."""
    rest = expected[len(inputs) :]
    if missing := [each for each in rest if each not in named]:
        raise TypeError(f"{name} takes ({', '.join(expected)}); missing: {', '.join(missing)}")
    params = {key: value for key, value in named.items() if key not in rest}
    for key, value in params.items():
        if not isinstance(value, int | float):
            raise TypeError(f"{name} takes ({', '.join(expected)}), and `{key}` is neither one of those nor a number")
    return (*inputs, *[named[each] for each in rest]), params
