"""Turns fused kernels into a network: each distinct definition once, and a place in memory for every tensor."""

from bisect import bisect
from collections import Counter, defaultdict
from contextlib import suppress
from dataclasses import replace

import numpy as np

from compiler.errors import DefinitionError, ModelError
from compiler.frontend import computation_key, parse
from compiler.frontend.limits import GIB
from compiler.graph import limits
from compiler.graph.alternatives import sites
from compiler.graph.kernel_sizes import with_own_sizes
from compiler.graph.merged_axes import merged_axes
from compiler.graph.programs import Kernel, Operand, kernel_program
from compiler.graph.tensors import Graph, Tensor
from compiler.ir.expr import Size
from compiler.ir.program import Program, fresh
from compiler.network import Address, Alternative, Array, Call, Network, aligned, ranges
from compiler.printer import definition_text, identifier


def place(name: str, graph: Graph, kernels: list[Kernel], with_alternatives: bool = False) -> Network:
    """The caller declares the inputs and outputs, since fusion may have left an output under another shape."""
    programs = [kernel_program(kernel, graph.has_whole_operands) for kernel in kernels]
    library, memory = _Library(), _Memory(graph)
    others = list(sites(graph, kernels)) if with_alternatives else []
    last_use = {operand.tensor: step for step, (_, operands) in enumerate(programs) for operand in operands}
    for site in (site for site in others if None in site.forms.values()):  # it reads those while it writes its results
        first, second = site.forms
        last_use |= {operand.tensor: max(last_use[operand.tensor], second) for operand in programs[first][1]}
    ending: dict[int, list[Tensor]] = defaultdict(list)
    for tensor, step in last_use.items():
        ending[step].append(tensor)

    def call(computation: Program, operands: list[Operand], results: list[Tensor]) -> Call:
        addresses = tuple(memory.address(*operand) for operand in [*operands, *map(Operand, results)])
        number, sizes = library.add(computation)
        return Call(number, addresses, len(results), sizes)

    calls = []
    for step, (kernel, program) in enumerate(zip(kernels, programs, strict=True)):
        calls.append(call(*program, kernel.results))
        for tensor in ending[step]:
            memory.release(tensor)
    alike: dict[object, tuple[int, Alternative]] = {}  # layers repeat; each has the bytes that it passes in all
    for forms, tensor in others:
        with suppress(ModelError):
            changed = {step: form and call(*form) for step, form in forms.items()}
            key = tuple((calls[step].kernel, new and new.kernel) for step, new in changed.items())
            passed, known = alike.get(key, (0, {}))
            if known.keys().isdisjoint(changed):
                alike[key] = passed + _bytes(tensor), {**known, **changed}
    alternatives = tuple(changed for _, changed in sorted(alike.values(), key=lambda pair: -pair[0]))
    network = Network(name, (), (), library.definitions, tuple(calls), memory.peak, tuple(memory.weights))
    return replace(network, sizes=graph.sizes, kernel_sizes=library.sizes, alternatives=alternatives)


class _Library:
    """The network's definitions. Layers that differ only in their weights share one."""

    def __init__(self) -> None:
        self.definitions: dict[str, str] = {}
        self.sizes: dict[int, tuple[Size, ...]] = {}
        self._numbers: dict[str, tuple[int, list[int]]] = {}  # by computation key, with the order of its sizes
        self._counts: Counter[str] = Counter()

    def add(self, computation: Program) -> tuple[int, tuple[int, ...]]:
        """Gives the kernel's number, and the value of each of its sizes."""
        for program, values in with_own_sizes(merged_axes(computation)):
            try:
                number, names = self._number(program)
                return number, tuple(values[name] for name in names)
            except DefinitionError as error:
                refusal = error
        raise ModelError(f"the kernel for {computation.name} cannot be compiled: {refusal.cause}") from refusal

    def _number(self, program: Program) -> tuple[int, list[str]]:
        """Also gives the names of the program's sizes, in the order in which the kernel takes them."""
        if (key := computation_key(program)) not in self._numbers:
            if len(self.definitions) == limits.KERNELS:
                raise ModelError(f"the model is past the limit of {limits.KERNELS:,} different kernels")
            name = fresh(identifier(f"{program.name}_{self._counts[program.name] + 1}"), set(self.definitions))
            text = definition_text(replace(program, name=name))
            parsed = parse(text, ranges(program.sizes))  # holds the kernel to the limits on any definition
            self._counts[program.name] += 1
            self._numbers[key] = len(self.definitions), [program.sizes.index(size) for size in parsed.sizes]
            self.sizes |= {len(self.definitions): parsed.sizes} if parsed.sizes else {}
            self.definitions[name] = text
        number, order = self._numbers[key]
        return number, [program.sizes[position].name for position in order]


class _Memory:
    """An intermediate tensor takes the first gap in the workspace that holds it, so few buffers stay hot in cache.

    One whose size varies has room for its greatest, and a call touches only the start of that.
    """

    def __init__(self, graph: Graph) -> None:
        arguments = [*graph.inputs.values(), *graph.outputs.values()]
        self._addresses = {tensor: Address("argument", position) for position, tensor in enumerate(arguments)}
        for whole in (tensor for tensor in arguments if tensor.is_joined):
            old, new = whole.sources.values()
            self._addresses[new] = self.address(whole, old.size)
        self._gaps = [(0, limits.ACTIVATION_BYTES)]  # the start and end of each, in order
        self._weight_bytes = 0
        self.weights: list[Array] = []
        self.peak = 0

    def address(self, tensor: Tensor, element: int = 0) -> Address:
        if tensor not in self._addresses:
            self._addresses[tensor] = self._intermediate(tensor) if tensor.data is None else self._weight(tensor)
        start = self._addresses[tensor]
        return start._replace(skip=start.skip + element * tensor.dtype.bytes)

    def release(self, tensor: Tensor) -> None:
        memory, start, _ = self._addresses[tensor]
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
    return aligned(tensor.capacity * tensor.dtype.bytes)
