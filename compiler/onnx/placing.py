"""From fused kernels to a network: each distinct definition once, and a place in memory for every tensor."""

from collections import Counter

import numpy as np

from compiler.errors import DefinitionError, ModelError
from compiler.frontend import computation_key, parse
from compiler.frontend.limits import GIB
from compiler.ir import program
from compiler.ir.dtypes import DType
from compiler.network import Address, Call, Network, aligned
from compiler.onnx.printing import Definition
from compiler.onnx.terms import Tensor

MOST_KERNELS = 1000
WEIGHT_BYTES = 16_000_000_000
ACTIVATION_BYTES = 16 * GIB


def place(name: str, inputs: dict[str, Tensor], outputs: dict[str, Tensor], kernels: list[list[Tensor]]) -> Network:
    printed, library, memory = [Definition(stages) for stages in kernels], _Library(), _Memory()
    memory.addresses = {
        tensor: Address("argument", n) for n, tensor in enumerate([*inputs.values(), *outputs.values()])
    }
    last_use = {tensor: step for step, definition in enumerate(printed) for tensor in definition.arguments}
    calls = []
    for step, (stages, definition) in enumerate(zip(kernels, printed, strict=True)):
        addresses = tuple(map(memory.place, [*definition.arguments, stages[-1]]))
        calls.append(Call(library.number(definition, stages[-1].dtype), addresses))
        memory.live = [tensor for tensor in memory.live if last_use[tensor] > step]
    ins, outs = (tuple(program.Tensor(n, t.dtype, t.shape) for n, t in side.items()) for side in (inputs, outputs))
    return Network(name, ins, outs, library.definitions, tuple(calls), memory.peak, tuple(memory.weights))


class _Library:
    def __init__(self) -> None:
        self.definitions: dict[str, str] = {}
        self._by_text: dict[str, int] = {}
        self._by_computation: dict[str, int] = {}
        self._counts: Counter[str] = Counter()

    def number(self, definition: Definition, dtype: DType) -> int:
        text = definition.text("kernel")
        if text not in self._by_text:
            try:
                parsed = parse(text, {})
            except DefinitionError as error:
                raise ModelError(f"the kernel for {definition.name} cannot be compiled: {error.cause}") from error
            assert parsed.tensors["Y"].dtype is dtype, f"the result must be {dtype.name} to fit its place:\n{text}"
            if (key := computation_key(parsed)) not in self._by_computation:
                self._by_computation[key] = self._add(definition)
            self._by_text[text] = self._by_computation[key]
        return self._by_text[text]

    def _add(self, definition: Definition) -> int:
        if len(self.definitions) == MOST_KERNELS:
            raise ModelError(f"the model is past the limit of {MOST_KERNELS:,} different kernels")
        self._counts[definition.name] += 1
        name = f"{definition.name}_{self._counts[definition.name]}"
        self.definitions[name] = definition.text(name)
        return len(self.definitions) - 1


class _Memory:
    """An activation takes the first gap that holds it, so that a few buffers are reused, and stay cached."""

    def __init__(self) -> None:
        self.addresses: dict[Tensor, Address] = {}
        self.live: list[Tensor] = []
        self.weights: list[np.ndarray] = []
        self.weight_bytes = 0
        self.peak = 0

    def place(self, tensor: Tensor) -> Address:
        if tensor not in self.addresses:
            self.addresses[tensor] = self._activation(tensor) if tensor.data is None else self._weight(tensor)
        return self.addresses[tensor]

    def _weight(self, tensor: Tensor) -> Address:
        start = self.weight_bytes
        if start + _bytes(tensor) > WEIGHT_BYTES:
            raise ModelError(f"the model's weights are past the limit of {WEIGHT_BYTES:,} bytes")
        self.weights.append(np.asarray(tensor.data))
        self.weight_bytes += _bytes(tensor)
        return Address("weights", start)

    def _activation(self, tensor: Tensor) -> Address:
        start = 0
        for other in sorted(self.live, key=self.addresses.__getitem__):
            if self.addresses[other].at - start >= _bytes(tensor):
                break
            start = self.addresses[other].at + _bytes(other)
        self.live.append(tensor)
        self.peak = max(self.peak, start + _bytes(tensor))
        if self.peak > ACTIVATION_BYTES:
            raise ModelError(f"the model's intermediate tensors are past the limit of {ACTIVATION_BYTES // GIB} GiB")
        return Address("workspace", start)


def _bytes(tensor: Tensor) -> int:
    return aligned(tensor.size * tensor.dtype.bytes)
