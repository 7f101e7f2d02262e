"""A loaded model. It is called like a kernel, but its weights come from its bundle and its outputs go by name."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from tilewright.arguments import checked_input
from tilewright.bundle import Bundle
from tilewright.cpu import CpuKernel
from tilewright.entry import Entry
from tilewright.errors import damaged
from tilewright.kernel import Kernel
from tilewright.sizes import Values, evaluate
from tilewright.stream import Stream
from tilewright.tensors import Array, TensorSpec
from tilewright.weights import Weights


class ModelCalls(Kernel):
    """What calling a model means on every target. The kernel class of a target comes after it among the bases."""

    def _note_interface(self) -> None:
        self.input_names = [spec.name for spec in self._unbound]
        self.output_names = [spec.name for spec in self._outputs]
        limits = enumerate(self._bundle.manifest.index_limits)
        self._index_limits = {position: each for position, each in limits if each is not None}
        self._fixed_limits = {n: np.array(each) for n, each in self._index_limits.items() if not _varies(each)}

    def __call__(self, /, *inputs: Any, **named: Any) -> dict[str, Any]:
        """Take inputs by name, in order, or as one mapping. `out` is a mapping with an array for every output."""
        out = None if "out" in self.input_names and "out" in named and not inputs else named.pop("out", None)
        if len(inputs) == 1 and isinstance(mapping := inputs[0], Mapping):
            inputs, named = (), {**mapping, **named}
        if out is not None and not (isinstance(out, Mapping) and out.keys() == set(self.output_names)):
            raise TypeError(f"`out` must be a dict with an array for each of {', '.join(self.output_names)}")
        given = self._take_sizes(named)
        inputs = self._in_order(inputs, named)
        outputs = None if out is None else tuple(out[name] for name in self.output_names)
        for position, limits in self._limits_for(inputs, outputs, given).items():
            self._check_indices(inputs[position], self._unbound[position], limits)
        results = super().__call__(*inputs, out=outputs, **given)
        return dict(zip(self.output_names, results if isinstance(results, tuple) else [results], strict=True))

    def bind(self, /, **consts: Any) -> Kernel:
        bindable = self._size_keywords | {spec.name for spec in self._inputs[:-1] if spec.const}
        if others := [name for name in consts if name not in bindable]:
            raise TypeError(f"cannot bind {', '.join(others)}: a model's weights are bound already")
        return super().bind(**consts) if consts else self

    def _check_indices(self, value: Any, spec: TensorSpec, limits: Array) -> None:
        _check_indices(value, spec, limits)

    def _limits_for(
        self, inputs: tuple[Any, ...], outputs: tuple[Any, ...] | None, given: dict[str, int]
    ) -> dict[int, Array]:
        if len(self._fixed_limits) == len(self._index_limits):
            return self._fixed_limits
        self._check_counts(inputs, outputs)
        sizes = self._sizes_for([np.shape(x) for x in inputs], [np.shape(y) for y in outputs or ()], given)
        return {position: np.array(_limits_at(each, sizes)) for position, each in self._index_limits.items()}


class Model(ModelCalls, CpuKernel):
    """Made by `load`. Any number of threads may call it at once."""

    def __init__(self, bundle: Bundle, entry: Entry, bound: dict[int, Array] | None = None) -> None:
        self._weights = weights_of(bundle)
        super().__init__(bundle, entry, (bound or {}) | {len(entry.inputs) - 1: self._weights.array}, packs=True)
        # Most weights have just been repacked, and calls read only that copy. The others are paged in again on use.
        self._weights.release_pages()
        self._note_interface()

    @classmethod
    def open(cls, bundle: Bundle) -> Kernel:
        return cls(bundle, Entry(bundle))

    def __call__(self, /, *inputs: Any, **named: Any) -> dict[str, Any]:
        """Take inputs by name, in order, or as one mapping. `out` is a mapping with an array for every output."""
        self._weights.check_unchanged()
        return super().__call__(*inputs, **named)

    def stream(self) -> Stream:
        """A caller that keeps the model's state between calls, starting empty. All streams share the weights."""
        if not self._bundle.manifest.state:
            raise TypeError(f"{self.name} has no state: tune it with `state`, as in --state 'present.*=past.*'")
        return Stream(self, self._bundle.manifest)

    def _check_call(self, inputs: Mapping[int, Array], sizes: Values) -> None:
        for position in self._index_limits.keys() & inputs.keys():
            limits = np.array(_limits_at(self._index_limits[position], sizes))
            _check_indices(inputs[position], self._inputs[position], limits)
        self._weights.check_unchanged()

    def _with(self, bundle: Bundle, bound: dict[int, Array]) -> Kernel:
        return Model(bundle, self.entry, bound)


def weights_of(bundle: Bundle) -> Weights:
    if bundle.weights is None:
        raise damaged(f"it has no {bundle.manifest.roles['weights']}")
    bundle.weights.check_unchanged()
    return bundle.weights


def _varies(limits: Any) -> bool:
    """Limits are nested lists of numbers and formulas, and only a formula holds a string."""
    return any(map(_varies, limits)) if isinstance(limits, list) else isinstance(limits, str)


def _limits_at(limits: Any, sizes: Values) -> Any:
    if isinstance(limits, list) and not (limits and isinstance(limits[0], str)):
        return [_limits_at(each, sizes) for each in limits]
    return evaluate(limits, sizes)


def _check_indices(value: Any, spec: TensorSpec, limits: Array) -> None:
    """A negative index counts from the end, and a limit of 0 marks an element that is no index."""
    indices = checked_input(value, spec)
    outside = ~((indices > -limits - 1) & (indices < limits)) & (limits > 0)
    if outside.any():
        at = tuple(map(int, np.argwhere(outside)[0]))
        limit = np.broadcast_to(limits, indices.shape)[at]
        raise ValueError(
            f"{spec.name}{list(at)} is {indices[at]}, but it indexes a table of {limit} rows, "
            f"so it must be from {-limit} to {limit - 1}"
        )
