"""Works out stages that read only constants.

This uses the reference evaluator, which checks every kernel, so a stage means the same whether it is folded or run.
"""

from collections.abc import Sequence

import numpy as np

from compiler.frontend.work import evaluations
from compiler.graph.limits import Budget
from compiler.graph.programs import stage_program
from compiler.graph.tensors import Tensor, given, reachable
from compiler.ir.program import Compute
from compiler.network import Array
from compiler.reference import evaluate


def folded(tensors: Sequence[Tensor], budget: Budget) -> list[Tensor]:
    """A constant for each tensor, none of which may depend on an input. Raises `ModelError` past the budget.

    A tensor that depends on sizes is left as it is, to be worked out in each call.
    """
    values: dict[Tensor, Array] = {}
    for stage in reachable(tensors)[0]:
        if stage.depends_on_sizes or any(t.data is None and t not in values for t in stage.sources.values()):
            continue
        program = stage_program(stage)
        operands = [np.asarray(values.get(source, source.data)) for source in stage.sources.values()]
        # The evaluator copies operands that are not row-major, and keeps a bound on the error of each float.
        scratch = sum(operand.nbytes for operand in operands if not operand.flags.c_contiguous)
        scratch += stage.size * max(stage.dtype.bytes, 4) * stage.dtype.is_float
        operations = sum(evaluations(part) if isinstance(part, Compute) else stage.size for part in program.stages)
        budget.spend(stage.size * stage.dtype.bytes, scratch, operations)
        [values[stage]] = evaluate(program, operands)
    return [given(t.dtype, t.shape, values[t]) if t in values else t for t in tensors]
