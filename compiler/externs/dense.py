"""An extern function sees only row-major tensors, so it works on a copy, `NAME.dense`, of one with a layout."""

from collections.abc import Iterator
from dataclasses import replace

from compiler.ir.expr import Read
from compiler.ir.program import Compute, ExternCall, Program, Tensor, copy_axes, fresh


def with_dense_operands(program: Program, axis_prefix: str) -> Iterator[Compute | ExternCall]:
    """The program's stages, with the copies inserted. Stored schedules name their axes, so no prefix may change."""
    tensors = dict(program.tensors)

    def dense(tensor: Tensor) -> Tensor:
        if tensor.layout is None:
            return tensor
        name = fresh(f"{tensor.name}.dense", set(tensors))
        return tensors.setdefault(name, Tensor(name, tensor.dtype, tensor.shape))

    def copy(source: Tensor, target: Tensor) -> Compute:
        axes, indices = copy_axes(source.shape, axis_prefix)
        return Compute(target, axes, Read(source.name, indices, source.dtype))

    for stage in program.stages:
        if isinstance(stage, Compute):
            yield stage
            continue
        inputs = {name: dense(tensors[name]) for name in dict.fromkeys(stage.inputs)}
        outputs = tuple(map(dense, stage.outputs))
        yield from (copy(tensors[name], plain) for name, plain in inputs.items() if plain.name != name)
        yield replace(stage, inputs=tuple(inputs[name].name for name in stage.inputs), outputs=outputs)
        yield from (
            copy(plain, tensor) for plain, tensor in zip(outputs, stage.outputs, strict=True) if plain != tensor
        )
