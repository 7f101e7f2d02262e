"""Loading a bundle and calling its kernel."""

import os
from collections.abc import Sequence
from copy import deepcopy
from dataclasses import replace
from math import prod
from pathlib import Path
from typing import Any

import numpy as np

from tilewright.arguments import check_apart, checked_input, checked_output
from tilewright.bundle import Bundle
from tilewright.entry import Entry
from tilewright.tensors import ALIGNMENT, Array, TensorSpec, address, aligned_empty

_INPUT, _CONSTANT, _OUTPUT = range(3)  # as in python_glue.c

Buffers = tuple[Array, Array]  # a tensor's physical form, and the array whose address the kernel takes


def load(source: str | os.PathLike[str] | bytes) -> "Kernel":
    """Load a bundle from its path or its bytes. This runs the bundle's code, so load only what you trust."""
    bundle = Bundle.read(source)
    return Kernel(bundle, Entry(bundle), {})


class Kernel:
    """A loaded operator, made by `load`. Any number of threads may call it at once."""

    def __init__(self, bundle: Bundle, entry: Entry, bound: dict[int, Buffers], packed: Array | None = None) -> None:
        self.entry = entry
        self._bundle, self._bound, self._call = bundle, bound, entry.runtime.call
        names = [tensor["name"] for tensor in bundle.manifest["inputs"]]
        self._inputs = [replace(spec, name=name) for spec, name in zip(entry.inputs, names, strict=True)]
        self._unbound = [spec for position, spec in enumerate(self._inputs) if position not in bound]
        self._outputs = entry.outputs
        self._packed = packed
        # Each call in flight has its own scratch: a workspace and, unless all const inputs are bound, room to pack.
        self._workspace_bytes = -(-entry.workspace_bytes // ALIGNMENT) * ALIGNMENT
        self._scratch_bytes = self._workspace_bytes + (entry.packed_bytes if packed is None else 0)
        self._spare_scratch: list[Array] = []
        self._shapes = [np.array(spec.shape, np.int64) for spec in (*self._inputs, *self._outputs)]
        self._plan = self._make_plan()

    def __call__(self, /, *inputs: Any, out: Any = None, **named: Any) -> Any:
        """Take the unbound inputs, in order or by name. Return the output, or a tuple if there are several."""
        if named:
            inputs = self._in_order(inputs, named)
        if out is None:
            fresh = [aligned_empty(spec.shape, spec.dtype) for spec in self._outputs]
            out = fresh[0] if len(fresh) == 1 else tuple(fresh)
        try:
            scratch = self._spare_scratch.pop()
        except IndexError:
            scratch = aligned_empty(self._scratch_bytes)
        try:
            if not self._call(self._plan, scratch, inputs, out, False):
                self._call_converted(scratch, inputs, out if isinstance(out, tuple | list) else (out,))
        finally:
            self._spare_scratch.append(scratch)
        return out

    def bind(self, /, **consts: Any) -> "Kernel":
        """A kernel with these const inputs fixed and repacked. It keeps copies, so later changes do not reach it."""
        positions = {spec.name: position for position, spec in enumerate(self._inputs) if spec.const}
        bound = dict(self._bound)
        for name, value in consts.items():
            if name not in positions:
                raise TypeError(
                    f"cannot bind {name}: the const inputs of {self.name} are {', '.join(positions) or 'none'}"
                )
            spec = self._inputs[positions[name]]
            physical = spec.to_physical(checked_input(value, spec))
            bound[positions[name]] = physical, spec.argument(physical)
        packed = None
        if len(bound) == len(positions):
            packed = aligned_empty(self.entry.packed_bytes)
            self.entry.prepare([bound[i][1] if i in bound else 0 for i in range(len(self._inputs))], packed)
        return Kernel(self._bundle, self.entry, bound, packed)

    def renamed(self, input_names: Sequence[str]) -> "Kernel":
        """The same kernel with new names for all of its inputs, in order."""
        return Kernel(self._bundle.renamed(input_names), self.entry, self._bound, self._packed)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the bundle. Bound inputs are not part of it."""
        Path(path).write_bytes(self._bundle.to_bytes())

    @property
    def name(self) -> str:
        return str(self._bundle.manifest["name"])

    @property
    def manifest(self) -> dict[str, Any]:
        return deepcopy(self._bundle.manifest)

    @property
    def source(self) -> str:
        """The generated code."""
        return self._bundle.file("source").decode()

    @property
    def schedule(self) -> list[dict[str, Any]]:
        return self._bundle.schedule

    def __repr__(self) -> str:
        return f"<Kernel {self.name}({_signature(self._unbound)}) -> {_signature(self._outputs)}>"

    def __reduce__(self) -> tuple[Any, ...]:
        # The plan holds addresses, which mean nothing to another process or to a copy.
        consts = {
            self._inputs[i].name: self._inputs[i].to_logical(physical) for i, (physical, _) in self._bound.items()
        }
        return _restore, (self._bundle.to_bytes(), consts)

    def _make_plan(self) -> Array:
        """A `plan` of python_glue.c."""
        entry, specs = self.entry, (*self._inputs, *self._outputs)
        packing = (entry.prepare_address, 0) if self._packed is None else (0, address(self._packed))
        if not entry.packed_bytes:
            packing = 0, 0
        words = [entry.run_address, *packing, self._workspace_bytes, len(self._unbound), len(self._outputs), len(specs)]
        for position, (spec, shape) in enumerate(zip(specs, self._shapes, strict=True)):
            bound = address(self._bound[position][1]) if position in self._bound else 0
            role = _OUTPUT if position >= len(self._inputs) else _CONSTANT if spec.const else _INPUT
            # A tensor with a layout is always converted into memory of its own, so nothing can overlap it.
            dtype, size = (0, 0) if spec.layout else (id(spec.dtype), prod(spec.shape) * spec.dtype.itemsize)
            alignment = spec.dtype.itemsize if size else 1
            words += bound, dtype, _dlpack_dtype(spec.dtype), role, size, alignment, len(shape), address(shape)
        return np.array(words, np.int64)

    def _in_order(self, given: tuple[Any, ...], named: dict[str, Any]) -> tuple[Any, ...]:
        expected = [spec.name for spec in self._unbound[len(given) :]]
        for name in named:
            if name not in expected:
                known = any(name == spec.name for spec in self._inputs)
                fault = f"{name} is bound or given already" if known else f"it has no input {name}"
                raise TypeError(f"{self.name} takes ({_signature(self._unbound)}), and {fault}")
        if missing := [name for name in expected if name not in named]:
            raise TypeError(f"{self.name} takes ({_signature(self._unbound)}); missing: {', '.join(missing)}")
        return (*given, *[named[name] for name in expected])

    def _call_converted(self, scratch: Array, inputs: Sequence[Any], outputs: Sequence[Any]) -> None:
        """Check every argument, and copy only those that the kernel cannot use as they are."""
        self.entry.runtime.notice_torch()
        if len(inputs) != len(self._unbound):
            expected = f"{len(self._unbound)} input{'s' * (len(self._unbound) != 1)} ({_signature(self._unbound)})"
            raise TypeError(f"{self.name} takes {expected}, got {len(inputs)}")
        if len(outputs) != len(self._outputs):
            raise TypeError(f"`out` needs one array for each of ({_signature(self._outputs)}), got {len(outputs)}")
        arrays = [(spec, checked_input(value, spec)) for spec, value in zip(self._unbound, inputs, strict=True)]
        for spec, value in zip(self._outputs, outputs, strict=True):
            array = checked_output(value, spec)
            check_apart(array, spec.name, arrays)
            arrays.append((spec, array))

        count = len(inputs)
        physical = [array if _usable(array, spec) else spec.to_physical(array) for spec, array in arrays[:count]]
        physical += [
            array if _usable(array, spec) else aligned_empty(spec.physical_shape, spec.dtype)
            for spec, array in arrays[count:]
        ]
        args = [spec.argument(memory) for (spec, _), memory in zip(arrays, physical, strict=True)]
        addresses = tuple(map(address, args))
        if not self._call(self._plan, scratch, addresses[:count], addresses[count:], True):
            raise AssertionError("the runtime refused arguments that had been checked")
        for (spec, array), memory in zip(arrays[count:], physical[count:], strict=True):
            if memory is not array:
                array[...] = spec.to_logical(memory)


def _dlpack_dtype(dtype: np.dtype[Any]) -> int:
    """Code, bits and lanes, as a DLDataType holds them."""
    code = {"i": 0, "u": 1, "f": 2, "b": 6}[dtype.kind] if dtype.isbuiltin == 1 else 4  # bf16 is not NumPy's own
    return code | dtype.itemsize * 8 << 8 | 1 << 16


def _usable(array: Array, spec: TensorSpec) -> bool:
    dense = array.size > 0 and array.flags.c_contiguous and not spec.layout
    return dense and array.dtype.isnative and address(array) % array.itemsize == 0


def _signature(specs: Sequence[TensorSpec]) -> str:
    return ", ".join(f"{spec.name}: {spec.dtype}{list(spec.shape)}" for spec in specs)


def _restore(bundle: bytes, consts: dict[str, Array]) -> Kernel:
    return load(bundle).bind(**consts)
