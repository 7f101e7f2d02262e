"""A loaded kernel, and what calling one means on every target."""

import os
from abc import ABC, abstractmethod
from collections.abc import Sequence
from copy import deepcopy
from typing import Any

from tilewright.arguments import check_apart, checked_input, checked_output
from tilewright.bundle import Bundle
from tilewright.targets import open_bundle
from tilewright.tensors import Array, TensorSpec, address, aligned_empty


class Kernel(ABC):
    """A loaded operator, made by `load`. Any number of threads may call it at once."""

    def __init__(self, bundle: Bundle, bound: dict[int, Array]) -> None:
        """`bound` maps the position of each const input that has been fixed to its physical form."""
        self._bundle, self._bound = bundle, bound
        self._inputs = list(bundle.manifest.inputs)
        self._outputs = list(bundle.manifest.outputs)
        self._unbound = [spec for position, spec in enumerate(self._inputs) if position not in bound]
        self._is_fully_bound = not any(spec.const for spec in self._unbound)

    @classmethod
    @abstractmethod
    def open(cls, bundle: Bundle) -> "Kernel":
        """Load the bundle's code."""

    def __call__(self, /, *inputs: Any, out: Any = None, **named: Any) -> Any:
        """Take the unbound inputs, in order or by name. Return the output, or a tuple if there are several."""
        out = self._fresh_outputs() if out is None else out
        self._call_converted(self._in_order(inputs, named) if named else inputs, out)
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
            bound[positions[name]] = spec.to_physical(checked_input(value, spec))
        return self._with(self._bundle, bound)

    def renamed(self, input_names: Sequence[str]) -> "Kernel":
        """The same kernel with new names for all of its inputs, in order."""
        return self._with(self._bundle.renamed(input_names), self._bound)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the bundle. Bound inputs are not part of it."""
        self._bundle.save(path)

    @property
    def name(self) -> str:
        return self._bundle.manifest.name

    @property
    def manifest(self) -> dict[str, Any]:
        """A copy of the bundle's manifest.json."""
        return deepcopy(self._bundle.manifest.fields)

    @property
    def source(self) -> str:
        """The generated code."""
        return self._bundle.file("source").decode()

    @property
    def schedule(self) -> list[dict[str, Any]]:
        return self._bundle.schedule

    def __repr__(self) -> str:
        kind = "Model" if self._bundle.manifest.is_model else "Kernel"
        return f"<{kind} {self.name}({_signature(self._unbound)}) -> {_signature(self._outputs)}>"

    def __reduce__(self) -> tuple[Any, ...]:
        # Addresses and handles mean nothing to another process or to a copy.
        bound = {} if self._bundle.manifest.is_model else self._bound  # a model's weights are in its bundle
        consts = {self._inputs[n].name: self._inputs[n].to_logical(physical) for n, physical in bound.items()}
        return _restore, (self._bundle.to_bytes(), consts)

    @abstractmethod
    def _with(self, bundle: Bundle, bound: dict[int, Array]) -> "Kernel":
        """Another kernel on the same loaded code."""

    @abstractmethod
    def _run(self, inputs: list[Array], outputs: list[Array]) -> None:
        """Fill the outputs from the unbound inputs. All are checked, and in their physical form."""

    def _fresh_outputs(self) -> Any:
        fresh = [aligned_empty(spec.shape, spec.dtype) for spec in self._outputs]
        return fresh[0] if len(fresh) == 1 else tuple(fresh)

    def _check_counts(self, inputs: Sequence[Any], outputs: Sequence[Any]) -> None:
        if len(inputs) != len(self._unbound):
            expected = f"{len(self._unbound)} input{'s' * (len(self._unbound) != 1)} ({_signature(self._unbound)})"
            raise TypeError(f"{self.name} takes {expected}, got {len(inputs)}")
        if len(outputs) != len(self._outputs):
            raise TypeError(f"`out` needs one array for each of ({_signature(self._outputs)}), got {len(outputs)}")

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

    def _call_converted(self, inputs: Sequence[Any], out: Any) -> None:
        """Check every argument, and copy only those that the kernel cannot use as they are."""
        outputs = out if isinstance(out, tuple | list) else (out,)
        self._check_counts(inputs, outputs)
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
        self._run(physical[:count], physical[count:])
        for (spec, array), memory in zip(arrays[count:], physical[count:], strict=True):
            if memory is not array:
                array[...] = spec.to_logical(memory)


def _usable(array: Array, spec: TensorSpec) -> bool:
    dense = array.size > 0 and array.flags.c_contiguous and not spec.layout
    return dense and array.dtype.isnative and address(array) % array.itemsize == 0


def _signature(specs: Sequence[TensorSpec]) -> str:
    return ", ".join(f"{spec.name}: {spec.dtype}{list(spec.shape)}" for spec in specs)


def _restore(bundle: bytes, consts: dict[str, Array]) -> Any:
    return open_bundle(Bundle.read(bundle)).bind(**consts)
