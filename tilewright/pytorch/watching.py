"""Keeping what was made from some tensors, such as packed weights, for as long as those stay unchanged.

A tensor's version counter misses writes through `.data`. So the watch takes a lazy clone, which shares the tensor's
memory until either is written to: any write through PyTorch then moves the tensor to another address.

That cannot be done to memory that PyTorch does not own alone, such as a mapped file's or a NumPy array's. There the
watch goes by the address, the version counter, and a sample of the elements.
"""

import weakref
from collections.abc import Sequence
from contextlib import suppress
from types import SimpleNamespace
from typing import Generic, TypeVar

import numpy as np
import torch

T = TypeVar("T")

SAMPLES = 512  # words of each tensor that cannot be cloned lazily

_WORD = 4
# All of memory as one array, so that the samples of every tensor are read in one call. It starts at the second word.
_MEMORY = np.asarray(
    SimpleNamespace(__array_interface__={"data": (_WORD, True), "shape": (1 << 56,), "typestr": "u4", "version": 3})
)


class Watch:
    def __init__(self, tensors: Sequence[torch.Tensor]) -> None:
        clones = list(map(_lazy_clone, tensors))
        self._sampled = [position for position, clone in enumerate(clones) if clone is None]
        self._counted = [position for position in self._sampled if not tensors[position].is_inference()]
        # While these live, no other tensor can come to have one of the addresses.
        self._kept = [x.detach() if clone is None else clone for x, clone in zip(tensors, clones, strict=True)]
        self._words = np.concatenate([np.empty(0, np.intp), *(_sampled_words(tensors[n]) for n in self._sampled)])
        self._marks, self._sample = self._marks_of(tensors), _MEMORY[self._words].tobytes()

    @staticmethod
    def exact(tensors: Sequence[torch.Tensor]) -> "Watch | None":
        """A watch, if one can be had that is sure to notice every write."""
        watch = Watch(tensors) if all(x.untyped_storage().resizable() for x in tensors) else None
        return watch if watch and not watch._sampled else None

    def holds(self, tensors: Sequence[torch.Tensor]) -> bool:
        return self._marks_of(tensors) == self._marks and (
            not self._sampled or _MEMORY[self._words].tobytes() == self._sample
        )

    def _marks_of(self, tensors: Sequence[torch.Tensor]) -> list[int]:
        addresses = [*map(torch.Tensor.const_data_ptr, tensors)]
        return addresses + [tensors[n]._version for n in self._counted] if self._counted else addresses


class WhileUnchanged(Generic[T]):
    """A value for each list of tensors. It goes when one of them is changed or freed."""

    def __init__(self) -> None:
        self._entries: dict[tuple[int, ...], tuple[Watch, T, list[weakref.ref[torch.Tensor]]]] = {}

    def get(self, tensors: Sequence[torch.Tensor]) -> T | None:
        entry = self._entries.get(key := tuple(map(id, tensors)))
        if entry and entry[0].holds(tensors):
            return entry[1]
        self._entries.pop(key, None)
        return None

    def put(self, tensors: Sequence[torch.Tensor], watch: Watch, value: T) -> None:
        key, entries = tuple(map(id, tensors)), self._entries
        entries[key] = watch, value, [weakref.ref(x, lambda _: entries.pop(key, None)) for x in tensors]


def _lazy_clone(tensor: torch.Tensor) -> torch.Tensor | None:
    """`Tensor.numpy` makes a storage unresizable, and an array's writes would go unseen."""
    with suppress(RuntimeError):
        return torch._lazy_clone(tensor.detach()) if tensor.untyped_storage().resizable() else None
    return None


def _sampled_words(tensor: torch.Tensor) -> np.ndarray:
    """Positions in `_MEMORY`, spread over the tensor, in every column and row as far as they go."""
    if not tensor.numel():
        return np.empty(0, np.intp)
    last = sum((size - 1) * stride for size, stride in zip(tensor.shape, tensor.stride(), strict=True))
    start = tensor.const_data_ptr()
    first, end = start // _WORD - 1, (start + (last + 1) * tensor.element_size() - 1) // _WORD
    return np.arange(first, end, (end - first - 1) // SAMPLES + 1 | 1)
