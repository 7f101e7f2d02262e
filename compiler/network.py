"""A whole model: ordinary definitions, the order in which they are called, and where their arguments lie."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from operator import add, floordiv, mod, mul
from typing import Any, Literal, NamedTuple

import numpy as np

from compiler.ir.dtypes import DType
from compiler.ir.expr import Index, Size
from compiler.ir.program import Layout, Tensor
from compiler.ir.sizes import Formula, extent_of, formula, formula_text, larger, smaller, value_at, varies
from compiler.ranges import Sizes

ALIGNMENT = 64

_OPERATORS: dict[str, Any] = {"+": add, "*": mul, "//": floordiv, "%": mod, "min": smaller, "max": larger}

Array = np.ndarray[Any, np.dtype[Any]]


class Address(NamedTuple):
    """For an "argument", `at` is a position among the model's inputs and outputs. Otherwise it is a byte offset."""

    memory: Literal["argument", "weights", "workspace"]
    at: int
    skip: int = 0  # further bytes, as an extent made from the model's sizes


class StateLink(NamedTuple):
    """An output that feeds an input of the next call, each by position.

    If `in_place`, the output starts with the input's bytes, and no call writes those.
    """

    output: int
    input: int
    in_place: bool


class Call(NamedTuple):
    kernel: int
    addresses: tuple[Address, ...]  # of every input, then of every output
    outputs: int = 1
    sizes: tuple[int, ...] = ()  # the value of each of the kernel's sizes, as an extent made from the model's


Alternative = Mapping[int, Call | None]  # other calls for some positions; `None` leaves one out


@dataclass(frozen=True)
class Network:
    name: str
    inputs: tuple[Tensor, ...]
    outputs: tuple[Tensor, ...]
    definitions: dict[str, str]  # each kernel's text by its name; `Call.kernel` is a position in this
    calls: tuple[Call, ...]
    activation_bytes: int
    weights: tuple[Array, ...]  # they lie one after another, each aligned, and may be views of a mapped file
    # For each input `None`, or the lengths of the axes that its elements index: see `compiler.graph.index_limits`.
    index_limits: tuple[Any, ...] = ()
    sizes: tuple[Size, ...] = ()  # the model's dimensions that vary, by the user's names
    kernel_sizes: Mapping[int, tuple[Size, ...]] = field(default_factory=dict)  # `Program.sizes`, by kernel, if any
    state: tuple[StateLink, ...] = ()
    alternatives: tuple[Alternative, ...] = ()  # the most promising first; `definitions` has their kernels too

    @staticmethod
    def of(manifest: dict[str, Any]) -> "Network":
        """The network that a bundle was made from, without its weights or the counts of outputs that `text` needs."""
        sizes = sizes_from(manifest.get("sizes", ()))

        def extents(formulas: Sequence[Formula] = ()) -> tuple[int, ...]:
            return tuple(extent_from(each, sizes) for each in formulas)

        def tensor(entry: dict[str, Any]) -> Tensor:
            layout = entry["layout"] and in_order([axis for _, axis in entry["layout"]["block"]])
            return Tensor(entry["name"], DType(entry["dtype"]), extents(entry["shape"]), entry["const"], layout)

        inputs, outputs = manifest["inputs"][:-1], manifest["outputs"]  # the last input is the weights
        calls = tuple(
            Call(
                int(kernel),
                tuple(Address(m, int(at), *extents(skip)) for m, at, *skip in addresses),
                sizes=extents(*formulas),
            )
            for kernel, addresses, *formulas in manifest["calls"]
        )
        definitions = {kernel["name"]: kernel["definition"] for kernel in manifest["kernels"]}
        own = {n: sizes_from(kernel["sizes"]) for n, kernel in enumerate(manifest["kernels"]) if "sizes" in kernel}
        activation_bytes, limits = (
            int(manifest["activation_bytes"]),
            _limits_from(manifest.get("index_limits", []), sizes),
        )
        state = tuple(StateLink(int(e["output"]), int(e["input"]), e["in_place"]) for e in manifest.get("state", ()))
        interface = manifest["name"], tuple(map(tensor, inputs)), tuple(map(tensor, outputs))
        return Network(*interface, definitions, calls, activation_bytes, (), tuple(limits), sizes, own, state)

    def manifest(self, source_files: Sequence[str]) -> dict[str, Any]:
        """The fields that `of` reads, besides the interface. `source_files` names each kernel's file of C."""
        kernels: list[dict[str, Any]] = [
            {"name": name, "definition": text, "source": file}
            for (name, text), file in zip(self.definitions.items(), source_files, strict=True)
        ]
        for number, sizes in self.kernel_sizes.items():
            kernels[number]["sizes"] = described(sizes)

        def entry(call: Call) -> tuple[Any, ...]:
            formulas = [[formula(extent, self.sizes) for extent in call.sizes]] if call.sizes else []
            addresses = [[m, at, formula(skip, self.sizes)] if skip else [m, at] for m, at, skip in call.addresses]
            return call.kernel, addresses, *formulas

        def written(limits: Any) -> Any:
            if isinstance(limits, list):
                return list(map(written, limits))
            return formula(limits, self.sizes) if varies(limits) else limits

        return {
            "activation_bytes": self.activation_bytes,
            "index_limits": tuple(map(written, self.index_limits)),
            "calls": list(map(entry, self.calls)),
            "kernels": kernels,
            **({"state": [link._asdict() for link in self.state]} if self.state else {}),
        }

    def taking(self, alternatives: Sequence[Alternative] = ()) -> "Network":
        """The network with these changes, and with only the kernels that it then calls. They keep their names."""
        changes = {step: call for alternative in alternatives for step, call in alternative.items()}
        calls = [call for step, usual in enumerate(self.calls) if (call := changes.get(step, usual))]
        numbers = {old: new for new, old in enumerate(dict.fromkeys(call.kernel for call in calls))}
        return replace(
            self,
            definitions=dict([*self.definitions.items()][old] for old in numbers),
            calls=tuple(call._replace(kernel=numbers[call.kernel]) for call in calls),
            kernel_sizes={numbers[old]: sizes for old, sizes in self.kernel_sizes.items() if old in numbers},
            alternatives=(),
        )

    def params(self, kernel: int) -> dict[str, Any]:
        """The ranges with which a kernel's definition is parsed."""
        return ranges(self.kernel_sizes.get(kernel, ()))

    def call_sizes(self, call: Call, sizes: Sizes) -> dict[str, int]:
        """The kernel's sizes in this call, by its own names, when the model's are these."""
        pairs = zip(self.kernel_sizes.get(call.kernel, ()), call.sizes, strict=True)
        return {size.name: value_at(extent, sizes) for size, extent in pairs}

    @property
    def weight_bytes(self) -> int:
        return sum(aligned(array.nbytes) for array in self.weights)

    def weight_chunks(self) -> Iterator[bytes]:
        """The contents of a bundle's file of weights, a little at a time."""
        for array in self.weights:
            flags: Any = ["external_loop", "buffered", "zerosize_ok"]
            yield from (part.tobytes() for part in np.nditer(array, flags, order="C", buffersize=1 << 20))  # type: ignore[attr-defined]
            yield bytes(-array.nbytes % ALIGNMENT)

    def uses(self, kernel: int) -> int:
        return sum(call.kernel == kernel for call in self.calls)

    def text(self) -> str:
        """The calls as comments, and then the definitions."""
        names, arguments = list(self.definitions), [ascii(t.name) for t in self.inputs + self.outputs]
        lines, size_names = [], [ascii(size.name)[1:-1] for size in self.sizes]

        def pointer(memory: str, at: int, skip: int) -> str:
            name, start = (arguments[at], skip) if memory == "argument" else (memory, at + skip)
            is_whole = memory == "argument" and not skip
            return name if is_whole else f"{name}[{formula_text(formula(start, self.sizes), size_names)}:]"

        for call in self.calls:
            shown = [pointer(*address) for address in call.addresses]
            inputs, output = shown[: -call.outputs], ", ".join(shown[-call.outputs :])
            for size, extent in zip(self.kernel_sizes.get(call.kernel, ()), call.sizes, strict=True):
                inputs.append(f"{size.name}={formula_text(formula(extent, self.sizes), size_names)}")
            lines.append(f"# {output} = {names[call.kernel]}({', '.join(inputs)})\n")
        return "\n".join(["".join(lines), *self.definitions.values()])


