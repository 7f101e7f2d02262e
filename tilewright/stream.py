"""Calls of a model that carry its state, such as a decoder's cache, from one to the next."""

import threading
from collections.abc import Mapping
from ctypes import c_void_p
from math import prod
from typing import Any, Protocol

import numpy as np

from tilewright.arguments import checked_input
from tilewright.entry import Entry
from tilewright.inference import Evidence, infer
from tilewright.manifest import Manifest
from tilewright.signature import in_order
from tilewright.sizes import Formula, Values, evaluate
from tilewright.tensors import Array, address, aligned_empty


class Owner(Protocol):
    """What a stream shares with its model."""

    entry: Entry
    _packed: Array | None
    _arguments: dict[int, Array]
    _bound_sizes: dict[str, int]

    def _take_sizes(self, named: dict[str, Any]) -> dict[str, int]: ...

    def _check_call(self, inputs: Mapping[int, Array], sizes: Values) -> None: ...


class Stream:
    """Made by `Model.stream`. It takes the inputs that are not state, and gives the outputs that are not."""

    def __init__(self, model: Owner, manifest: Manifest) -> None:
        self._model, self._manifest, self._lock = model, manifest, threading.Lock()
        inputs, outputs, links = manifest.inputs, manifest.outputs, manifest.state
        self._inputs = {n: spec for n, spec in enumerate(inputs[:-1]) if all(n != link.input for link in links)}
        self._outputs = {n: spec for n, spec in enumerate(outputs) if all(n != link.output for link in links)}
        self.input_names, self.output_names = (
            [spec.name for spec in side.values()] for side in (self._inputs, self._outputs)
        )
        self._workspace, self._sizes = aligned_empty(manifest.workspace_bytes), np.zeros(len(manifest.sizes), np.int64)
        self._args = (c_void_p * (len(inputs) + len(outputs) + 1))()
        self._args[len(inputs) - 1], self._args[-1] = address(model._arguments[len(inputs) - 1]), address(self._sizes)

        # A link that is not in place has two buffers, which change places after each call.
        self._buffers: list[list[Array]] = []
        self._axes: list[tuple[Formula, Formula]] = []  # each distinct length of the state, before and after a call
        for link in links:
            specs = inputs[link.input], outputs[link.output]
            room = max(prod(spec.at_capacity(manifest.sizes).shape) for spec in specs)
            self._buffers.append([aligned_empty(room, specs[0].dtype) for _ in range(1 if link.in_place else 2)])
            for pair in zip(specs[0].shape, specs[1].shape, strict=True):
                self._axes += [pair] if pair not in self._axes and not isinstance(pair[0], int) else []
        self._swapped = [n for n, link in enumerate(links) if not link.in_place]
        self.reset()

    def reset(self) -> None:
        """Start again. A tensor of the state that grows is empty, and any other is all zeros."""
        with self._lock:
            self._lengths = [Evidence(old, 0, "the empty state") for old, new in self._axes if old != new]
            self._latest: Values | None = None
            for number, link in enumerate(self._manifest.state):
                if self._manifest.inputs[link.input].shape == self._manifest.outputs[link.output].shape:
                    self._buffers[number][0].fill(0)
                self._point_at(number)

    def __call__(self, /, *inputs: Any, **named: Any) -> dict[str, Array]:
        """Take inputs by name, in order, or as one mapping. A call that raises leaves the state as it was."""
        if len(inputs) == 1 and isinstance(mapping := inputs[0], Mapping):
            inputs, named = (), {**mapping, **named}
        given = self._model._take_sizes(named) | self._model._bound_sizes
        if len(inputs) > len(self._inputs) or named.keys() - self.input_names[len(inputs) :]:
            raise TypeError(f"the stream takes ({', '.join(self.input_names)}), and keeps the model's other inputs")
        inputs = in_order("the stream", self.input_names, inputs, named)[0]
        arrays = {n: checked_input(x, spec) for (n, spec), x in zip(self._inputs.items(), inputs, strict=True)}
        with self._lock:
            sizes, count = self._sizes_for(arrays, given), len(self._manifest.inputs)
            self._model._check_call(arrays, sizes)
            dense = {n: np.require(array, self._inputs[n].dtype, ["C", "A"]) for n, array in arrays.items()}
            results = {count + n: aligned_empty(spec.at(sizes).shape, spec.dtype) for n, spec in self._outputs.items()}
            for position, array in (dense | results).items():
                self._args[position] = address(array)
            self._sizes[:] = sizes
            entry, packed = self._model.entry, self._model._packed
            assert packed is not None
            entry.runtime.repeat(entry.run_address, self._args, address(packed), address(self._workspace), 1)
            self._lengths = [Evidence(old, evaluate(new, sizes), "the stream's state") for old, new in self._axes]
            self._latest = sizes
            for number in self._swapped:
                self._buffers[number].reverse()
                self._point_at(number)
        return dict(zip(self.output_names, results.values(), strict=True))

    def state(self) -> dict[str, Array]:
        """Copies of what the latest call left, by the names of the inputs that it feeds. Before any call it is `{}`."""
        found = {}
        with self._lock:
            for link, (buffer, *_) in zip(self._manifest.state, self._buffers, strict=True):
                if self._latest is not None:
                    spec = self._manifest.outputs[link.output].at(self._latest)
                    memory = buffer[: prod(spec.shape)].reshape(spec.physical_shape)
                    found[self._manifest.inputs[link.input].name] = np.array(spec.to_logical(memory))
        return found

    def _point_at(self, number: int) -> None:
        link, buffers = self._manifest.state[number], self._buffers[number]
        self._args[link.input] = address(buffers[0])
        self._args[len(self._manifest.inputs) + link.output] = address(buffers[-1])

    def _sizes_for(self, arrays: Mapping[int, Array], given: Mapping[str, int]) -> Values:
        sizes, evidence = self._manifest.sizes, list(self._lengths)
        evidence += (
            Evidence(["size", n], given[s.name], "the keyword") for n, s in enumerate(sizes) if s.name in given
        )
        for position, array in arrays.items():
            spec = self._inputs[position]
            spec.check_shape(array.shape, what := f"input {spec.name}")
            axes = enumerate(zip(spec.shape, array.shape, strict=True))
            evidence += (Evidence(a, n, f"axis {axis} of {what}") for axis, (a, n) in axes if not isinstance(a, int))
        return infer(sizes, evidence) if sizes else ()
