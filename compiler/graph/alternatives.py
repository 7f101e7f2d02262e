"""Other ways for two neighbouring kernels to pass a tensor. No rule can tell whether they pay, so a job measures."""

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from compiler.graph.fusion import has_weights
from compiler.graph.layouts import coordinates, is_row_major
from compiler.graph.programs import Kernel, Operand, kernel_program
from compiler.graph.tensors import Graph, Kind, Shape, Tensor, is_long, row_major
from compiler.ir.expr import variables
from compiler.ir.program import Program
from compiler.ir.sizes import capacity

_WORTH_A_TRY = 128 << 10  # bytes; a smaller tensor stays in a near cache however it is passed
_FEW_CHANNELS = 16  # fewer do not fill a wide vector

Form = tuple[Program, list[Operand], list[Tensor]]  # of a call: its program, its inputs and its results


class Site(NamedTuple):
    """New forms for the calls at two positions. A call that becomes `None` has joined the other."""

    forms: dict[int, Form | None]
    tensor: Tensor


def sites(graph: Graph, kernels: list[Kernel]) -> Iterator[Site]:
    readers: dict[Tensor, set[int]] = defaultdict(set)
    for step, kernel in enumerate(kernels):
        for source in (source for stage in kernel.stages for source in stage.sources.values()):
            readers[source].add(step)
    passed = {t for output in graph.outputs.values() for t in (output, *output.sources.values()) if output.is_joined}
    passed |= set(graph.outputs.values())
    for first, writer in enumerate(kernels):
        tensor, later = writer.results[0], readers[writer.results[0]] - {first}
        is_large = tensor.capacity * tensor.dtype.bytes >= _WORTH_A_TRY
        if len(writer.results) > 1 or len(later) != 1 or tensor in passed or not is_large:
            continue
        reader = kernels[second := later.pop()]
        if any(stage.routine for stage in (*writer.stages, *reader.stages)):
            continue
        if second == first + 1 and all(map(_has_product, (writer, reader))):
            yield Site(
                {first: None, second: _form(Kernel(writer.stages + reader.stages, reader.results), graph)}, tensor
            )
        if order := _other_order(tensor, reader):
            usual, tensor.order = tensor.order, order
            forms: dict[int, Form | None] = {first: _form(writer, graph), second: _form(reader, graph)}
            tensor.order = usual
            yield Site(forms, tensor)


def _form(kernel: Kernel, graph: Graph) -> Form:
    return *kernel_program(kernel, graph.has_whole_operands), kernel.results


def _has_product(kernel: Kernel) -> bool:
    return any(stage.kind is Kind.product for stage in kernel.stages)


def _other_order(tensor: Tensor, reader: Kernel) -> Shape | None:
    """Planes for an image of few channels. And the transpose for an operand that a product would have to repack."""
    long = [axis for axis in tensor.order if is_long(tensor.shape[axis])]
    if len(long) < 2:
        return None
    if not is_row_major(tensor.order, tensor.shape) and capacity(tensor.shape[long[-1]]) < _FEW_CHANNELS:
        return row_major(tensor.rank)
    for stage in (stage for stage in reader.stages if stage.kind is Kind.product and not has_weights(stage)):
        for read, reduced in (pair for pair in stage.reads() if pair[0].tensor == tensor.name):
            is_summed = not variables(coordinates(stage, read)[-1].position).isdisjoint(a.name for a in reduced)
            if is_summed and stage.axes and stage.axes[-1].name in variables(read):
                swapped = {long[-1]: long[-2], long[-2]: long[-1]}
                return tuple(swapped.get(axis, axis) for axis in tensor.order)
    return None