def in_order(order: Sequence[int]) -> Layout:
    """The layout in which a tensor's axes lie in this order, outermost first."""
    return Layout(tuple(f"i{axis}" for axis in sorted(order)), tuple(Index.of(f"i{axis}") for axis in order))


def ranges(sizes: Sequence[Size]) -> dict[str, Any]:
    """The sizes as parameters."""
    return {size.name: {"min": size.low, "max": size.high} for size in sizes}


def described(sizes: Sequence[Size]) -> list[dict[str, Any]]:
    """The sizes as JSON that keeps their order."""
    return [{"name": name, **ends} for name, ends in ranges(sizes).items()]


def sizes_from(entries: Sequence[Mapping[str, Any]]) -> tuple[Size, ...]:
    return tuple(Size(str(entry["name"]), int(entry["min"]), int(entry["max"])) for entry in entries)


def extent_from(written: Formula, sizes: Sequence[Size]) -> int:
    """The inverse of `compiler.ir.sizes.formula`."""
    match written:
        case ["size", int(position)]:
            return extent_of(sizes[position])
        case [str(op), a, b]:
            extent: int = _OPERATORS[op](extent_from(a, sizes), extent_from(b, sizes))
            return extent
    return int(written)


def _limits_from(written: Any, sizes: Sequence[Size]) -> Any:
    """A formula is a list that starts with text. Any other list is an axis."""
    match written:
        case [str(), *_]:
            return extent_from(written, sizes)
        case [*parts]:
            return [_limits_from(part, sizes) for part in parts]
    return written


def aligned(size: int) -> int:
    return -(-size // ALIGNMENT) * ALIGNMENT
