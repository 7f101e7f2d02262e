"""Putting a program together: unneeded stages dropped, and layouts attached."""

from collections.abc import Iterator
from dataclasses import replace

from compiler.ir.expr import Axis, Index, Read, accesses
from compiler.ir.program import Compute, ExternCall, Layout, Program, Tensor

Stage = Compute | ExternCall


def assemble(
    name: str, inputs: list[Tensor], stages: list[Stage], outputs: list[str], layouts: dict[str, Layout]
) -> Program:
    layouts = {
        tensor: layout
        for tensor, layout in layouts.items()
        if layout.table or layout.block != tuple(map(Index.of, layout.axes))
    }
    plain = Program(name, tuple(inputs), needed(stages, outputs), tuple(outputs))
    laid_out = {tensor: replace(plain.tensors[tensor], layout=layout) for tensor, layout in layouts.items()}
    return replace(
        plain,
        inputs=tuple(laid_out.get(tensor.name, tensor) for tensor in inputs),
        stages=tuple(_with_layouts(plain.stages, laid_out)),
    )


def needed(stages: list[Stage], outputs: list[str]) -> tuple[Stage, ...]:
    wanted, kept = set(outputs), []
    for stage in reversed(stages):
        if any(tensor.name in wanted for tensor in stage.outputs):
            kept.append(stage)
            wanted.update(stage.inputs if isinstance(stage, ExternCall) else [a.tensor for a in accesses(stage.body)])
    return tuple(reversed(kept))


def _with_layouts(stages: tuple[Stage, ...], laid_out: dict[str, Tensor]) -> Iterator[Stage]:
    """An extern function sees only row-major tensors, so it works on a copy, `NAME.dense`, of one with a layout."""
    dense = {name: Tensor(f"{name}.dense", tensor.dtype, tensor.shape) for name, tensor in laid_out.items()}
    copied: set[str] = set()
    for stage in stages:
        if isinstance(stage, Compute):
            yield replace(stage, tensor=laid_out.get(stage.tensor.name, stage.tensor))
            continue
        for name in stage.inputs:
            if name in dense and name not in copied:
                copied.add(name)
                yield _copy(laid_out[name], dense[name])
        yield replace(
            stage,
            inputs=tuple(dense[name].name if name in dense else name for name in stage.inputs),
            outputs=tuple(dense.get(tensor.name, tensor) for tensor in stage.outputs),
        )
        for tensor in stage.outputs:
            if tensor.name in dense:
                copied.add(tensor.name)
                yield _copy(dense[tensor.name], laid_out[tensor.name])


def _copy(source: Tensor, target: Tensor) -> Compute:
    axes = tuple(Axis(f"i{position}", extent) for position, extent in enumerate(source.shape))
    return Compute(target, axes, Read(source.name, tuple(Index.of(axis.name) for axis in axes), source.dtype))
