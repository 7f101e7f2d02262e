"""Reading the user's files and options."""

import json
import math
import os
from argparse import Namespace
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from compiler.machine import FLEET
from service.cli.params import params_of
from service.errors import Refusal
from tilewright.definitions import definition_fields, excerpt, read_text


def read_json(text: str, place: object) -> Any:
    def refuse(constant: str) -> None:
        raise ValueError(f"{constant} is not a number")

    try:
        return json.loads(text, parse_constant=refuse)
    except (ValueError, RecursionError) as error:
        raise Refusal(422, f"{place} is not JSON: {error}") from None


def check_writable(path: Path) -> None:
    """Call this before the work, so that a slip in a path does not come to light only after it."""
    is_device = path.exists() and not path.is_file()
    folder = path.resolve().parent  # a file is replaced by renaming another onto it, which changes its folder
    has_place = is_device or (folder.is_dir() and os.access(folder, os.W_OK))
    if path.is_dir() or not has_place or (path.exists() and not os.access(path, os.W_OK)):
        raise Refusal(422, f"cannot write {path}: it must be a file in a folder that exists and is writable")


def job_fields(arguments: Namespace) -> dict[str, Any]:
    """The job that the options describe."""
    given, typical = list(arguments.param), list(arguments.typical)
    for words in (given, typical, arguments.state):
        if arguments.definition is None and words and "=" not in words[-1]:
            arguments.definition = words.pop()  # the option took it for one more parameter
    if arguments.definition is None and len(machines := vars(arguments).get("machines") or []) > 1:
        arguments.definition = None if machines[-1] in FLEET else machines.pop()
    if arguments.definition is None and len(arguments.gradient or ()) > 1:
        arguments.definition = arguments.gradient.pop()
    if arguments.definition is None:
        raise Refusal(422, "say what to compute: a .tw or .onnx file, an einsum, or one of `tilewright operators`")
    options = vars(arguments)
    names = "target", "device", "trials", "seconds", "seed", "threads", "rewrites", "gradient", "weights", "precision"
    fields = {name: options.get(name) for name in (*names, "machines")}
    fields |= {name: _schedule(options[name]) for name in ("schedule", "start") if options.get(name)}
    fields |= definition_fields(arguments.definition) | {"params": params_of(given, typical)}
    if any(pair.count("=") != 1 for pair in arguments.state):
        raise Refusal(422, "--state takes OUTPUT=INPUT, as in --state 'present.*=past_key_values.*'")
    fields["state"] = dict(pair.split("=") for pair in arguments.state) or None
    if "model" not in fields and (given := [name for name in ("state", "weights", "precision") if fields[name]]):
        raise Refusal(422, f"--{given[0]} is only for an ONNX model")
    if not math.isfinite(fields["seconds"] or 0):
        raise Refusal(422, "--seconds must be finite")
    return {name: value for name, value in fields.items() if value is not None}


@contextmanager
def pointing_at(arguments: Namespace, fields: dict[str, Any]) -> Iterator[None]:
    """Show a fault in the user's file as compilers do, with the line and a mark under the column."""
    try:
        yield
    except Exception as error:
        problem: dict[str, Any] = error.fields if isinstance(error, Refusal) else getattr(error, "problem", {})
        if "line" not in problem:
            raise
        if "source" not in fields:
            raise Refusal(422, f"{arguments.definition}: {problem['cause']}") from None
        raise Refusal(422, f"{arguments.definition}: {error}{excerpt(fields['source'], problem)}") from None


def _schedule(word: str) -> Any:
    return word if word.isidentifier() and not Path(word).is_file() else read_json(read_text(Path(word)), word)
