"""What is too large to simulate."""

from math import prod

from compiler.frontend.work import evaluations
from compiler.ir.program import Compute, Program, Tensor
from compiler.ir.sizes import capacities

MAX_STEPS = 1 << 30
MAX_BYTES = 256 << 20

_SLOWEST_STEPS = 1e5  # in a second; f64 functions are done in software
_SLOWEST_PACKETS = 2e6
_GRACE_SECONDS = 4
_HOPELESS = 30  # a run is cut off at this many times the cost to beat


def why_too_large(program: Program) -> str | None:
    if (steps := _steps(program)) > MAX_STEPS:
        return f"{program.name} takes {steps:,} reads and operations, past the simulator's limit of {MAX_STEPS:,}"
    if (size := sum(map(_bytes, program.tensors.values()))) > MAX_BYTES:
        return f"the tensors of {program.name} take {size:,} bytes, past the simulator's limit of {MAX_BYTES:,}"
    return None


def seconds_for_a_run(program: Program, to_beat: float | None) -> float:
    patient = _steps(program) / _SLOWEST_STEPS
    # Packing the const inputs is not part of the cost to beat.
    hurried = patient if to_beat is None else (_HOPELESS * to_beat + _steps(program) / 10) / _SLOWEST_PACKETS
    return _GRACE_SECONDS + min(patient, hurried)


def _steps(program: Program) -> int:
    return sum(evaluations(stage) for stage in program.stages if isinstance(stage, Compute))


def _bytes(tensor: Tensor) -> int:
    table, block = tensor.layout.extents(tensor.shape) if tensor.layout else ((), tensor.shape)
    return prod(capacities(table)) * max(prod(capacities(block)) * tensor.dtype.bytes, 128)
