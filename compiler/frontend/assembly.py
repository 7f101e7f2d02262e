"""The last step of parsing: drop the stages that no output needs, order the others, and attach layouts."""

from dataclasses import replace

from compiler.externs.dense import with_dense_operands
from compiler.ir.expr import Index
from compiler.ir.ordering import Stage, live_stages, with_least_recurrences
from compiler.ir.program import Compute, Layout, Program, Tensor


def assemble(
    name: str, inputs: list[Tensor], stages: list[Stage], outputs: list[str], layouts: dict[str, Layout]
) -> Program:
    layouts = {
        tensor: layout
        for tensor, layout in layouts.items()
        if layout.table or layout.block != tuple(map(Index.of, layout.axes))
    }
    plain = Program(name, tuple(inputs), with_least_recurrences(live_stages(stages, outputs)), tuple(outputs))
    laid_out = {tensor: replace(plain.tensors[tensor], layout=layout) for tensor, layout in layouts.items()}
    program = replace(
        plain,
        inputs=tuple(laid_out.get(tensor.name, tensor) for tensor in inputs),
        stages=tuple(_with_layouts(stage, laid_out) for stage in plain.stages),
    )
    return replace(program, stages=tuple(with_dense_operands(program, "i")))


def _with_layouts(stage: Stage, laid_out: dict[str, Tensor]) -> Stage:
    outputs = tuple(laid_out.get(tensor.name, tensor) for tensor in stage.outputs)
    return replace(stage, tensor=outputs[0]) if isinstance(stage, Compute) else replace(stage, outputs=outputs)
