"""The last step of parsing: drop the stages that no output needs, and attach layouts to their tensors."""

from dataclasses import replace

from compiler.externs.dense import with_dense_operands
from compiler.ir.expr import Index, accesses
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
    plain = Program(name, tuple(inputs), _live_stages(stages, outputs), tuple(outputs))
    laid_out = {tensor: replace(plain.tensors[tensor], layout=layout) for tensor, layout in layouts.items()}
    program = replace(
        plain,
        inputs=tuple(laid_out.get(tensor.name, tensor) for tensor in inputs),
        stages=tuple(_with_layouts(stage, laid_out) for stage in plain.stages),
    )
    return replace(program, stages=tuple(with_dense_operands(program, "i")))


def _live_stages(stages: list[Stage], outputs: list[str]) -> tuple[Stage, ...]:
    wanted, kept = set(outputs), []
    for stage in reversed(stages):
        if any(tensor.name in wanted for tensor in stage.outputs):
            kept.append(stage)
            wanted.update(stage.inputs if isinstance(stage, ExternCall) else [a.tensor for a in accesses(stage.body)])
    return tuple(reversed(kept))


def _with_layouts(stage: Stage, laid_out: dict[str, Tensor]) -> Stage:
    outputs = tuple(laid_out.get(tensor.name, tensor) for tensor in stage.outputs)
    return replace(stage, tensor=outputs[0]) if isinstance(stage, Compute) else replace(stage, outputs=outputs)
