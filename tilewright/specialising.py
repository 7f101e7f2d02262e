"""A definition whose sizes are open, with the kernels that have been built for it."""

import hashlib
import json
import os
import threading
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from operator import attrgetter
from typing import Any, Self

from tilewright import shortcuts
from tilewright.building import identity_of, stored_or_built, with_budget
from tilewright.kernel import Kernel
from tilewright.loading import load
from tilewright.signature import Signature
from tilewright.tensors import TensorSpec

_MOST_SHAPES = 4096  # that one operator remembers; a range may have far more, and its kernel stays loaded
_shape_of = attrgetter("shape")

KNOWN: dict[str, "Specialiser"] = {}  # the latest with each key, for PyTorch's registry of operators


@dataclass
class Built:
    """What serves calls with one set of shapes."""

    kernel: Kernel
    outputs: Sequence[TensorSpec]
    on_tensors: Callable[[Sequence[Any]], Any] | None = None  # `tilewright.pytorch` fills it in


class Specialiser:
    """It builds once for each set of shapes, however many threads ask."""

    def __init__(self, request: Mapping[str, Any], sizes: Mapping[str, int] | None = None) -> None:
        """`sizes` are the values of ranges that the shapes do not determine."""
        self._request, self._sizes = request, dict(sizes or {})
        model = request.get("model")
        self.is_model, self.is_gradient = bool(model), "gradient" in request
        stamp = model and os.stat(model).st_mtime_ns
        self.key = hashlib.sha256(json.dumps([request, self._sizes, stamp], default=str).encode()).hexdigest()[:16]
        self._by_shapes: dict[tuple[Any, ...], Built] = {}
        self._kernels: dict[str, Kernel] = {}  # by their parameters
        self._variants: dict[str, Self] = {}
        self._locks: dict[tuple[int, str], threading.Lock] = {}
        KNOWN[self.key] = self

    @cached_property
    def signature(self) -> Signature:
        question = (identity := identity_of(self._request)) and ["signature", identity]
        if not (described := question and shortcuts.recalled(question)):
            from tilewright import helper, tuning

            with tuning.showing_the_line(self._request):
                described = helper.ask("signature", dict(self._request))
            if question:
                shortcuts.remember(question, described)
        return Signature(described, self._request.get("gradient"))

    def with_params(self, params: Mapping[str, Any]) -> Self:
        """The operator with these parameters fixed. One that is a range keeps its kernel, and is told its value."""
        given = self._request["params"]
        sizes = {name: value for name, value in params.items() if isinstance(given.get(name), dict)}
        fixed = {name: value for name, value in params.items() if name not in sizes}
        return self._variant({"params": given | fixed}, sizes) if params else self

    @cached_property
    def on_cuda(self) -> Self:
        """The operator for tensors that are on a GPU, unless its target was given."""
        return self if "target" in self._request else self._variant({"target": "cuda"}, {})

    def gradient(self, names: Sequence[str]) -> Self:
        """The operator that also takes a gradient for each float output, and gives these inputs' gradients."""
        return self._variant({"gradient": list(names), "schedule": None, "start": None}, {})

    def built_for(self, inputs: Sequence[Any]) -> Built:
        try:
            return self._by_shapes[tuple(map(_shape_of, inputs))]
        except (AttributeError, KeyError):
            return self._build(inputs)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self._request, self._sizes)

    def _variant(self, fields: Mapping[str, Any], sizes: Mapping[str, int]) -> Self:
        if (key := repr([fields, sizes])) not in self._variants:
            request = {name: value for name, value in {**self._request, **fields}.items() if value is not None}
            self._variants.setdefault(key, type(self)(with_budget(request), self._sizes | dict(sizes)))
        return self._variants[key]

    def _build(self, inputs: Sequence[Any]) -> Built:
        shapes = self.signature.shapes_of(inputs)
        if built := self._by_shapes.get(shapes):
            return built
        values = self.signature.values_for(shapes, self._sizes)
        request = {**self._request, "params": values | self._request["params"]}
        key = json.dumps(request["params"])
        with self._locks.setdefault((os.getpid(), key), threading.Lock()):  # a fork could copy a lock that is held
            if key not in self._kernels:
                self._kernels[key] = load(stored_or_built(request))
        kernel = self._kernels[key]
        sizes = {name: values[name] for name in kernel.sizes}
        outputs = [spec.at(list(sizes.values())) for spec in kernel._outputs]
        if told := {name: value for name, value in sizes.items() if name in self._sizes}:
            kernel = kernel.bind(**told)
        if len(self._by_shapes) >= _MOST_SHAPES:
            self._by_shapes.clear()
        built = self._by_shapes[shapes] = Built(kernel, outputs)
        return built
