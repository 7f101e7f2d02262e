"""A whole model: ordinary definitions, the order in which they are called, and where their arguments lie."""

from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

from compiler.ir.dtypes import DType
from compiler.ir.program import Tensor

ALIGNMENT = 64


class Place(NamedTuple):
    """`at` counts the model's inputs and outputs, or else bytes."""

    memory: Literal["argument", "weights", "workspace"]
    at: int


class Call(NamedTuple):
    kernel: int
    places: tuple[Place, ...]  # of every input, then of the output


@dataclass(frozen=True)
class Network:
    name: str
    inputs: tuple[Tensor, ...]
    outputs: tuple[Tensor, ...]
    definitions: dict[str, str]  # by name; a call gives a position among them
    calls: tuple[Call, ...]
    activation_bytes: int
    weights: bytes
    # For each input `None`, or the lengths of the axes that its elements index: see `compiler.onnx.indices`.
    index_limits: tuple[Any, ...] = ()

    @staticmethod
    def of(manifest: dict[str, Any], weights: bytes) -> "Network":
        """The one that a bundle was made from."""
        inputs, outputs = (
            tuple(Tensor(t["name"], DType(t["dtype"]), tuple(map(int, t["shape"]))) for t in side if not t["const"])
            for side in (manifest["inputs"], manifest["outputs"])
        )
        calls = (
            Call(int(kernel), tuple(Place(m, int(at)) for m, at in places)) for kernel, places in manifest["calls"]
        )
        definitions = {kernel["name"]: kernel["definition"] for kernel in manifest["kernels"]}
        activation_bytes, limits = int(manifest["activation_bytes"]), tuple(manifest.get("index_limits", ()))
        return Network(manifest["name"], inputs, outputs, definitions, tuple(calls), activation_bytes, weights, limits)

    def uses(self, kernel: int) -> int:
        return sum(call.kernel == kernel for call in self.calls)

    def text(self) -> str:
        """The calls as comments, and then the definitions."""
        names, arguments = list(self.definitions), [ascii(t.name) for t in self.inputs + self.outputs]
        lines = []
        for call in self.calls:
            *inputs, output = (arguments[at] if m == "argument" else f"{m}[{at}:]" for m, at in call.places)
            lines.append(f"# {output} = {names[call.kernel]}({', '.join(inputs)})\n")
        return "\n".join(["".join(lines), *self.definitions.values()])


def aligned(size: int) -> int:
    return -(-size // ALIGNMENT) * ALIGNMENT
