"""Parses text into a syntax tree of bounded size, and gives errors their line and column."""

import ast
from collections.abc import Iterator
from contextlib import contextmanager

from compiler.errors import DefinitionError
from compiler.frontend import limits
from compiler.frontend.syntax import ParameterRefusal, Refusal

_TOO_DEEP = f"the expression nests deeper than the limit of {limits.NESTING} levels; split it into stages"


@contextmanager
def reading(source: str) -> Iterator[list[ast.stmt]]:
    """Yield the text's statements. A `Refusal` raised within the `with` block becomes a `DefinitionError`."""
    if len(source) > limits.SOURCE_CHARACTERS:
        raise DefinitionError(f"the source is longer than the limit of {limits.SOURCE_CHARACTERS:,} characters")
    lines = source.removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n").split("\n")
    first = next((line for line in lines if line.strip() and not line.lstrip().startswith("#")), "")
    # Python takes indented text only as a block. Unlike dedenting, this leaves every column where it was.
    opening = ["if 1:"] if first.startswith((" ", "\t")) else []
    statements = _statements(opening, lines)
    try:
        for statement in statements:
            _check_sizes(statement)
        if opening and isinstance(statements[0], ast.If):
            statements = statements[0].body + statements[0].orelse + statements[1:]
        yield statements
    except Refusal as refusal:
        line = max(getattr(refusal.node, "lineno", 1) - len(opening), 1)
        before = lines[line - 1].encode()[: getattr(refusal.node, "col_offset", 0)]
        column = len(before.decode(errors="ignore")) + 1
        raise DefinitionError(refusal.cause, line, column, isinstance(refusal, ParameterRefusal)) from None


def _statements(opening: list[str], lines: list[str]) -> list[ast.stmt]:
    for number, line in enumerate(lines, 1):
        for column, character in enumerate(line, 1):
            if character == "\0" or "\ud800" <= character <= "\udfff":
                raise DefinitionError(f"U+{ord(character):04X} is not text; save the file as UTF-8", number, column)
    try:
        return ast.parse("\n".join(opening + lines)).body
    except SyntaxError as error:
        cause = _TOO_DEEP if "too many nested" in error.msg else error.msg
        raise DefinitionError(cause, max((error.lineno or 1) - len(opening), 1), max(error.offset or 1, 1)) from None
    except (RecursionError, MemoryError):  # how Python's parser reports its own limits
        raise DefinitionError(_TOO_DEEP) from None
    except ValueError as error:
        raise DefinitionError(str(error)) from None


def _check_sizes(statement: ast.stmt) -> None:
    pending: list[tuple[ast.AST, ast.AST, int]] = [(statement, statement, 0)]
    while pending:
        node, place, depth = pending.pop()
        place = node if hasattr(node, "lineno") else place
        if depth > limits.NESTING:
            raise Refusal(_TOO_DEEP, place)
        match node:
            case ast.Constant(int(value)) if value.bit_length() > limits.NUMBER_BITS:
                raise Refusal(f"this integer is past the limit of {limits.NUMBER_BITS} bits", place)
            case ast.Name(name) | ast.arg(name) | ast.FunctionDef(name) | ast.Attribute(attr=name) if (
                len(name) > limits.NAME_CHARACTERS
            ):
                raise Refusal(f"this name is longer than the limit of {limits.NAME_CHARACTERS} characters", place)
            case ast.JoinedStr():
                raise Refusal("f-strings are not part of the language", place)
            case ast.Name() | ast.Constant():
                continue
        pending += [(child, place, depth + 1) for child in ast.iter_child_nodes(node)]
