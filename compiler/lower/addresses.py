"""Where each element of each tensor lies."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from math import prod

from compiler.ir.expr import ZERO, Expr, Index, Pad, Read, Remainder, flattened, substitute, transform
from compiler.ir.facts import Facts
from compiler.ir.loops import Buffer, Load
from compiler.ir.program import Layout, Tensor
from compiler.ir.sizes import capacities
from compiler.ir.swizzles import BANK_BYTES, can_swizzle
from compiler.lower.recurrence_loops import Retention, retention
from compiler.machine import Machine
from compiler.schedule.bounds import Nest, variable
from compiler.schedule.state import Stage, State, Storage

_LINE_BYTES = 64


@dataclass(frozen=True)
class Placement:
    buffer: Buffer
    origin: tuple[Index, ...]  # the indices of the first element that the buffer holds
    layout: Layout | None
    table_shape: tuple[int, ...]
    block_shape: tuple[int, ...]
    rotation: Index = ZERO  # with double buffering, the offset of the copy that is now in use
    is_local: bool = False  # allocated inside a loop
    kept_steps: tuple[int, int] | None = None  # an axis along which it holds only so many elements, in rotation

    def element(self, indices: Sequence[Index]) -> Load:
        block = [index - first for index, first in zip(indices, self.origin, strict=True)]
        table = []
        if self.kept_steps:
            axis, count = self.kept_steps
            block[axis] = Facts().mod(block[axis], count)
        if self.layout:
            values = dict(zip(self.layout.axes, block, strict=True))
            table, block = (
                [Index.of(substitute(c, values)) for c in part] for part in (self.layout.table, self.layout.block)
            )
        offset = flattened(block, self.block_shape) + self.rotation
        return Load(self.buffer, offset, flattened(table, self.table_shape) if table else None)


class Addresses:
    def __init__(self, state: State, nests: dict[str, Nest], machine: Machine) -> None:
        self.placements = {name: place(tensor) for name, tensor in state.tensors.items()}
        for stage in state.scheduled.values():
            if stage.name not in state.program.outputs:
                nest = nests[stage.name]
                if stage.follows is not None:
                    nest = replace(nest, origin=(ZERO,) * len(nest.shape), shape=stage.outputs[0].shape)
                for tensor in stage.outputs:
                    placed = (
                        _place_member(state, stage, nest, tensor, retention(state, stage, machine))
                        if stage.recurrence
                        else _place_intermediate(state, stage, nest, tensor)
                    )
                    self.placements[tensor.name] = _for_a_grid(placed, stage.storage) if machine.has_grid else placed

    def resolve(self, expr: Expr) -> Expr:
        """Turn every read into a load."""

        def to_load(node: Expr) -> Expr:
            if isinstance(node, Pad):
                return self.resolve(node.as_select())
            return self.placements[node.tensor].element(node.indices) if isinstance(node, Read) else node

        return transform(expr, to_load)


def place(tensor: Tensor, shape: tuple[int, ...] | None = None, origin: tuple[Index, ...] | None = None) -> Placement:
    """The whole tensor, or the box of it that `shape` and `origin` give."""
    shape = tensor.shape if shape is None else shape
    table, block = tensor.layout.extents(shape) if tensor.layout else ((), shape)
    return Placement(
        Buffer(tensor.name, tensor.dtype, prod(block)), origin or (ZERO,) * len(shape), tensor.layout, table, block
    )


def _for_a_grid(placed: Placement, storage: Storage) -> Placement:
    buffer = replace(placed.buffer, is_pipelined=storage.is_ahead)
    row_bytes = prod(capacities(placed.block_shape[-1:])) * buffer.dtype.bytes
    if storage.is_swizzled and placed.is_local and can_swizzle(row_bytes):
        size = buffer.size + -buffer.size % (BANK_BYTES // buffer.dtype.bytes)
        buffer = replace(buffer, size=size, swizzled_row=row_bytes)
    return replace(placed, buffer=buffer)


def _place_member(state: State, stage: Stage, nest: Nest, tensor: Tensor, kept: Retention) -> Placement:
    at = stage.step_position
    origin = list(nest.origin) if kept.is_per_batch else [ZERO] * len(nest.shape)
    shape = list(nest.shape if kept.is_per_batch else tensor.shape)
    origin[at], shape[at] = ZERO, kept.steps or tensor.shape[at]
    whole = _place_intermediate(state, stage, replace(nest, origin=tuple(origin), shape=tuple(shape)), tensor)
    return replace(whole, is_local=kept.is_per_batch, kept_steps=(at, kept.steps) if kept.steps else None)


def _place_intermediate(state: State, stage: Stage, nest: Nest, tensor: Tensor) -> Placement:
    """A plain, whole tensor is dense at its true size. Any other has the fixed strides of its capacity."""
    is_plain = not (stage.attached or tensor.layout or stage.storage.padding)
    dense = place(tensor, nest.shape if is_plain else capacities(nest.shape), nest.origin)
    shape = (*dense.block_shape[:-1], *(extent + stage.storage.padding for extent in dense.block_shape[-1:]))
    # The size is rounded up to whole cache lines, which also lets a tail load a whole vector.
    line = _LINE_BYTES // tensor.dtype.bytes
    size = -(-prod(capacities(shape)) // line) * line
    rotation, buffers = ZERO, stage.storage.buffers if stage.attached else 1
    if stage.attached and buffers > 1:
        host, loop = stage.attached
        rotation = Index.of(Remainder(Index.of(variable(state.stage(host), loop)), buffers)) * size
    return replace(
        dense,
        buffer=Buffer(tensor.name, tensor.dtype, size * buffers),
        block_shape=shape,
        rotation=rotation,
        is_local=bool(stage.attached),
    )
