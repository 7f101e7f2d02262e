"""`tilewright show`."""

from argparse import Namespace
from typing import Any

from pydantic import ValidationError

import compiler
from compiler.frontend import parse
from compiler.machine import EXAMPLES
from compiler.model_options import ModelOptions
from service.analysis.definitions import definition_of
from service.analysis.models import locations_in
from service.cli import files
from service.errors import Refusal, explain, refusing
from service.params import normalised
from service.schemas import JobRequest
from service.settings import Settings
from tilewright import available_cores
from tilewright.uploads import external_files
from tuner.jobs.onnx_files import import_network
from tuner.records import HashedFile, OnnxFiles
from tuner.targets.cpu.host import host_machine


def show(arguments: Namespace, settings: Settings) -> None:
    fields = files.job_fields(arguments)
    if "model" in fields:
        return _show_model(fields, arguments.only)
    try:
        request = JobRequest(**fields)
    except ValidationError as error:
        raise Refusal(422, explain(error.errors())) from None
    machine = EXAMPLES[arguments.machine] if arguments.machine else host_machine()
    threads = request.threads or available_cores()
    with files.pointing_at(arguments, fields), refusing():
        source, params = definition_of(request, settings.externs)
        program = parse(source, params, settings.externs)
        steps = compiler.resolve_schedule(program, fields.get("schedule", "naive"), machine.target)
        parts = {
            "definition": lambda: source,
            "stages": lambda: compiler.describe(program, steps),
            "loops": lambda: compiler.loop_nest(program, steps, machine, threads),
            "source": lambda: compiler.generate(program, steps, machine, threads).source,
        }
        if arguments.only or "schedule" not in fields:
            print(parts[arguments.only or "stages"]().rstrip())
        else:
            print("\n\n".join(f"# {name.title()}\n{parts[name]().rstrip()}" for name in ("stages", "loops", "source")))


def _show_model(fields: dict[str, Any], only: str | None) -> None:
    if fields.keys() & {"schedule", "gradient"} or only not in (None, "definition"):
        raise Refusal(422, "a model has only its definitions to show; save one as a .tw file to see more of it")
    main = HashedFile.of(path := fields["model"])
    locations = locations_in(main)
    try:
        data = {location: HashedFile.of(file) for location, file in external_files(path, locations).items()}
    except ValueError as error:
        raise Refusal(422, str(error)) from None
    onnx = OnnxFiles(main, data, ModelOptions.of(fields))
    print(import_network(onnx, normalised(fields["params"]), path.stem).text().rstrip())
