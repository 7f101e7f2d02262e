"""Calling a kernel on this machine's processor. Arguments that need no conversion are checked in C."""

from math import prod
from typing import Any

import numpy as np

from tilewright.bundle import Bundle
from tilewright.entry import Entry
from tilewright.kernel import Kernel
from tilewright.tensors import ALIGNMENT, Array, address, aligned_empty, dlpack_dtype

_INPUT, _CONSTANT, _OUTPUT = range(3)  # as in python_glue.c


class CpuKernel(Kernel):
    def __init__(self, bundle: Bundle, entry: Entry, bound: dict[int, Array], packs: bool = False) -> None:
        super().__init__(bundle, bound)
        self.entry, self._call = entry, entry.runtime.call
        self._arguments = {position: self._inputs[position].argument(array) for position, array in bound.items()}
        self._packed = aligned_empty(entry.packed_bytes) if packs and self._is_fully_bound else None
        if self._packed is not None:
            entry.prepare([self._arguments.get(position, 0) for position in range(len(self._inputs))], self._packed)
        # Each call in flight has its own scratch: a workspace and, unless all const inputs are bound, room to pack.
        self._workspace_bytes = -(-entry.workspace_bytes // ALIGNMENT) * ALIGNMENT
        self._scratch_bytes = self._workspace_bytes + (entry.packed_bytes if self._packed is None else 0)
        self._spare_scratch: list[Array] = []
        self._shapes = [np.array(spec.shape, np.int64) for spec in (*self._inputs, *self._outputs)]
        self._plan = self._make_plan()

    @classmethod
    def open(cls, bundle: Bundle) -> Kernel:
        return cls(bundle, Entry(bundle), {})

    def __call__(self, /, *inputs: Any, out: Any = None, **named: Any) -> Any:
        if named:
            inputs = self._in_order(inputs, named)
        if out is None:
            out = self._fresh_outputs()
        if not self._try_call(inputs, out, False):
            self.entry.runtime.notice_torch()
            self._call_converted(inputs, out)
        return out

    def _with(self, bundle: Bundle, bound: dict[int, Array]) -> Kernel:
        return CpuKernel(bundle, self.entry, bound, packs=True)

    def _run(self, inputs: list[Array], outputs: list[Array]) -> None:
        args = [
            spec.argument(array) for spec, array in zip(self._unbound + self._outputs, inputs + outputs, strict=True)
        ]
        addresses = tuple(map(address, args))
        if not self._try_call(addresses[: len(inputs)], addresses[len(inputs) :], True):
            raise AssertionError("the runtime refused arguments that had been checked")

    def _try_call(self, inputs: tuple[Any, ...], out: Any, are_addresses: bool) -> bool:
        """Call the kernel. Gives False, and runs nothing, if the runtime cannot take the arguments as they are."""
        try:
            scratch = self._spare_scratch.pop()
        except IndexError:
            scratch = aligned_empty(self._scratch_bytes)
        try:
            return self._call(self._plan, scratch, inputs, out, are_addresses)
        finally:
            self._spare_scratch.append(scratch)

    def _make_plan(self) -> Array:
        """Fill in the struct `plan` of python_glue.c, which tells it how to check arguments and call the kernel."""
        entry, specs = self.entry, (*self._inputs, *self._outputs)
        packing = (entry.prepare_address, 0) if self._packed is None else (0, address(self._packed))
        if not entry.packed_bytes:
            packing = 0, 0
        words = [entry.run_address, *packing, self._workspace_bytes, len(self._unbound), len(self._outputs), len(specs)]
        for position, (spec, shape) in enumerate(zip(specs, self._shapes, strict=True)):
            bound = address(self._arguments[position]) if position in self._bound else 0
            role = _OUTPUT if position >= len(self._inputs) else _CONSTANT if spec.const else _INPUT
            # A tensor with a layout is always converted into memory of its own, so nothing can overlap it.
            dtype, size = (0, 0) if spec.layout else (id(spec.dtype), prod(spec.shape) * spec.dtype.itemsize)
            alignment = spec.dtype.itemsize if size else 1
            words += bound, dtype, dlpack_dtype(spec.dtype), role, size, alignment, len(shape), address(shape)
        return np.array(words, np.int64)
