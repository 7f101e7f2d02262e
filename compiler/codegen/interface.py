"""How generated code is called: its C functions, its arguments and buffers, and the manifest's fields for them."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import reduce
from typing import Any

from compiler.ir.expr import Atom, Index, Opaque, Quotient, Size
from compiler.ir.loops import Kernel
from compiler.ir.program import Tensor
from compiler.ir.sizes import formula
from compiler.machine import Machine
from compiler.ranges import Box

SYMBOL = "@SYMBOL@"  # stands for the kernel's symbol until the code, whose hash is part of it, is whole

TASK_TYPES = """\
#ifndef TILEWRIGHT_TASK_TYPES
#define TILEWRIGHT_TASK_TYPES
typedef void (*tw_task)(void *closure, {int64} task);
/* Runs task(closure, t) for every t below `tasks`, in any order, on any threads, and returns when all have. */
typedef void (*tw_parallel_for)(tw_task task, void *closure, {int64} tasks);
#endif
"""


@dataclass(frozen=True)
class Interface:
    """What a caller must know. A kernel and a whole model are called in the same way."""

    name: str
    inputs: tuple[Tensor, ...]
    outputs: tuple[Tensor, ...]
    packed_bytes: int
    workspace_bytes: int
    threads: int
    launches: dict[str, list[dict[str, Any]]] = field(default_factory=dict)  # on a GPU, of "prepare" and of "run"
    checks_indices: bool = False  # whether there is a `_check` function, as there is for a model
    sizes: tuple[Size, ...] = ()  # if any, the entry of `args` after the outputs points to their values
    cases: tuple[Box, ...] = ()  # the sizes that each schedule serves; none means that one serves all
    state: tuple[tuple[int, int, bool], ...] = ()  # a model's `StateLink`s
    buffers: tuple[dict[str, Any], ...] = ()  # that a model's launches use after `packed` and the workspace
    symbols: tuple[str, ...] = ()  # of such a model's kernels

    @staticmethod
    def of(kernel: Kernel) -> "Interface":
        memory = kernel.packed_bytes, kernel.workspace_bytes
        cases = tuple({size.name: (size.low, size.high) for size in case.sizes} for case in kernel.cases)
        return Interface(
            kernel.name, kernel.inputs, kernel.outputs, *memory, kernel.threads, sizes=kernel.sizes, cases=cases
        )

    def manifest(self, machine: Machine) -> dict[str, Any]:
        """The compiler's share of manifest.json. The loader, which cannot import the compiler, reads it from there."""
        return {
            "name": self.name,
            "symbol": SYMBOL,
            "target": machine.target,
            "architecture": machine.architecture,
            "features": list(machine.features),
            **({} if machine.system == "linux" else {"system": machine.system}),
            "threads": self.threads,
            "packed_bytes": self.packed_bytes,
            "workspace_bytes": self.workspace_bytes,
            "alignment": machine.alignment,
            "inputs": [_describe(tensor, self.sizes) for tensor in self.inputs],
            "outputs": [_describe(tensor, self.sizes) for tensor in self.outputs],
            **({"launches": self.launches} if self.launches else {}),
            **({"buffers": list(self.buffers)} if self.buffers else {}),
            **(self._ranges() if self.sizes else {}),
        }

    def _ranges(self) -> dict[str, Any]:
        whole = {size.name: (size.low, size.high) for size in self.sizes}
        return {
            "sizes": [{"name": name, "min": low, "max": high} for name, (low, high) in whole.items()],
            "cases": [[list(box.get(name, ends)) for name, ends in whole.items()] for box in self.cases or (whole,)],
        }


def prepare_signature(symbol: str) -> str:
    return f"void {symbol}_prepare(const void *const *consts, void *packed)"


def run_signature(symbol: str) -> str:
    return f"void {symbol}_run(void *const *args, const void *packed, void *workspace, tw_parallel_for parallel_for)"


def check_signature(symbol: str) -> str:
    return f"int {symbol}_check(void *const *args)"


def describe_layout(tensor: Tensor, sizes: Sequence[Size] = ()) -> dict[str, Any] | None:
    if not (layout := tensor.layout):
        return None
    table_shape, block_shape = layout.extents(tensor.shape)
    return {
        "table": [_coordinate(index, layout.axes) for index in layout.table],
        "block": [_coordinate(index, layout.axes) for index in layout.block],
        "table_shape": [formula(extent, sizes) for extent in table_shape],
        "block_shape": [formula(extent, sizes) for extent in block_shape],
    }


def _describe(tensor: Tensor, sizes: Sequence[Size]) -> dict[str, Any]:
    return {
        "name": tensor.name,
        "dtype": tensor.dtype.value,
        "shape": [formula(extent, sizes) for extent in tensor.shape],
        "const": tensor.const,
        "layout": describe_layout(tensor, sizes),
    }


def _coordinate(index: Index, axes: tuple[str, ...]) -> Any:
    def atom(atom: Atom) -> Any:
        if isinstance(atom, str):
            return ["axis", axes.index(atom)]
        assert not isinstance(atom, Opaque), "a layout is made of sums, quotients and remainders"
        return ["//" if isinstance(atom, Quotient) else "%", _coordinate(atom.value, axes), atom.divisor]

    parts = [atom(term) if factor == 1 else ["*", atom(term), factor] for term, factor in index.terms]
    if index.offset or not parts:
        parts.append(index.offset)
    return reduce(lambda total, part: ["+", total, part], parts)
