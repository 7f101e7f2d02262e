"""Checking a kernel against the reference: the inputs to try, and the tolerance of each output."""

from collections.abc import Sequence

from compiler.ir.program import Program
from compiler.reference import evaluate
from compiler.reference.estimate import Array, Estimate
from compiler.reference.evaluator import Evaluator
from tuner.reference.samples import Sample, UncheckableError, draw_samples, first_sample, widened

__all__ = [
    "Estimate",
    "Sample",
    "UncheckableError",
    "draw_samples",
    "evaluate",
    "expect",
    "first_sample",
    "widened",
]


def expect(program: Program, inputs: Sequence[Array]) -> Sample:
    """The outputs with their tolerances: `expect(program, inputs).mismatch(program, results)` checks a kernel."""
    return Sample("the given inputs", tuple(inputs), Evaluator(program, inputs).run())
