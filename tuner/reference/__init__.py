"""What a program must compute, worked out in NumPy. It shares no code with lowering or the constant folder."""

from collections.abc import Sequence

from compiler.ir.program import Program
from tuner.reference.estimate import Array, Estimate
from tuner.reference.evaluator import Evaluator
from tuner.reference.samples import Sample, UncheckableError, draw_samples, neighbourhood_for, widened

__all__ = [
    "Estimate",
    "Sample",
    "UncheckableError",
    "draw_samples",
    "evaluate",
    "expect",
    "neighbourhood_for",
    "widened",
]


def evaluate(program: Program, inputs: Sequence[Array]) -> tuple[Array, ...]:
    """The outputs, in their declared types and logical shapes."""
    return tuple(output.value for output in Evaluator(program, inputs).run())


def expect(program: Program, inputs: Sequence[Array]) -> Sample:
    """The outputs with their tolerances: `expect(program, inputs).mismatch(program, results)` checks a kernel."""
    return Sample("the given inputs", tuple(inputs), Evaluator(program, inputs).run())
