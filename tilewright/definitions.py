"""The ways to say what to compute: a definition's text, a library name, an einsum, or a file."""

import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from tilewright.records import DefinitionError

Definition = str | os.PathLike[str]
Params = Mapping[str, float | range | Mapping[str, Any]] | None

_LONGEST_EXCERPT = 200  # characters


def definition_fields(definition: Definition) -> dict[str, Any]:
    """One field of a job: `source`, `operator` or `einsum`, or else the path of a `model`."""
    word = os.fspath(definition)
    if isinstance(definition, str) and re.search(r"\n|^\W*def\s.*\(", word):
        return {"source": word}
    path = Path(word)
    if path.suffix.lower() == ".onnx":
        path.open("rb").close()  # so that a slip in the path is reported at once
        return {"model": path.absolute()}
    if not isinstance(definition, str) or os.sep in word or os.path.isfile(word) or (path.suffix and "..." not in word):
        return {"source": read_text(path)}
    return {"operator" if word.isidentifier() else "einsum": word}


def request_of(definition: Definition, params: Params, fields: Mapping[str, Any]) -> dict[str, Any]:
    given = {name: plain(value) for name, value in fields.items() if value is not None}
    return {**definition_fields(definition), "params": plain(params or {}), **given}


def plain(value: Any) -> Any:
    """Parameters as JSON has them."""
    match value:
        case range() if value.step != 1:
            raise ValueError(f"a size takes every value between its ends, so it cannot be {value}")
        case range():
            return {"min": value.start, "max": value.stop - 1}
        case Mapping():
            return {name: plain(each) for name, each in value.items()}
        case list() | tuple():
            return list(map(plain, value))
        case np.generic() | np.ndarray():
            return value.tolist()
    return value


def read_text(path: Path) -> str:
    try:
        return path.read_text("utf-8-sig")
    except UnicodeDecodeError:
        raise DefinitionError(f"{path} is not UTF-8 text") from None


def excerpt(source: str, problem: Mapping[str, Any]) -> str:
    """The line that a problem names and a mark under its column, each after a line break. A long line is left out."""
    line = "".join(re.split(r"\r\n?|\n", source.removeprefix("\ufeff"))[problem["line"] - 1 : problem["line"]])
    mark = "".join(c if c == "\t" else " " for c in line[: problem["column"] - 1]) + "^"
    return f"\n{line}\n{mark}" if line.strip() and len(line) <= _LONGEST_EXCERPT else ""
