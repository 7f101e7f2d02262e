"""Finds the registered extern functions, and loads the Python file that checks each one."""

from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from runpy import run_path
from typing import Any

BUILT_IN = Path(__file__).with_name("builtin")


class ExternError(ValueError):
    """A call that the function does not accept, or a fault in the function's own files."""


@dataclass(frozen=True)
class Operand:
    """What a function's Python file is told about an input or an output."""

    dtype: str  # as a definition spells it: "f32"
    shape: tuple[int, ...]

    def __str__(self) -> str:
        return f"{self.dtype}[{', '.join(map(str, self.shape)) or '()'}]"


def registered(folder: str | Path | None = None) -> dict[str, Path]:
    """Each function's C file, by name. One in `folder` replaces a built-in of the same name."""
    folders = [BUILT_IN, Path(folder)] if folder else [BUILT_IN]
    return {path.stem: path.absolute() for place in folders for path in sorted(place.glob("*.c"))}


def load_python_file(c_file: Path) -> dict[str, Any]:
    path = c_file.with_suffix(".py")
    try:
        members = _run(path, path.stat().st_mtime_ns)
    except Exception as error:
        cause = "it is missing" if not path.exists() else f"{type(error).__name__}: {error}"
        raise ExternError(f"its file {path.name} cannot be loaded: {cause}") from error
    for required in ("check", "reference"):
        if not callable(members.get(required)):
            raise ExternError(f"its file {path.name} does not define `{required}`")
    return members


@lru_cache(maxsize=256)
def _run(path: Path, _modified: int) -> dict[str, Any]:
    return run_path(str(path))
