"""What a program must compute, worked out in NumPy. It shares no code with lowering or the front end's folding."""

from collections.abc import Sequence

from compiler.ir.program import Program
from compiler.reference.estimate import Array
from compiler.reference.evaluator import Evaluator


def evaluate(program: Program, inputs: Sequence[Array]) -> tuple[Array, ...]:
    """The outputs, in their declared types and logical shapes."""
    return tuple(output.value for output in Evaluator(program, inputs).run())
