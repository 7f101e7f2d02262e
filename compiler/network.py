"""A whole model: ordinary definitions, the order in which they are called, and where their arguments lie."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import numpy as np

from compiler.ir.dtypes import DType
from compiler.ir.program import Tensor

ALIGNMENT = 64

Array = np.ndarray[Any, np.dtype[Any]]


class Address(NamedTuple):
    """For an "argument", `at` is a position among the model's inputs and outputs. Otherwise it is a byte offset."""

    memory: Literal["argument", "weights", "workspace"]
    at: int


class Call(NamedTuple):
    kernel: int
    addresses: tuple[Address, ...]  # of every input, then of every output
    outputs: int = 1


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

    @staticmethod
    def of(manifest: dict[str, Any]) -> "Network":
        """The network that a bundle was made from, without its weights or the counts of outputs that `text` needs."""
        inputs, outputs = (
            tuple(Tensor(t["name"], DType(t["dtype"]), tuple(map(int, t["shape"]))) for t in side if not t["const"])
            for side in (manifest["inputs"], manifest["outputs"])
        )
        calls = (
            Call(int(kernel), tuple(Address(m, int(at)) for m, at in addresses))
            for kernel, addresses in manifest["calls"]
        )
        definitions = {kernel["name"]: kernel["definition"] for kernel in manifest["kernels"]}
        activation_bytes, limits = int(manifest["activation_bytes"]), tuple(manifest.get("index_limits", ()))
        return Network(manifest["name"], inputs, outputs, definitions, tuple(calls), activation_bytes, (), limits)

    def manifest(self, source_files: Sequence[str]) -> dict[str, Any]:
        """The fields that `of` reads, besides the interface. `source_files` names each kernel's file of C."""
        kernels = zip(self.definitions.items(), source_files, strict=True)
        return {
            "activation_bytes": self.activation_bytes,
            "index_limits": self.index_limits,
            "calls": [(call.kernel, call.addresses) for call in self.calls],
            "kernels": [{"name": name, "definition": text, "source": file} for (name, text), file in kernels],
        }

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
        lines = []
        for call in self.calls:
            shown = [arguments[at] if m == "argument" else f"{m}[{at}:]" for m, at in call.addresses]
            inputs, output = shown[: -call.outputs], ", ".join(shown[-call.outputs :])
            lines.append(f"# {output} = {names[call.kernel]}({', '.join(inputs)})\n")
        return "\n".join(["".join(lines), *self.definitions.values()])


def aligned(size: int) -> int:
    return -(-size // ALIGNMENT) * ALIGNMENT
