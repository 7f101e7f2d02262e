"""Calling a kernel on this machine's processor. Arguments that need no conversion are checked in C."""

import sys
from collections.abc import Mapping
from math import prod
from typing import Any, NamedTuple

import numpy as np

from tilewright.arguments import warn_of_lost_gradients
from tilewright.bundle import Bundle
from tilewright.entry import Entry
from tilewright.kernel import Kernel, as_sequence, fresh_outputs
from tilewright.sizes import Values, bare_size
from tilewright.tensors import ALIGNMENT, Array, TensorSpec, address, aligned_empty, dlpack_dtype

_INPUT, _CONSTANT, _OUTPUT = range(3)  # as in python_glue.c
_HEAD_WORDS, _ARGUMENT_WORDS = 7, 8  # of its structs `plan` and `argument`
_MOST_PLANS = 4096  # for one kernel whose sizes vary; each takes about a kilobyte


class _Plan(NamedTuple):
    """How to make calls at one set of sizes."""

    words: Array  # the struct `plan` of python_glue.c
    outputs: list[TensorSpec]


class CpuKernel(Kernel):
    def __init__(self, bundle: Bundle, entry: Entry, bound: dict[int, Array], packs: bool = False) -> None:
        super().__init__(bundle, bound)
        self.entry, self._call, self._name = entry, entry.runtime.call, self.name
        self._arguments = {position: self._inputs[position].argument(array) for position, array in bound.items()}
        self._packed = aligned_empty(entry.packed_bytes) if packs and self._is_fully_bound else None
        if self._packed is not None:
            entry.prepare([self._arguments.get(position, 0) for position in range(len(self._inputs))], self._packed)
        # Each call in flight has its own scratch: a workspace and, unless all const inputs are bound, room to pack.
        self._workspace_bytes = -(-entry.workspace_bytes // ALIGNMENT) * ALIGNMENT
        self._scratch_bytes = self._workspace_bytes + (entry.packed_bytes if self._packed is None else 0)
        self._spare_scratch: list[Array] = []
        self._only_plan = None if self._sizes else self._make_plan(())
        self._plans: dict[tuple[Any, ...], _Plan] = {}
        self._key_inputs, self._key_has_outputs = self._choose_key()

    @classmethod
    def open(cls, bundle: Bundle) -> Kernel:
        return cls(bundle, Entry(bundle), {})

    def __call__(self, /, *inputs: Any, out: Any = None, **named: Any) -> Any:
        if named:
            inputs, named = self._in_order_with_sizes(inputs, named)
        if "torch" in sys.modules:
            warn_of_lost_gradients(self._name, inputs)
        if plan := self._only_plan or self._find_plan(inputs, out, named):
            results = fresh_outputs(plan.outputs) if out is None else out
            if self._try_call(plan, inputs, results, False):
                return results
        self.entry.runtime.notice_torch()
        return self._call_converted(inputs, out, named)

    def _with(self, bundle: Bundle, bound: dict[int, Array]) -> Kernel:
        return CpuKernel(bundle, self.entry, bound, packs=True)

    def _run(self, inputs: list[Array], outputs: list[Array], sizes: Values = ()) -> None:
        args = [
            spec.argument(array) for spec, array in zip(self._unbound + self._outputs, inputs + outputs, strict=True)
        ]
        addresses = tuple(map(address, args))
        plan = self._only_plan or self._plans.get(key := (None, sizes)) or self._remember(key, sizes)
        if not self._try_call(plan, addresses[: len(inputs)], addresses[len(inputs) :], True):
            raise AssertionError("the runtime refused arguments that had been checked")

    def _try_call(self, plan: _Plan, inputs: tuple[Any, ...], out: Any, are_addresses: bool) -> bool:
        """Call the kernel. Gives False, and runs nothing, if the runtime cannot take the arguments as they are."""
        try:
            scratch = self._spare_scratch.pop()
        except IndexError:
            scratch = aligned_empty(self._scratch_bytes)
        try:
            return self._call(plan.words, scratch, inputs, out, are_addresses)
        finally:
            self._spare_scratch.append(scratch)

    def _choose_key(self) -> tuple[list[int], bool]:
        """Which unbound inputs' shapes tell one plan from another, and whether the outputs' are needed too.

        The runtime compares every argument with the plan, so a key needs only enough shapes to determine the sizes.
        """
        missing = set(range(len(self._sizes))) - {bare_size(n) for at in self._bound for n in self._inputs[at].shape}
        chosen = []
        for position, spec in enumerate(self._unbound):
            if found := missing & set(map(bare_size, spec.shape)):
                missing -= found
                chosen.append(position)
        return ([n for n, spec in enumerate(self._unbound) if spec.varies], True) if missing else (chosen, False)

    def _find_plan(self, inputs: tuple[Any, ...], out: Any, given: Mapping[str, int]) -> _Plan | None:
        """Gives `None` if the arguments are not arrays or do not fit, and leaves it to the slow path to say why."""
        try:
            key: tuple[Any, ...] = tuple(given.items()) if given else ()
            for position in self._key_inputs:
                key += inputs[position].shape
            if self._key_has_outputs and out is not None:
                for output in out if type(out) is tuple else (out,):
                    key += output.shape
            if plan := self._plans.get(key):
                return plan
            sizes = self._sizes_for([x.shape for x in inputs], [y.shape for y in as_sequence(out) or ()], given)
        except (AttributeError, IndexError, TypeError, ValueError):
            return None
        return self._remember(key, sizes)

    def _remember(self, key: tuple[Any, ...], sizes: Values) -> _Plan:
        if len(self._plans) >= _MOST_PLANS:
            self._plans.clear()  # one step, so it needs no lock, and a call in flight holds on to its own plan
        plan = self._plans[key] = self._make_plan(sizes)
        return plan

    def _make_plan(self, sizes: Values) -> _Plan:
        """The struct tells python_glue.c how to check arguments and call the kernel. What it points to follows it."""
        entry, specs = self.entry, [spec.at(sizes) for spec in self._inputs + self._outputs]
        packing = (entry.prepare_address, 0) if self._packed is None else (0, address(self._packed))
        if not entry.packed_bytes:
            packing = 0, 0
        count, numbers = len(specs) + bool(sizes), [*(n for spec in specs for n in spec.shape), *sizes]
        memory = np.empty(_HEAD_WORDS + count * _ARGUMENT_WORDS + len(numbers), np.int64)
        number = address(memory) + memory.nbytes - len(numbers) * memory.itemsize
        words = [entry.run_address, *packing, self._workspace_bytes, len(self._unbound), len(self._outputs), count]
        for position, spec in enumerate(specs):
            bound = address(self._arguments[position]) if position in self._bound else 0
            role = _OUTPUT if position >= len(self._inputs) else _CONSTANT if spec.const else _INPUT
            # A tensor with a layout is always converted into memory of its own, so nothing can overlap it.
            dtype, size = (0, 0) if spec.layout else (id(spec.dtype), prod(spec.shape) * spec.dtype.itemsize)
            alignment = spec.dtype.itemsize if size else 1
            words += bound, dtype, dlpack_dtype(spec.dtype), role, size, alignment, len(spec.shape), number
            number += len(spec.shape) * memory.itemsize
        if sizes:
            # To the glue they are one more bound input, so that of any earlier bundle can pass them.
            words += number, 0, 0, _INPUT, 0, 1, 0, 0
        memory[:] = words + numbers
        return _Plan(memory, specs[len(self._inputs) :])
