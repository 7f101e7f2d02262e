"""The check of a model that came as a stored graph, which has neither its weights nor an original to compare with.

This finds a stray access, and a read of memory that nothing wrote. Whoever sent the graph compares its values: the
`torch.compile` back end does so with eager PyTorch.
"""

from collections.abc import Sequence
from math import prod

import numpy as np

from tilewright.bundle import Bundle
from tilewright.tensors import Array, TensorSpec
from tuner.measure.harness import JUNK, described
from tuner.model_check.harness import ModelHarness, loaded

_PERIOD = 10_007  # larger inputs repeat


class GraphHarness(ModelHarness):
    def prepare(self, extra_roundings: int) -> None:
        """There is nothing to expect."""

    def _check(self, bundle: Bundle) -> str | None:
        at = loaded(bundle)
        for sizes in self._checked_sizes[:2]:
            entry = at(sizes)
            inputs = self._example(entry.inputs[:-1])
            (one, first), (other, second) = (self._guarded_run(bundle, entry, inputs, junk) for junk in JUNK)
            changed = [
                spec.name for spec, a, b in zip(entry.outputs, first, second, strict=True) if a.tobytes() != b.tobytes()
            ]
            if fault := one or other or (changed and f"{changed[0]} depends on memory that was never written"):
                return f"{described(sizes)}{fault}"
        return None

    def _example(self, specs: Sequence[TensorSpec]) -> Sequence[Array]:
        return plausible_inputs(specs)


def plausible_inputs(specs: Sequence[TensorSpec]) -> list[Array]:
    """Weights are scaled as a network's are, so that values neither die away nor overflow from layer to layer."""
    rng = np.random.default_rng(0)

    def drawn(spec: TensorSpec) -> Array:
        values = rng.integers(0, 2, _PERIOD) if spec.dtype.kind in "iub" else rng.standard_normal(_PERIOD)
        scale = prod(spec.shape[1:]) ** -0.5 if spec.const and spec.dtype.kind not in "iub" else 1
        return np.resize((values * scale).astype(spec.dtype), spec.shape)

    return list(map(drawn, specs))
