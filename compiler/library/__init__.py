"""The operator library. Each `.tw` file's docstring starts with a summary line and ends with `Defaults: M=1, …`."""

import ast
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Operator:
    name: str
    summary: str
    source: str
    defaults: dict[str, int | float]


def operators() -> dict[str, Operator]:
    """Every operator, in order of name."""
    return {path.stem: _read(path) for path in sorted(Path(__file__).parent.glob("*.tw"), key=lambda path: path.stem)}


def _read(path: Path) -> Operator:
    source = path.read_text(encoding="utf-8")
    [function] = ast.parse(source).body
    assert isinstance(function, ast.FunctionDef)
    prose, _, defaults = (ast.get_docstring(function) or "").partition("Defaults:")
    pairs = (pair.split("=") for pair in defaults.split(","))
    return Operator(path.stem, prose.splitlines()[0], source, {k.strip(): ast.literal_eval(v) for k, v in pairs})
