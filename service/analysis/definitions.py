"""What the service asks of the compiler about a definition. A server calls these in an analyst process."""

from dataclasses import dataclass
from typing import Any

import compiler
from compiler import frontend
from compiler.errors import DefinitionError
from compiler.gradients import gradient
from compiler.ir.program import Program
from compiler.ir.sizes import capacity, least, varies
from compiler.library import operators
from compiler.machine import Machine
from compiler.printer import definition_text
from service.errors import Refusal
from service.params import in_call_order, normalised
from service.schemas import JobRequest, Operator, signature
from tuner.records import Step
from tuner.targets.table import TARGETS


@dataclass(frozen=True)
class Analysis:
    subject: dict[str, Any]  # the columns of db.tables.Subject, and for a model its `parts`
    schedule: list[Step] | None = None
    start: list[Step] | None = None
    stages: str = ""


def definition_of(request: JobRequest, extern_folder: str | None = None) -> tuple[str, dict[str, Any]]:
    """What the job's kernel computes. A gradient's definition has the numbers written in, and keeps only the ranges."""
    source, params = stated_definition(request)
    if not request.gradient:
        return source, params
    derived = gradient(frontend.parse(source, params, extern_folder), request.gradient)
    given = in_call_order(params, derived.sizes)
    text, ranges = definition_text(derived), {size.name: given[size.name] for size in derived.sizes}
    try:
        frontend.parse(text, ranges, extern_folder)
    except DefinitionError as error:  # such as for a limit; its line is not one that the user wrote
        raise DefinitionError(f"gradient: {error.cause}") from None
    return text, ranges


def stated_definition(request: JobRequest) -> tuple[str, dict[str, Any]]:
    params = normalised(request.params)
    if request.einsum is not None:
        return frontend.einsum_source(request.einsum), params
    if request.source is not None:
        return request.source, params
    library = operators()
    if request.operator not in library:
        detail = f"the library has no operator {request.operator!r:.80}; it has {', '.join(sorted(library))}"
        raise Refusal(422, detail, {"choices": sorted(library)})
    operator = library[request.operator]
    return operator.source, {**operator.defaults, **params}


def analyse(request: JobRequest, extern_folder: str | None) -> Analysis:
    source, params = definition_of(request, extern_folder)
    try:
        program = frontend.parse(source, params, extern_folder)
    except DefinitionError as error:  # text that the user did not write can fail only through its parameters
        is_of_params = error.is_of_params or request.source is None
        raise DefinitionError(error.cause, error.line, error.column, is_of_params) from None
    if reason := TARGETS[request.target].why_too_large(program):
        raise Refusal(422, reason, {"field": "params"})
    asked: tuple[Any, Any] = request.schedule, request.start
    schedule, start = (
        None if given is None else compiler.resolve_schedule(program, given, request.target, request.rewrites)
        for given in asked
    )
    subject = subject_of(program, source, params, request.target, request.rewrites)
    return Analysis(subject, schedule, start, compiler.describe(program, schedule or []))


def subject_of(program: Program, source: str, params: dict[str, Any], target: str, rewrites: bool) -> dict[str, Any]:
    work, extents = frontend.work(program), [extent for tensor in program.tensors.values() for extent in tensor.shape]
    return {
        "kind": "operator",
        "name": program.name,
        "definition": source,
        "params": in_call_order(params, program.sizes),
        "inputs": [signature(tensor) for tensor in program.inputs],
        "outputs": [signature(program.tensors[name]) for name in program.outputs],
        "computation": frontend.computation_key(program),
        "family": frontend.family_key(program),
        "sizes": [[least(extent), capacity(extent)] if varies(extent) else extent for extent in extents],
        "flops": float(work.flops),
        "bytes_moved": float(work.bytes),
        "target": target,
        "rewrites": rewrites,
    }


def loop_nest(
    source: str, params: dict[str, Any], schedule: list[Step], machine: Machine, threads: int, extern_folder: str | None
) -> str:
    return compiler.loop_nest(frontend.parse(source, params, extern_folder), schedule, machine, threads)


def library() -> list[Operator]:
    listed = sorted(operators().items())
    return [Operator(name=name, summary=op.summary, source=op.source, params=dict(op.defaults)) for name, op in listed]
