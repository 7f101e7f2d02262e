"""Everything that the service asks of the compiler. The server has an analyst process answer these questions."""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import compiler
from compiler import frontend
from compiler.errors import DefinitionError, ScheduleError
from compiler.ir.program import Program
from compiler.library import operators
from compiler.machine import Machine
from service import logs
from service.analysis.models import analyse_model
from service.analysis.pool import Analysis
from service.errors import Refusal
from service.schemas import JobRequest, Operator, signature
from service.settings import Settings
from tuner.records import Step
from tuner.targets.table import TARGETS

log = logging.getLogger(__name__)


def definition_of(request: JobRequest) -> tuple[str, dict[str, int | float]]:
    if request.einsum is not None:
        return frontend.einsum_source(request.einsum), request.params
    if request.source is not None:
        return request.source, request.params
    library = operators()
    if request.operator not in library:
        detail = f"the library has no operator {request.operator!r:.80}; it has {', '.join(sorted(library))}"
        raise Refusal(422, detail, {"choices": sorted(library)})
    operator = library[request.operator]
    return operator.source, {**operator.defaults, **request.params}


def analyse(request: JobRequest, extern_folder: str | None) -> Analysis:
    source, params = definition_of(request)
    program = frontend.parse(source, params, extern_folder)
    if reason := TARGETS[request.target].why_too_large(program):
        raise Refusal(422, reason)
    asked: tuple[Any, Any] = request.schedule, request.start
    schedule, start = (
        None if given is None else compiler.resolve_schedule(program, given, request.target, request.rewrites)
        for given in asked
    )
    subject = subject_of(program, source, params, request.target, request.rewrites)
    return Analysis(subject, schedule, start, compiler.describe(program, schedule or []), compiler.VERSION)


def subject_of(program: Program, source: str, params: dict[str, Any], target: str, rewrites: bool) -> dict[str, Any]:
    work = frontend.work(program)
    return {
        "kind": "operator",
        "name": program.name,
        "definition": source,
        "params": params,
        "inputs": [signature(tensor) for tensor in program.inputs],
        "outputs": [signature(program.tensors[name]) for name in program.outputs],
        "computation": frontend.computation_key(program),
        "family": frontend.family_key(program),
        "sizes": [size for tensor in program.tensors.values() for size in tensor.shape],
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


@contextmanager
def refusing() -> Iterator[None]:
    """Turn the compiler's complaints about input into refusals."""
    try:
        yield
    except DefinitionError as error:
        raise Refusal(422, str(error), {"line": error.line, "column": error.column, "cause": error.cause}) from None
    except ScheduleError as error:
        raise Refusal(
            422, str(error), {"step": error.step, "position": error.position, "choices": error.choices}
        ) from None


@contextmanager
def analyst(settings: Settings) -> Iterator[Callable[[tuple[str, tuple[Any, ...]]], object]]:
    """The entry of an analyst process."""
    logs.configure(settings)
    questions: dict[str, Callable[..., object]] = {"analyse": analyse, "loop_nest": loop_nest, "library": library}
    questions["analyse_model"] = analyse_model

    def answer(question: tuple[str, tuple[Any, ...]]) -> object:
        name, arguments = question
        try:
            with refusing():
                return questions[name](*arguments)
        except Refusal as refusal:
            return refusal
        except Exception as error:
            log.exception("the compiler failed")
            return Refusal(500, f"a fault in the compiler: {error!r}")

    yield answer
