"""Running a `Jit`'s kernel on tensors, with nothing recorded."""

from collections.abc import Sequence
from functools import partial
from operator import attrgetter
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
import torch

from tilewright.kernel import Kernel, as_sequence
from tilewright.pytorch.watching import Watch, WhileUnchanged
from tilewright.specialising import Built, Specialiser

Packings = WhileUnchanged[list[Kernel]]  # the bound kernel, or nothing while the tensors have been seen only once

_packings: WeakKeyDictionary[Kernel, Packings] = WeakKeyDictionary()
_is_cuda = attrgetter("is_cuda")


def torch_type(dtype: np.dtype[Any]) -> torch.dtype:
    return getattr(torch, dtype.name)


def run(jit: Specialiser, *inputs: torch.Tensor) -> Any:
    on_gpu = next(filter(_is_cuda, inputs), None)
    built = (jit if on_gpu is None else jit.on_cuda).built_for(inputs)
    if built.on_tensors is None:
        built.on_tensors = _Call(built, jit.is_model, (inputs[0] if on_gpu is None else on_gpu).device)
    return built.on_tensors(inputs)


class _Call:
    """For one set of shapes. All that can be is worked out beforehand, since a call may take only microseconds."""

    def __init__(self, built: Built, is_model: bool, device: torch.device) -> None:
        self._kernel = kernel = built.kernel
        self._allocators = [  # keywords, or a shape as one tuple, would each add half a microsecond
            partial(torch.empty(0, dtype=torch_type(spec.dtype), device=device).new_empty, *(spec.shape or [()]))
            for spec in built.outputs
        ]
        self._output_names = [spec.name for spec in built.outputs] if is_model else None
        self._consts = {n: spec.name for n, spec in enumerate(kernel._unbound) if spec.const}
        self._others = [n for n, spec in enumerate(kernel._unbound) if not spec.const]
        self._packings = _packings.setdefault(kernel, WhileUnchanged()) if kernel.packs else None

    def __call__(self, inputs: Sequence[torch.Tensor]) -> Any:
        out = self._allocators[0]() if len(self._allocators) == 1 else tuple([make() for make in self._allocators])
        if self._output_names:
            self._kernel(*inputs, out=dict(zip(self._output_names, as_sequence(out) or (), strict=True)))
        elif self._packings is None:
            self._kernel(*inputs, out=out)
        else:
            self._with_packing(self._packings, inputs, out)
        return out

    def _with_packing(self, packings: Packings, inputs: Sequence[torch.Tensor], out: Any) -> None:
        """Const inputs are packed in every call, until they have been seen twice and are sure not to have changed."""
        consts = [*map(inputs.__getitem__, self._consts)]
        is_dense = all(map(torch.Tensor.is_contiguous, consts))
        if is_dense and (bound := packings.get(consts)) is not None:
            if not bound:
                bound.append(self._kernel._bound_to(dict(zip(self._consts.values(), consts, strict=True)), shares=True))
            bound[0](*map(inputs.__getitem__, self._others), out=out)
            return
        self._kernel(*inputs, out=out)
        is_learning = any(x.grad is not None for x in consts if x.is_leaf)  # a watch would cost each step a copy
        if is_dense and not is_learning and all(x.is_cpu for x in consts) and (watch := Watch.exact(consts)):
            packings.put(consts, watch, [])
