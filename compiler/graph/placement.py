"""Turns fused kernels into a network: each distinct definition once, and a place in memory for every tensor."""

from bisect import bisect
from collections import Counter
from dataclasses import replace

import numpy as np

from compiler.errors import DefinitionError, ModelError
from compiler.frontend import computation_key, parse
from compiler.frontend.limits import GIB
from compiler.graph import limits
from compiler.graph.programs import Kernel, kernel_program
from compiler.graph.tensors import Graph, Tensor
from compiler.ir.program import Program, fresh
from compiler.network import Address, Array, Call, Network, aligned
from compiler.printer import definition_text, identifier


def place(name: str, graph: Graph, kernels: list[Kernel]) -> Network:
    programs, library, memory = [kernel_program(kernel) for kernel in kernels], _Library(), _Memory(graph)
    last_use = {tensor: step for step, (_, operands) in enumerate(programs) for tensor in operands}
    calls = []
    for step, (kernel, (computation, operands)) in enumerate(zip(kernels, programs, strict=True)):
        addresses = tuple(map(memory.place, [*operands, *kernel.results]))
        calls.append(Call(library.number(computation), addresses, len(kernel.results)))
        for tensor in dict.fromkeys(operands):
            if last_use[tensor] == step:
                memory.release(tensor)
    inputs, outputs = (tuple(t.declared(label) for label, t in side.items()) for side in (graph.inputs, graph.outputs))
    return Network(name, inputs, outputs, library.definitions, tuple(calls), memory.peak, tuple(memory.weights))


class _Library:
    """The network's definitions. Layers that differ only in their weights share one."""

    def __init__(self) -> None:
        self.definitions: dict[str, str] = {}
        self._numbers: dict[str, int] = {}  # by computation key
        self._counts: Counter[str] = Counter()

    def number(self, computation: Program) -> int:
        if (key := computation_key(computation)) not in self._numbers:
            if len(self.definitions) == limits.KERNELS:
                raise ModelError(f"the model is past the limit of {limits.KERNELS:,} different kernels")
            self._counts[computation.name] += 1
            name = fresh(identifier(f"{computation.name}_{self._counts[computation.name]}"), set(self.definitions))
            self._numbers[key] = len(self.definitions)
            self.definitions[name] = definition_text(replace(computation, name=name))
            try:
                parse(self.definitions[name], {})  # holds the kernel to the limits on any definition
            except DefinitionError as error:
                raise ModelError(f"the kernel for {computation.name} cannot be compiled: {error.cause}") from error
        return self._numbers[key]


class _Memory:
    """An intermediate tensor takes the first gap in the workspace that holds it, so few buffers stay hot in cache."""

    def __init__(self, graph: Graph) -> None:
        arguments = [*graph.inputs.values(), *graph.outputs.values()]
        self._addresses = {tensor: Address("argument", position) for position, tensor in enumerate(arguments)}
        self._gaps = [(0, limits.ACTIVATION_BYTES)]  # the start and end of each, in order
        self._weight_bytes = 0
        self.weights: list[Array] = []
        self.peak = 0

    def place(self, tensor: Tensor) -> Address:
        if tensor not in self._addresses:
            self._addresses[tensor] = self._intermediate(tensor) if tensor.data is None else self._weight(tensor)
        return self._addresses[tensor]

    def release(self, tensor: Tensor) -> None:
        memory, start = self._addresses[tensor]
        if memory != "workspace":
            return
        end, position = start + _bytes(tensor), bisect(self._gaps, (start, start))
        if position < len(self._gaps) and self._gaps[position][0] == end:
            end = self._gaps.pop(position)[1]
        if position and self._gaps[position - 1][1] == start:
            position -= 1
            start = self._gaps.pop(position)[0]
        self._gaps.insert(position, (start, end))

    def _weight(self, tensor: Tensor) -> Address:
        start = self._weight_bytes
        self._weight_bytes += _bytes(tensor)
        if self._weight_bytes > limits.MODEL_BYTES:
            raise ModelError(f"the model's weights are past the limit of {limits.MODEL_BYTES:,} bytes")
        self.weights.append(np.asarray(tensor.data))
        return Address("weights", start)

    def _intermediate(self, tensor: Tensor) -> Address:
        size = _bytes(tensor)
        for position, (start, end) in enumerate(self._gaps):
            if end - start >= size:
                self._gaps[position : position + 1] = [(start + size, end)] if end - start > size else []
                self.peak = max(self.peak, start + size)
                return Address("workspace", start)
        raise ModelError(f"the model's intermediate tensors are past the limit of {limits.ACTIVATION_BYTES // GIB} GiB")


def _bytes(tensor: Tensor) -> int:
    return aligned(tensor.size * tensor.dtype.bytes)
