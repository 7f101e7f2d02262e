"""A loaded kernel, and what calling one means on every target."""

import os
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from copy import deepcopy
from numbers import Integral
from typing import Any

from tilewright.arguments import check_apart, checked_input, checked_output, warn_of_lost_gradients
from tilewright.bundle import Bundle
from tilewright.inference import Evidence, fitting, infer
from tilewright.sizes import Values
from tilewright.targets import open_bundle
from tilewright.tensors import Array, TensorSpec, address, aligned_empty

Shape = Sequence[int]


class Kernel(ABC):
    """A loaded operator, made by `load`. Any number of threads may call it at once."""

    def __init__(self, bundle: Bundle, bound: dict[int, Array]) -> None:
        """`bound` maps the position of each const input that has been fixed to its physical form."""
        self._bundle, self._bound = bundle, bound
        self._inputs = list(bundle.manifest.inputs)
        self._outputs = list(bundle.manifest.outputs)
        self._unbound = [spec for position, spec in enumerate(self._inputs) if position not in bound]
        self._is_fully_bound = not any(spec.const for spec in self._unbound)
        self.packs = bool(bundle.manifest.packed_bytes) and not self._is_fully_bound  # in each call
        self._sizes = bundle.manifest.sizes
        self._size_positions = {size.name: position for position, size in enumerate(self._sizes)}
        # A keyword that is the name of both an input and a size means the input.
        self._size_keywords = self._size_positions.keys() - {spec.name for spec in self._inputs}
        self._bound_specs: dict[int, TensorSpec] = {}  # of what `bind` was given, at its true size
        self._bound_sizes: dict[str, int] = {}

    @classmethod
    @abstractmethod
    def open(cls, bundle: Bundle) -> "Kernel":
        """Load the bundle's code."""

    def __call__(self, /, *inputs: Any, out: Any = None, **named: Any) -> Any:
        """Take the unbound inputs, in order or by name. Return the output, or a tuple if there are several.

        Sizes that vary follow from the arguments' shapes. One that does not is given by name.
        """
        inputs, given = self._in_order_with_sizes(inputs, named)
        warn_of_lost_gradients(self.name, inputs)
        return self._call_converted(inputs, out, given)

    def bind(self, /, **consts: Any) -> "Kernel":
        """A kernel with these const inputs, or sizes, fixed. It keeps copies, so later changes do not reach it."""
        warn_of_lost_gradients(self.name, consts.values())
        return self._bound_to(consts, shares=False)

    def _bound_to(self, consts: dict[str, Any], shares: bool) -> "Kernel":
        """If it `shares` their memory in place of copying it, the caller must see to it that they do not change."""
        positions = {spec.name: position for position, spec in enumerate(self._inputs) if spec.const}
        sizes, arrays = self._bound_sizes | self._take_sizes(consts), {}
        for name, value in consts.items():
            if name not in positions:
                raise TypeError(
                    f"cannot bind {name}: the const inputs of {self.name} are {', '.join(positions) or 'none'}"
                )
            arrays[positions[name]] = checked_input(value, self._inputs[positions[name]])
        shapes = {n: each.shape for n, each in (self._bound_specs | arrays).items()}
        # A shape may leave sizes open, and then all that fit it give the same spec.
        values = [low for low, _ in next(fitting(self._sizes, self._bound_evidence(shapes, sizes)))]
        specs = {n: self._inputs[n].at(values) for n in shapes}
        kept = {n: x if shares and _usable(x, specs[n]) else specs[n].to_physical(x) for n, x in arrays.items()}
        other = self._with(self._bundle, self._bound | kept)
        other._bound_specs, other._bound_sizes = specs, sizes
        return other

    def renamed(self, input_names: Sequence[str], size_names: Sequence[str] | None = None) -> "Kernel":
        """The same kernel with new names for all of its inputs, and perhaps all of its sizes, in order."""
        other = self._with(self._bundle.renamed(input_names, size_names), self._bound)
        other._bound_specs = self._bound_specs
        other._bound_sizes = {other._sizes[self._size_positions[name]].name: n for name, n in self._bound_sizes.items()}
        return other

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the bundle. Bound inputs are not part of it."""
        self._bundle.save(path)

    @property
    def name(self) -> str:
        return self._bundle.manifest.name

    @property
    def sizes(self) -> dict[str, range]:
        """The values that each size may have. It is empty unless the kernel was tuned for a range."""
        return {size.name: range(size.low, size.high + 1) for size in self._sizes}

    @property
    def manifest(self) -> dict[str, Any]:
        """A copy of the bundle's manifest.json."""
        fleet = {"machines": self._bundle.fleet.manifest.fields["machines"]} if self._bundle.fleet else {}
        return deepcopy(self._bundle.manifest.fields | fleet)

    @property
    def source(self) -> str:
        """The generated code."""
        return self._bundle.file("source").decode()

    @property
    def schedule(self) -> list[dict[str, Any]]:
        return self._bundle.schedule

    def __repr__(self) -> str:
        kind = "Model" if self._bundle.manifest.is_model else "Kernel"
        sizes = "".join(f", {size.name}={self._bound_sizes.get(size.name, size.ends)}" for size in self._sizes)
        return f"<{kind} {self.name}({_signature(self._unbound)}) -> {_signature(self._outputs)}{sizes}>"

    def __reduce__(self) -> tuple[Any, ...]:
        # Addresses and handles mean nothing to another process or to a copy.
        consts = {self._inputs[n].name: spec.to_logical(self._bound[n]) for n, spec in self._bound_specs.items()}
        return _restore, (self._bundle.to_bytes(), consts | self._bound_sizes)

    @abstractmethod
    def _with(self, bundle: Bundle, bound: dict[int, Array]) -> "Kernel":
        """Another kernel on the same loaded code."""

    @abstractmethod
    def _run(self, inputs: list[Array], outputs: list[Array], sizes: Values = ()) -> None:
        """Fill the outputs from the unbound inputs. All are checked, and in their physical form."""

    def _check_counts(self, inputs: Sequence[Any], outputs: Sequence[Any] | None) -> None:
        if len(inputs) != len(self._unbound):
            expected = f"{len(self._unbound)} input{'s' * (len(self._unbound) != 1)} ({_signature(self._unbound)})"
            raise TypeError(f"{self.name} takes {expected}, got {len(inputs)}")
        if outputs is not None and len(outputs) != len(self._outputs):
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

    def _in_order_with_sizes(
        self, inputs: tuple[Any, ...], named: dict[str, Any]
    ) -> tuple[tuple[Any, ...], dict[str, int]]:
        """The inputs, and the sizes that are given by name. Those are taken out of `named`."""
        given = self._take_sizes(named) if self._sizes else {}
        return self._in_order(inputs, named) if named else inputs, given

    def _take_sizes(self, named: dict[str, Any]) -> dict[str, int]:
        given = {}
        for name in self._size_keywords:
            if name in named:
                value = given[name] = named.pop(name)
                if type(value) is not int:
                    if isinstance(value, bool) or not isinstance(value, Integral):
                        raise TypeError(f"the size {name} must be a whole number, got {type(value).__name__}")
                    given[name] = int(value)
        return given

    def _sizes_for(
        self, inputs: Sequence[Shape | None], outputs: Sequence[Shape | None], given: Mapping[str, int]
    ) -> Values:
        """The sizes of a call, from the shapes of the unbound inputs and of the outputs, if the caller has any."""
        if not self._sizes:
            return ()
        evidence = self._bound_evidence({n: spec.shape for n, spec in self._bound_specs.items()}, self._bound_sizes)
        evidence += [Evidence(["size", self._size_positions[name]], n, "the keyword") for name, n in given.items()]
        evidence += _axes(zip(self._unbound, inputs, strict=True), "input")
        evidence += _axes(zip(self._outputs, outputs, strict=False), "output")
        return infer(self._sizes, evidence)

    def _bound_evidence(self, shapes: Mapping[int, Shape], sizes: Mapping[str, int]) -> list[Evidence]:
        evidence = [Evidence(["size", self._size_positions[name]], n, "`bind`") for name, n in sizes.items()]
        return evidence + _axes(((self._inputs[n], shape) for n, shape in shapes.items()), "the bound input")

    def _call_converted(self, inputs: Sequence[Any], out: Any, given: Mapping[str, int]) -> Any:
        """Check every argument, and copy only those that the kernel cannot use as they are. Gives the outputs."""
        outputs = as_sequence(out)
        self._check_counts(inputs, outputs)
        arrays = [(spec, checked_input(value, spec)) for spec, value in zip(self._unbound, inputs, strict=True)]
        for spec, value in zip(self._outputs, outputs or (), strict=False):
            array = checked_output(value, spec)
            check_apart(array, spec.name, arrays)
            arrays.append((spec, array))

        count, shapes = len(inputs), [array.shape for _, array in arrays]
        sizes = self._sizes_for(shapes[:count], shapes[count:], given)
        arrays = [(spec.at(sizes), array) for spec, array in arrays]
        if out is None:
            specs = [spec.at(sizes) for spec in self._outputs]
            out = fresh_outputs(specs)
            arrays += zip(specs, as_sequence(out) or (), strict=True)

        physical = [array if _usable(array, spec) else spec.to_physical(array) for spec, array in arrays[:count]]
        physical += [
            array if _usable(array, spec) else aligned_empty(spec.physical_shape, spec.dtype)
            for spec, array in arrays[count:]
        ]
        self._run(physical[:count], physical[count:], sizes)
        for (spec, array), memory in zip(arrays[count:], physical[count:], strict=True):
            if memory is not array:
                array[...] = spec.to_logical(memory)
        return out


