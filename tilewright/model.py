"""A whole network. It is one kernel whose weights come in its bundle, and whose arguments go by name."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from tilewright.arguments import checked_input
from tilewright.bundle import Bundle
from tilewright.cpu import CpuKernel
from tilewright.entry import Entry
from tilewright.kernel import Kernel
from tilewright.tensors import Array, TensorSpec


class Model(CpuKernel):
    """Made by `load`. Any number of threads may call it at once."""

    def __init__(self, bundle: Bundle, entry: Entry) -> None:
        weights = entry.inputs[-1].to_physical(np.frombuffer(bundle.file("weights"), np.uint8))
        # The bundle keeps the aligned copy in place of its own.
        files: dict[str, Any] = bundle.files | {bundle.manifest["weights"]: weights.data}
        super().__init__(Bundle(bundle.manifest, files), entry, {len(entry.inputs) - 1: weights}, packs=True)
        self.input_names = [spec.name for spec in self._unbound]
        self.output_names = [spec.name for spec in self._outputs]
        limits = enumerate(bundle.manifest.get("index_limits", ()))
        self._index_limits = {position: np.array(each) for position, each in limits if each is not None}

    def __call__(self, /, *inputs: Any, **named: Any) -> dict[str, Any]:
        """Take inputs by name, in order, or as one mapping. `out` is a mapping with an array for every output."""
        out = None if "out" in self.input_names and "out" in named and not inputs else named.pop("out", None)
        if len(inputs) == 1 and isinstance(mapping := inputs[0], Mapping):
            inputs, named = (), {**mapping, **named}
        if out is not None and not (isinstance(out, Mapping) and out.keys() == set(self.output_names)):
            raise TypeError(f"`out` must be a dict with an array for each of {', '.join(self.output_names)}")
        inputs = self._in_order(inputs, named)
        for position, limits in self._index_limits.items():
            _check_indices(inputs[position], self._unbound[position], limits)
        results = super().__call__(*inputs, out=None if out is None else tuple(out[name] for name in self.output_names))
        return dict(zip(self.output_names, results if isinstance(results, tuple) else [results], strict=True))

    def bind(self, /, **consts: Any) -> Kernel:
        if consts:
            raise TypeError(f"cannot bind {', '.join(consts)}: a model's weights are bound already")
        return self

    def _with(self, bundle: Bundle, bound: dict[int, Array]) -> Kernel:
        return Model(bundle, self.entry)

    def __reduce__(self) -> tuple[Any, ...]:
        from tilewright.loading import load

        return load, (self._bundle.to_bytes(),)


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