def as_sequence(out: Any) -> Sequence[Any] | None:
    """`out` may be the only output itself."""
    return out if out is None or isinstance(out, tuple | list) else (out,)


def fresh_outputs(specs: Sequence[TensorSpec]) -> Any:
    fresh = [aligned_empty(spec.shape, spec.dtype) for spec in specs]
    return fresh[0] if len(fresh) == 1 else tuple(fresh)


def _axes(tensors: Iterable[tuple[TensorSpec, Shape | None]], role: str) -> list[Evidence]:
    evidence = []
    for spec, shape in tensors:
        if spec.varies and shape is not None:
            spec.check_shape(shape, what := f"{role} {spec.name}")
            axes = enumerate(zip(spec.shape, shape, strict=True))
            evidence += [Evidence(a, n, f"axis {axis} of {what}") for axis, (a, n) in axes if not isinstance(a, int)]
    return evidence


def _usable(array: Array, spec: TensorSpec) -> bool:
    dense = array.size > 0 and array.flags.c_contiguous and not spec.layout
    return dense and array.dtype.isnative and address(array) % array.itemsize == 0


def _signature(specs: Sequence[TensorSpec]) -> str:
    return ", ".join(f"{spec.name}: {spec.dtype}[{spec.shape_text}]" for spec in specs)


def _restore(bundle: bytes, consts: dict[str, Any]) -> Any:
    return open_bundle(Bundle.read(bundle)).bind(**consts)
